"""When the loop sleeps and wakes."""

import logging
import queue
from datetime import timedelta

from django_periodic.clock import Clock
from django_periodic.core import tuning

logger = logging.getLogger("django_periodic")


class Wakeup:
    """An interruptible wait. Unlike `threading.Event`, it may be set from a signal handler."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[None] = queue.SimpleQueue()

    def set(self) -> None:
        if self._calls.empty():
            self._calls.put(None)

    def wait(self, seconds: float | None) -> bool:
        """Wait until it is set, or the time is up. Return whether it was set, and clear it."""
        try:
            self._calls.get(timeout=seconds and max(seconds, 0))
        except queue.Empty:
            return False
        return True


class CommitLeadTime:
    """How long before its instant a run is looked for: twice what commits have lately taken.

    A crash after the commit costs the run, so this is kept as short as punctuality allows. The
    claim must begin within the start window, but the poll, which changes no run, may come before.
    """

    def __init__(self) -> None:
        self._slowest, self._poll = tuning.START_WINDOW / 2, 0.0

    def note_poll(self, seconds: float) -> None:
        self._poll = min(max(seconds, 0), tuning.START_WINDOW)

    def note(self, seconds: float) -> None:
        self._slowest = max(min(seconds, tuning.START_WINDOW), self._slowest * tuning.LEAD_DECAY)

    @property
    def value(self) -> timedelta:
        longest = tuning.START_WINDOW + self._poll
        return timedelta(seconds=min(2 * self._slowest + tuning.LEAD_MARGIN, longest))


class Outage:
    """Backs off from a store that is failing, and logs the start and the end of that."""

    def __init__(self, clock: Clock, store: str) -> None:
        self._clock, self._store = clock, store
        self._began = self._retry_at = self._pause = 0.0
        self.cause = ""

    def note_failure(self, error: Exception) -> None:
        now, (first, longest) = self._clock.monotonic(), tuning.STORE_PAUSES
        if not self.cause:
            self._began, self._pause = now, 0
            logger.error("%s failed; retrying until it works: %s", self._store, error)
        self.cause = str(error).strip() or type(error).__name__
        self._pause = min(self._pause * 2 or first, longest)
        self._retry_at = now + self._pause

    def note_success(self) -> None:
        if self.cause:
            self.cause, lasted = "", self._clock.monotonic() - self._began
            logger.warning("%s works again, after %.1fs.", self._store, lasted)

    @property
    def pause_left(self) -> float:
        return max(self._retry_at - self._clock.monotonic(), 0) if self.cause else 0
