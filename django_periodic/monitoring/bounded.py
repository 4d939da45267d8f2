"""Runs a database query with a timeout."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

from django.db import connections

from django_periodic.errors import PeriodicError

T = TypeVar("T")

#: Threads that may hang at once on a database that is frozen.
_MOST_UNANSWERED = 4
#: A query that hangs is retried after this many timeouts, since a failover may never answer it.
_ASK_AGAIN_AFTER = 5


class NoAnswerError(PeriodicError):
    """The database refused, failed or stayed silent."""


class BoundedQuery(Generic[T]):
    """A query that runs on a thread with its own connection. Concurrent callers share a result."""

    def __init__(self, query: Callable[[], T], timeout: float) -> None:
        self._query, self._timeout = query, timeout
        self._lock = threading.Lock()
        self._attempts: list[Future[T]] = []
        self._asked_at = 0.0

    def ask(self) -> T:
        """Return the query's result, or raise `NoAnswerError` if it fails or times out."""
        attempt, deadline = self._current_attempt()
        if not wait([attempt], max(deadline - time.monotonic(), 0)).done:
            raise NoAnswerError(f"The database did not answer within {self._timeout:g}s.")
        if error := attempt.exception():
            raise NoAnswerError(f"The database failed: {str(error).strip()}") from error
        return attempt.result()

    def _current_attempt(self) -> tuple["Future[T]", float]:
        """Return the attempt to wait for and its deadline, starting one if none can be shared."""
        with self._lock:
            now = time.monotonic()
            is_awaited = bool(self._attempts) and not self._attempts[-1].done()
            self._attempts = [attempt for attempt in self._attempts if not attempt.done()]
            is_recent = now - self._asked_at < self._timeout * _ASK_AGAIN_AFTER
            is_shared = (is_awaited and is_recent) or len(self._attempts) >= _MOST_UNANSWERED
            if not (is_shared and self._attempts):
                self._attempts.append(attempt := Future[T]())
                self._asked_at = now
                threading.Thread(
                    target=self._answer, args=[attempt], name="periodic-query", daemon=True
                ).start()
            return self._attempts[-1], self._asked_at + self._timeout

    def _answer(self, attempt: "Future[T]") -> None:
        try:
            try:
                answer = self._query()
            finally:
                connections.close_all()
        except Exception as error:
            attempt.set_exception(error)
        else:
            attempt.set_result(answer)
