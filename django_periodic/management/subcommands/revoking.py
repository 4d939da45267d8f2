"""`periodic revoke`, which cancels waiting runs and can stop started ones."""

from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError

from django_periodic.core.statuses import Status
from django_periodic.core.wording import counted
from django_periodic.management.subcommands import Subcommand, arguments
from django_periodic.models import Run
from django_periodic.models.routing import primary


class Revoke(Subcommand):
    name = "revoke"
    help = "Call off runs that have not started."

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("ids", nargs="*", type=arguments.run_id, metavar="RUN_ID")
        parser.add_argument("--entry", metavar="NAME", help="All of this entry's unfinished runs.")
        parser.add_argument("--terminate", action="store_true", help="Stop started runs too.")
        arguments.add_json_flag(parser)

    def handle(self, **options: Any) -> None:
        ids, name = set(options["ids"]), options["entry"]
        if bool(ids) == bool(name):
            raise CommandError('Give either run ids, as "periodic history" shows them, or --entry.')
        runs = Run.objects.using(primary())
        runs = runs.filter(pk__in=ids) if ids else runs.filter(entry=arguments.require_entry(name))
        if ids and (missing := ids.difference(runs.values_list("id", flat=True))):
            raise CommandError(f"There is no run {min(missing)}. Nothing was revoked.")
        revoked = runs.revoke()
        started = runs.filter(status=Status.RUNNING)
        stopping = started.revoke(terminate=True) if options["terminate"] else 0
        if options["json"]:
            self.write_json({"revoked": revoked, "stopping": stopping})
        else:
            also = f", and asked {stopping:,} to stop" if stopping else ""
            self.stdout.write(f"Revoked {counted(revoked, 'run', 'runs')}{also}.")
        missed = (runs if ids else started).exclude(status=Status.REVOKED)
        missed = missed.exclude(status=Status.RUNNING, cancel_requested=True)
        if problems := [_too_late(*row) for row in missed.values_list("id", "status")[:20]]:
            raise CommandError(" ".join(problems))


def _too_late(run_id: int, status: str) -> str:
    if status == Status.RUNNING:
        return f"Run {run_id} has started; add --terminate to stop it."
    return f"It is too late for run {run_id}: its status is {status}."
