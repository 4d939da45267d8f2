"""When the loop sleeps and wakes."""

import logging
import queue
from datetime import timedelta

from django_periodic.clock import Clock
from django_periodic.worker.room import START_WINDOW

logger = logging.getLogger("django_periodic")

#: Work that can wait does so when a run is due within this many seconds.
ELBOW_ROOM = 0.08
#: It waits no longer than this, or a busy node would never get to it.
LONGEST_PUT_OFF = 0.5


class Alarm:
    """An interruptible wait. Unlike `threading.Event`, it may be rung from a signal handler."""

    def __init__(self) -> None:
        self._rings: queue.SimpleQueue[None] = queue.SimpleQueue()

    def ring(self) -> None:
        if self._rings.empty():
            self._rings.put(None)

    def wait(self, seconds: float) -> bool:
        """Whether it was rung."""
        try:
            self._rings.get(timeout=max(seconds, 0))
        except queue.Empty:
            return False
        return True


class Lead:
    """How long before its instant a run is committed: as long as commits have lately needed."""

    def __init__(self) -> None:
        self._slowest = START_WINDOW / 2

    def note(self, seconds: float) -> None:
        self._slowest = max(min(seconds, START_WINDOW), self._slowest * 0.97)

    @property
    def value(self) -> timedelta:
        return timedelta(seconds=min(2 * self._slowest + 0.002, START_WINDOW))


class Outage:
    """Backs off from a store that is failing, with one log line going in and one coming out."""

    FIRST_PAUSE, LONGEST_PAUSE = 0.05, 2.0

    def __init__(self, clock: Clock, store: str) -> None:
        self._clock, self._store = clock, store
        self._began = self._retry_at = self._pause = 0.0
        self.cause = ""

    def note_failure(self, error: Exception) -> None:
        now = self._clock.monotonic()
        if not self.cause:
            self._began, self._pause = now, self.FIRST_PAUSE / 2
            logger.error("%s failed; retrying until it works: %s", self._store, error)
        self.cause = str(error).strip() or type(error).__name__
        self._pause = min(self._pause * 2, self.LONGEST_PAUSE)
        self._retry_at = now + self._pause

    def note_success(self) -> None:
        if self.cause:
            self.cause, lasted = "", self._clock.monotonic() - self._began
            logger.warning("%s works again, after %.1fs.", self._store, lasted)

    @property
    def pause_left(self) -> float:
        return max(self._retry_at - self._clock.monotonic(), 0) if self.cause else 0
