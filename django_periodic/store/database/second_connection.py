"""Stores a burst's outcomes on a second connection, while the loop claims more runs on its own.

Otherwise Python and the database would take turns to wait for each other. To the claim, this is
no different from a remote worker that reports at the same time.
"""

import logging
import math
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from datetime import datetime

from django.db import Error, connections, reset_queries

from django_periodic.core import tuning
from django_periodic.engine.runs import Outcome
from django_periodic.store.base import StoreContext
from django_periodic.store.database import outcomes, sql

logger = logging.getLogger("django_periodic")


class SecondConnection:
    """A thread that stores one batch at a time. The loop stores whatever it has not."""

    def __init__(self, context: StoreContext) -> None:
        self._clock, self._is_stepped = context.clock, context.is_stepped
        self._thread: ThreadPoolExecutor | None = None
        self._connecting: Future[None] | None = None
        self._storing: Future[outcomes.Receipt] | None = None
        self._failed_at = -math.inf

    def take(self, batch: Sequence[Outcome], now: datetime) -> bool:
        """Begin to store the batch if that is worth it, and return whether it is."""
        is_rested = self._clock.monotonic() - self._failed_at > tuning.SECOND_CONNECTION_PAUSE
        is_large = len(batch) >= tuning.LARGE_OUTCOME_BATCH
        if is_large and is_rested and not self._is_stepped and _is_possible():
            with suppress(RuntimeError):  # the interpreter is shutting down
                if thread := self._connected_thread():
                    self._storing = thread.submit(_store, batch, now)
        return self._storing is not None

    def finish(self) -> outcomes.Receipt:
        """Wait for the batch, if there is one, and return what has been stored."""
        storing, self._storing = self._storing, None
        try:
            return storing.result() if storing else outcomes.Receipt()
        except Exception as error:  # the loop will meet it too, if it lasts
            self._give_up(error)
            return outcomes.Receipt()

    def close(self) -> None:
        """Disconnect, unless it is still waiting to connect. The next batch connects again."""
        if self._thread and self._connecting and self._connecting.done():
            thread, self._thread, self._connecting = self._thread, None, None
            with suppress(RuntimeError):
                thread.submit(_disconnect)
            thread.shutdown()

    def _connected_thread(self) -> ThreadPoolExecutor | None:
        """Return the thread once it has connected, which behind a full pooler can take minutes."""
        if not self._connecting:
            self._thread = ThreadPoolExecutor(1, "periodic-outcomes")
            self._connecting = self._thread.submit(_connect)
            wait([self._connecting], tuning.SECOND_CONNECTION_WAIT)
        if not self._connecting.done():
            return None
        if error := self._connecting.exception():
            self._give_up(error)
        return self._thread

    def _give_up(self, error: BaseException) -> None:
        logger.debug("The second connection has failed: %s", error)
        self._failed_at = self._clock.monotonic()
        self.close()


def _is_possible() -> bool:
    """Whether a second connection could write beside this one, without waiting for a pool."""
    connection = sql.dialect().connection
    is_pooled = connection.settings_dict["OPTIONS"].get("pool")
    has_row_locks = connection.features.has_select_for_update_skip_locked
    return bool(has_row_locks and connection.get_autocommit() and not is_pooled)


def _connect() -> None:
    sql.dialect().query("SELECT 1")


def _store(batch: Sequence[Outcome], now: datetime) -> outcomes.Receipt:
    reset_queries()  # DEBUG=True keeps every query
    return outcomes.store(batch, now)


def _disconnect() -> None:
    with suppress(Error):
        connections.close_all()
