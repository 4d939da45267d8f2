"""`periodic health`, which shows the live nodes and counts the entries that need attention."""

from argparse import ArgumentParser
from dataclasses import asdict
from datetime import timedelta
from typing import Any

from django.core.management.base import CommandError
from django.db import connections

from django_periodic import clock
from django_periodic.core.conf import get_settings
from django_periodic.core.payloads import storable_text
from django_periodic.core.stoppages import StoppageKind
from django_periodic.core.times import local_time
from django_periodic.core.wording import counted, printable, show
from django_periodic.management.subcommands import Subcommand, arguments
from django_periodic.management.subcommands.terminal import table, write_lines
from django_periodic.models import Node
from django_periodic.models.routing import primary
from django_periodic.models.stoppages import current_stoppages
from django_periodic.monitoring.bounded import BoundedQuery, NoAnswerError
from django_periodic.monitoring.health_queries import MOST_COUNTED, count_problems
from django_periodic.store.database.sql import require_tables

_NODE_FIELDS = (
    "host",
    "pid",
    "started_at",
    "last_tick_at",
    "load",
    "concurrency",
    "queues",
    "problem",
)


class Health(Subcommand):
    name = "health"
    help = "Show live nodes and what is in trouble. Exit 1 when no node is ticking."

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("--host", help="Count only the nodes on this host.")
        parser.add_argument(
            "--timeout",
            type=arguments.duration,
            default=timedelta(seconds=10),
            metavar="DURATION",
            help="How long the database may take to answer. Default: 10s.",
        )
        arguments.add_json_flag(parser)

    def handle(self, **options: Any) -> None:
        report = _health_report(options["host"], options["timeout"])
        if options["json"]:
            self.write_json({"healthy": not (report["problem"] or _is_ailing(report)), **report})
        elif report["nodes"]:
            write_lines(self.stdout, _lines(report))
        if report["problem"]:
            raise CommandError(printable(" ".join(report["problem"].split())))


def _health_report(host: str | None, timeout: timedelta) -> dict[str, Any]:
    # Another thread would not see what the caller's transaction has written.
    if connections[primary()].in_atomic_block:
        return _read(host)
    try:
        return BoundedQuery(lambda: _read(host), timeout.total_seconds()).ask()
    except NoAnswerError as error:
        return {"problem": str(error), "nodes": []}


def _read(host: str | None) -> dict[str, Any]:
    require_tables()
    alive = Node.objects.alive().order_by("host", "pid")
    nodes = list((alive.filter(host=storable_text(host)) if host else alive).values(*_NODE_FIELDS))
    now, where = clock.now(), f" on {show(host)}" if host else ""
    absence = f'No node is ticking{where}. Start one with "manage.py runbeat", or see its log.'
    stoppages = current_stoppages()
    refusals = [str(each) for each in stoppages if each.kind == StoppageKind.ENVIRONMENT]
    return {
        "problem": "" if nodes else " ".join(refusals) or absence,
        "nodes": nodes,
        "halted": " ".join(str(each) for each in stoppages if not each.queues),
        "halted_queues": " ".join(str(each) for each in stoppages if each.queues),
        **asdict(count_problems(now, get_settings().overdue_after)),
    }


def _is_ailing(report: dict[str, Any]) -> bool:
    """Whether the nodes tick, and yet cannot do all their work."""
    return bool(report["stuck"] or any(node["problem"] for node in report["nodes"]))


def _lines(report: dict[str, Any]) -> list[str]:
    rows = (
        (
            f"{node['host']}:{node['pid']}",
            local_time(node["started_at"]),
            local_time(node["last_tick_at"]),
            node["load"],
            node["problem"].replace("\n", " "),
        )
        for node in report["nodes"]
    )
    counts = {
        key: f"{count:,}{'+' if count == MOST_COUNTED else ''}"
        for key, count in report.items()
        if isinstance(count, int)
    }
    has_trouble = _is_ailing(report) or any(report[key] for key in counts.keys() - {"waiting"})
    state = "Halted" if report["halted"] else "Needs attention" if has_trouble else "Healthy"
    unrefreshed = 'Families whose refresh failed: {refreshes_failed}. "periodic list" says why.'
    return [
        f"{state}: {counted(len(report['nodes']), 'node is', 'nodes are')} ticking.",
        *([f"Nothing starts. {report['halted']}"] if report["halted"] else []),
        *filter(None, [report["halted_queues"]]),
        *table(("NODE", "STARTED", "LAST TICK", "RUNS", "PROBLEM"), rows),
        "Entries: {failing} failing, {broken} broken, {overdue} overdue. "
        "Runs waiting: {waiting}.".format(**counts),
        "Runs stuck: {stuck}. Calls: {calls_failed} failed, {calls_stranded} stranded. "
        "Entries lately retired: {retired}.".format(**counts),
        *([unrefreshed.format(**counts)] if report["refreshes_failed"] else []),
    ]
