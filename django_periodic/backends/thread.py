"""Runs jobs in the node's own threads."""

import threading
from contextlib import suppress

from django.db import Error, connections

from django_periodic.backends.base import ActiveRun, BackendContext, run_in_this_thread
from django_periodic.backends.pool import Pool
from django_periodic.engine.runs import Outcome


def close_stale_connections() -> bool:
    """Close connections as Django does around a request. Return whether the thread has any."""
    for connection in (found := connections.all(initialized_only=True)):
        connection.queries_log.clear()
        with suppress(Error):
            if connection.in_atomic_block:
                # A job entered a transaction and never left it; the next must not inherit that.
                del connections[connection.alias]
                connection.close()
            else:
                connection.close_if_unusable_or_obsolete()
    return bool(found)


class ThreadBackend(Pool):
    name = "thread"

    def __init__(self, context: BackendContext, variant: str = "") -> None:
        super().__init__(context, context.settings.concurrency)
        self._thread_state = threading.local()

    def perform(self, run: ActiveRun) -> Outcome:
        if getattr(self._thread_state, "is_connected", False):
            close_stale_connections()
        self._clock.sleep_until(run.not_before)
        began = self._clock.monotonic()
        outcome = run_in_this_thread(run, self._clock)
        self._thread_state.is_connected = close_stale_connections()
        self.note_duration(run.record.job, began)
        return outcome
