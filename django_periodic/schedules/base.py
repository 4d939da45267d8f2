"""What every kind of schedule offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self
from zoneinfo import ZoneInfo

from django_periodic.schedules.timeline import (
    FIRST_MICRO,
    LAST_MICRO,
    MICROS_PER_SECOND,
    from_micros,
    to_micros,
)
from django_periodic.schedules.zones import repeat_note


@dataclass(frozen=True, kw_only=True)
class Schedule(ABC):
    """A rule that yields instants. Build one with `parse_schedule`.

    Subclasses count in microseconds since the epoch, and never see a time before `not_before`.
    """

    zone: ZoneInfo
    not_before: int = FIRST_MICRO

    def next_after(self, instant: datetime) -> datetime | None:
        """Return the first occurrence strictly after the instant, in UTC, if there is one."""
        found = self._first_from(max(to_micros(instant) + 1, self.not_before))
        return None if found is None or found > LAST_MICRO else from_micros(found)

    def latest(self, start: datetime, end: datetime, count: int) -> list[datetime]:
        """Return the newest `count` occurrences from start to end inclusive, oldest first."""
        first, last = max(to_micros(start), self.not_before), min(to_micros(end), LAST_MICRO)
        if count <= 0 or first > last:
            return []
        return [from_micros(found) for found in self._latest(first, last, count)]

    @abstractmethod
    def describe(self) -> str:
        """Say in plain English when this fires, leaving out the zone."""

    def warnings(self) -> list[str]:
        """List the ways in which this may not mean what its author thought."""
        return []

    def clock_note(self, instant: datetime) -> str | None:
        """Explain an occurrence that a clock change moved, or whose local time comes twice."""
        micros = to_micros(instant)
        if self._moved_by_gap(micros):
            return "The clocks go forward past the scheduled time, so this runs when they do."
        return repeat_note(self.zone, micros // MICROS_PER_SECOND)

    def _moved_by_gap(self, micros: int) -> bool:
        return False

    def _starting(self, micros: int) -> Self:
        """Return this schedule as it is for an entry with that `starts_at`."""
        return replace(self, not_before=max(micros, FIRST_MICRO))

    @abstractmethod
    def _first_from(self, first: int) -> int | None: ...

    @abstractmethod
    def _latest(self, first: int, last: int, count: int) -> Sequence[int]: ...
