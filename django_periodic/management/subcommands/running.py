"""`periodic run`, which queues a run of an entry and can wait for its outcome."""

from argparse import ArgumentParser
from datetime import timedelta
from typing import Any

from django.core.management.base import CommandError

from django_periodic import clock
from django_periodic.core.conf import get_settings
from django_periodic.core.statuses import Status
from django_periodic.core.stoppages import applies_to
from django_periodic.core.times import local_time
from django_periodic.core.wording import show
from django_periodic.management.subcommands import Subcommand, arguments, run_reports
from django_periodic.management.subcommands.following import Follower
from django_periodic.management.subcommands.terminal import write_lines
from django_periodic.models import Run
from django_periodic.models.cut_off import with_cut_off
from django_periodic.models.node import Coverage
from django_periodic.models.routing import primary
from django_periodic.models.stoppages import current_stoppages

#: The exit status when the wait ends before the run does. 2 is argparse's, for bad usage.
UNFINISHED = 3
_POLL = timedelta(seconds=0.2)


def missing_node_warning(job: str, queue: str) -> str:
    """Return a sentence on why no live node can start the job, or "" if one can."""
    for stoppage in current_stoppages():
        if applies_to(stoppage, queue):
            return f"{stoppage.effect}. {stoppage}"
    if not (nodes := Coverage.read()):
        return 'No node is alive; start one with "manage.py runbeat".'
    if nodes.lacks_job(job):
        return f"No live node knows the job {show(job)}."
    return nodes.queue_problem(job, queue)


class RunNow(Subcommand):
    name = "run"
    help = "Queue a run of an entry now, paused or not. Its schedule does not move."

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("name", metavar="NAME")
        parser.add_argument(
            "--wait",
            action="store_true",
            help="Follow its output and retries. Exit 0 if it succeeds, 1 if not, 3 on giving up.",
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
        self._write_unless_json(f'Queued run {self.run.pk} of "{self.run.entry_name}".')
        try:
            if options["wait"] or options["timeout"]:
                self._follow(options["timeout"])
            elif warning := missing_node_warning(self.run.job, self.run.queue):
                write_lines(self.stderr, [warning])
        finally:
            if self.is_json:
                self.write_json(run_reports.details(self.run))

    def _follow(self, timeout: timedelta | None) -> None:
        deadline = clock.current().monotonic() + timeout.total_seconds() if timeout else None
        while True:
            self._wait_for_end(deadline)
            self._write_unless_json(*run_reports.outcome_lines(self.run))
            if self.run.status == Status.SUCCEEDED or (retry := self.run.next_run()) is None:
                break
            is_retry, self.run = self.run.status != Status.SUSPENDED, retry
            self._write_unless_json(
                f"Attempt {retry.attempt} is due at {local_time(retry.due_at)}."
                if is_retry
                else f"Run {retry.pk} continues it."
            )
        is_skipped_by_job = self.run.status == Status.SKIPPED and self.run.started_at
        if self.run.status not in (Status.SUCCEEDED, Status.SENT) and not is_skipped_by_job:
            raise CommandError(f"Run {self.run.pk} ended {self.run.status}.")

    def _wait_for_end(self, deadline: float | None) -> None:
        """Wait until the run ends, or raise `CommandError` at the deadline.

        With no deadline, wait for a missing node only as long as a restart may take (`DEAD_AFTER`).
        """
        time, max_wait = clock.current(), get_settings().dead_after.total_seconds()
        warning, node_seen_at = "", time.monotonic()
        follower = Follower(self.stdout, self.stderr)
        while not self._has_ended(follower):
            # A remote worker needs no node to finish what it was handed.
            is_remote = self.run.report_by is not None
            previous, warning = (
                warning,
                "" if is_remote else missing_node_warning(self.run.job, self.run.queue),
            )
            if not warning:
                node_seen_at = time.monotonic()
            elif warning != previous:
                write_lines(self.stderr, [f"Waiting. {warning}"])
            if time.monotonic() >= (node_seen_at + max_wait if deadline is None else deadline):
                run = self.run
                state = "was cut off" if run.is_cut_off else f"is still {run.status}"
                raise CommandError(
                    f"Gave up waiting. Run {run.pk} {state}; "
                    f'"manage.py periodic revoke {run.pk}" calls it off. {warning}'.rstrip(),
                    returncode=UNFINISHED,
                )
            time.sleep_until(time.now() + _POLL)

    def _has_ended(self, follower: Follower) -> bool:
        try:
            run: Run = with_cut_off(Run.objects.using(primary())).get(pk=self.run.pk)
        except Run.DoesNotExist:
            message = f"Run {self.run.pk} was deleted before its outcome could be read."
            raise CommandError(message, returncode=UNFINISHED) from None
        self.run = run
        if not self.is_json:
            follower.show(run)
        return run.is_finished

    def _write_unless_json(self, *lines: str) -> None:
        if not self.is_json:
            write_lines(self.stdout, lines)
            self.stdout.flush()
