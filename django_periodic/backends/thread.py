"""Runs jobs in the node's own threads."""

import threading
from contextlib import suppress
from typing import Any

from django.db import Error, connections
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from django_periodic.backends.base import ActiveRun, BackendContext, run_in_this_thread
from django_periodic.backends.pool import Pool
from django_periodic.engine.runs import Outcome

_this_thread = threading.local()


@receiver(connection_created)
def _note_connection(**kwargs: Any) -> None:
    _this_thread.has_connected = True


def close_stale_connections() -> None:
    """Close this thread's connections as Django does around a request."""
    if not hasattr(_this_thread, "has_connected"):  # asking Django takes longer than a brief job
        return
    for connection in connections.all(initialized_only=True):
        connection.queries_log.clear()
        with suppress(Error):
            if connection.in_atomic_block:
                # A job entered a transaction and never left it; the next must not inherit that.
                del connections[connection.alias]
                connection.close()
            else:
                connection.close_if_unusable_or_obsolete()


class ThreadBackend(Pool):
    name = "thread"

    def __init__(self, context: BackendContext, variant: str = "") -> None:
        super().__init__(context, context.settings.concurrency)

    def perform(self, run: ActiveRun) -> Outcome:
        close_stale_connections()
        self._clock.sleep_until(run.not_before)
        began = self._clock.monotonic()
        outcome = run_in_this_thread(run, self._clock)
        close_stale_connections()
        self.note_duration(run.record.job, began)
        return outcome
