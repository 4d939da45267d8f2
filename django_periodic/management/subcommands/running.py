from argparse import ArgumentParser
from datetime import timedelta
from typing import Any

from django.core.management.base import CommandError

from django_periodic import clock
from django_periodic.core.conf import get_settings
from django_periodic.core.statuses import Status
from django_periodic.core.wording import show
from django_periodic.management.subcommands import Subcommand, arguments, run_reports
from django_periodic.management.subcommands.terminal import local_time, write_lines
from django_periodic.models import Node, Run
from django_periodic.models.routing import primary

#: The exit status when the wait ends before the run does. 2 is argparse's, for bad usage.
UNFINISHED = 3
_POLL = timedelta(seconds=0.2)


def why_nothing_starts(job: str) -> str:
    """Empty if some live node can run the job."""
    known = list(Node.objects.alive().values_list("jobs", flat=True))
    if not known:
        return 'No node is alive; start one with "manage.py runbeat".'
    return "" if any(job in jobs for jobs in known) else f"No live node knows the job {show(job)}."


class RunNow(Subcommand):
    name = "run"
    help = "Queue a run of an entry now, paused or not. Its schedule does not move."

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("name", metavar="NAME")
        parser.add_argument(
            "--wait",
            action="store_true",
            help="Follow it through its retries. Exit 0 if it succeeds, 1 if not, 3 on giving up.",
        )
        parser.add_argument(
            "--timeout",
            type=arguments.duration,
            metavar="DURATION",
            help="Wait, but no longer than this. The run itself goes on.",
        )
        arguments.add_json_flag(parser)

    def handle(self, **options: Any) -> None:
        self.run, self.is_json = arguments.require_entry(options["name"]).run_now(), options["json"]
        self._say(f'Queued run {self.run.pk} of "{self.run.entry_name}".')
        try:
            if options["wait"] or options["timeout"]:
                self._follow(options["timeout"])
            elif obstacle := why_nothing_starts(self.run.job):
                write_lines(self.stderr, [obstacle])
        finally:
            if self.is_json:
                self.write_json(run_reports.details(self.run))

    def _follow(self, timeout: timedelta | None) -> None:
        deadline = clock.current().monotonic() + timeout.total_seconds() if timeout else None
        while True:
            self._wait_for_end(deadline)
            self._say(*run_reports.outcome_lines(self.run))
            retries = Run.objects.using(primary()).filter(pk__gt=self.run.pk, retry_of=self.run.pk)
            if self.run.status == Status.SUCCEEDED or (retry := retries.first()) is None:
                break
            self.run = retry
            self._say(f"Attempt {retry.attempt} is due at {local_time(retry.due_at)}.")
        if self.run.status not in (Status.SUCCEEDED, Status.SENT):
            raise CommandError(f"Run {self.run.pk} ended {self.run.status}.")

    def _wait_for_end(self, deadline: float | None) -> None:
        """With no deadline, it waits for a missing node only as long as a restart may take."""
        time, patience = clock.current(), get_settings().dead_after.total_seconds()
        obstacle, attended_at = "", time.monotonic()
        while not self._has_ended():
            # A remote worker needs no node to finish what it was handed.
            is_remote = self.run.report_by is not None
            previous, obstacle = obstacle, "" if is_remote else why_nothing_starts(self.run.job)
            if not obstacle:
                attended_at = time.monotonic()
            elif obstacle != previous:
                write_lines(self.stderr, [f"Waiting. {obstacle}"])
            if time.monotonic() >= (attended_at + patience if deadline is None else deadline):
                run = self.run
                raise CommandError(
                    f"Gave up waiting. Run {run.pk} is still {run.status}; "
                    f'"manage.py periodic revoke {run.pk}" calls it off. {obstacle}'.rstrip(),
                    returncode=UNFINISHED,
                )
            time.sleep_until(time.now() + _POLL)

    def _has_ended(self) -> bool:
        try:
            self.run.refresh_from_db(primary())
        except Run.DoesNotExist:
            message = f"Run {self.run.pk} was deleted before its outcome could be read."
            raise CommandError(message, returncode=UNFINISHED) from None
        return self.run.is_finished

    def _say(self, *lines: str) -> None:
        if not self.is_json:
            write_lines(self.stdout, lines)
            self.stdout.flush()
