"""The clocks from which the package reads the time. Tests can replace the current one."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta


class Clock:
    """The machine's clock."""

    def now(self) -> datetime:
        return datetime.now(UTC)

    def monotonic(self) -> float:
        return time.monotonic()

    def sleep_until(self, instant: datetime) -> None:
        # Bounded, so that a clock set back cannot strand a run that is already committed.
        give_up = self.monotonic() + 1
        while (left := (instant - self.now()).total_seconds()) > 0 and self.monotonic() < give_up:
            time.sleep(min(left, 0.1))

    def shared_now(self, read_database_clock: Callable[[], datetime]) -> datetime:
        """Return the time that all nodes agree on, which is the database's."""
        return read_database_clock()


class ManualClock(Clock):
    """A clock that moves only when told to, and stands in for the database's too."""

    def __init__(self, start: datetime) -> None:
        self._now = start.astimezone(UTC)
        self._elapsed = timedelta()

    def now(self) -> datetime:
        return self._now

    def monotonic(self) -> float:
        return self._elapsed.total_seconds()

    def sleep_until(self, instant: datetime) -> None:
        self.advance(max(instant - self._now, timedelta()))

    def shared_now(self, read_database_clock: Callable[[], datetime]) -> datetime:
        return self._now

    def advance(self, duration: timedelta) -> None:
        """Move both the wall clock and the monotonic clock forward."""
        self._now += duration
        self._elapsed += duration

    def jump_to(self, instant: datetime) -> None:
        """Set the wall clock, forwards or back, with no time passing."""
        self._now = instant.astimezone(UTC)


class CorrectedClock(Clock):
    """A clock that adds an offset to another clock, so that it agrees with the database's."""

    def __init__(self, base: Clock) -> None:
        self.base = base
        self.offset = timedelta()

    def now(self) -> datetime:
        return self.base.now() + self.offset

    def monotonic(self) -> float:
        return self.base.monotonic()

    def sleep_until(self, instant: datetime) -> None:
        self.base.sleep_until(instant - self.offset)


_current = Clock()


def current() -> Clock:
    return _current


def now() -> datetime:
    return _current.now()


@contextmanager
def use(clock: Clock) -> Iterator[None]:
    """Make `clock` the process's clock inside the `with` block."""
    global _current
    previous, _current = _current, clock
    try:
        yield
    finally:
        _current = previous
