"""Runs jobs in the node's own threads."""

from django_periodic.backends import connections
from django_periodic.backends.base import ActiveRun, BackendContext, run_in_this_thread
from django_periodic.backends.pool import Pool
from django_periodic.core.statuses import Status
from django_periodic.engine.runs import Outcome


class ThreadBackend(Pool):
    name, is_local = "thread", True

    def __init__(self, context: BackendContext, variant: str = "") -> None:
        super().__init__(context, context.settings.concurrency)

    def perform(self, run: ActiveRun) -> Outcome:
        connections.close_stale()
        began = max(self._clock.monotonic(), run.expected)
        outcome = run_in_this_thread(run, self._clock)
        connections.close_stale()
        if outcome.status != Status.PENDING:  # or else the job has not been called
            self.note_duration(run.record.job, began)
        return outcome
