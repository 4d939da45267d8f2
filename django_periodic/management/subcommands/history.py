"""`periodic history`, which lists runs or shows one in full."""

from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError
from django.db.models import Max, Q, QuerySet

from django_periodic.core.discovery import all_jobs
from django_periodic.core.payloads import storable_text
from django_periodic.core.statuses import Status
from django_periodic.core.times import local_time
from django_periodic.core.wording import show
from django_periodic.engine.runs import cause_of
from django_periodic.management.subcommands import Subcommand, arguments, run_reports
from django_periodic.management.subcommands.terminal import seconds, shorten, table, write_lines
from django_periodic.models import Run
from django_periodic.models.cut_off import with_cut_off
from django_periodic.models.routing import primary

#: No index finds runs by the name of a job or of a deleted entry, so only the newest are searched.
_MOST_SEARCHED = 100_000
_HEADINGS = ("RUN", "NAME", "SCHEDULED FOR", "TRIGGER", "TRY", "STATUS", "LATE", "TOOK", "NOTE")


class History(Subcommand):
    name = "history"
    help = "Show runs, newest first, or one run with its output and traceback."

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        subject = parser.add_mutually_exclusive_group()
        subject.add_argument("name", nargs="?", metavar="NAME", help="An entry, or else a job.")
        subject.add_argument("--run", type=arguments.run_id, metavar="ID", help="One run in full.")
        parser.add_argument("--status", action="append", choices=Status.values, help="Repeatable.")
        limit = arguments.number_up_to(arguments.MOST_ROWS)
        parser.add_argument("-n", "--limit", type=limit, default=20, help="Default: 20.")
        arguments.add_json_flag(parser)

    def handle(self, **options: Any) -> None:
        if options["run"]:
            self._show_one(options)
            return
        chosen = _runs_of(options["name"])
        if options["status"]:
            chosen = chosen.filter(status__in=options["status"])
        brief = with_cut_off(chosen.only(*run_reports.SUMMARY_FIELDS, "error"))
        runs = brief[: options["limit"]].iterator(200)  # each may hold a long traceback
        if options["json"]:
            self.write_json([run_reports.summary(run) | {"cause": _cause(run)} for run in runs])
        else:
            lines = [*map(_cells, runs)]
            write_lines(self.stdout, table(_HEADINGS, lines) if lines else ["No runs."])

    def _show_one(self, options: dict[str, Any]) -> None:
        if (run := with_cut_off(_runs_of(None)).filter(pk=options["run"]).first()) is None:
            raise CommandError(f"There is no run {options['run']}; it may have been pruned.")
        if options["json"]:
            self.write_json(run_reports.details(run))
        else:
            write_lines(self.stdout, run_reports.detail_lines(run))


def _runs_of(name: str | None) -> QuerySet[Any]:
    runs: QuerySet[Any] = Run.objects.using(primary()).order_by("-id")
    if name is None:
        return runs
    if entry := arguments.entry_named(name):
        return runs.filter(entry=entry).order_by("-scheduled_for", "-attempt", "-id")
    newest, text = runs.aggregate(id=Max("pk"))["id"] or 0, storable_text(name)
    named = runs.filter(Q(entry_name=text) | Q(job=text), pk__gt=newest - _MOST_SEARCHED)
    if not (text and named.exists()) and name not in all_jobs():
        raise CommandError(f"No entry or job is named {show(name)}.{arguments.suggest_entry(name)}")
    return named


def _cause(run: Run) -> str:
    return "Its node stopped answering." if run.is_cut_off else cause_of(run.reason, run.error)


def _cells(run: Run) -> list[object]:
    stretch = f"Through {local_time(run.covers_until)}. " if run.covers_until else ""
    return [
        run.pk,
        run.entry_name or run.job,
        local_time(run.scheduled_for),
        run.trigger,
        run.attempt,
        run.shown_status,
        seconds(run.lateness),
        seconds(run.duration),
        stretch + shorten(_cause(run)),
    ]
