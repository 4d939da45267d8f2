"""Turns wall times into instants, by Debian cron's rules for clock changes."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Generic, Protocol, TypeVar
from zoneinfo import ZoneInfo

from django_periodic.schedules.base import Schedule
from django_periodic.schedules.timeline import (
    CALENDAR_CYCLE,
    LAST_SECOND,
    MICROS_PER_SECOND,
    SECONDS_PER_DAY,
    ceil_seconds,
)
from django_periodic.schedules.zones import change_near


class WallRule(Protocol):
    """A set of wall times, in seconds since the epoch. It knows nothing of zones."""

    def __hash__(self) -> int: ...

    @property
    def follows_clock(self) -> bool:
        """Whether it fires whenever the clocks show a match, rather than once for each match."""

    def first_from(self, wall: int) -> int | None:
        """Return the first match at or after this wall time."""

    def last_until(self, wall: int) -> int | None:
        """Return the last match at or before this wall time."""


RuleT = TypeVar("RuleT", bound=WallRule)


@dataclass(frozen=True, kw_only=True)
class WallClockSchedule(Schedule, Generic[RuleT]):
    """A schedule that fires when its zone's clocks match a rule."""

    rule: RuleT
    last_second: int = LAST_SECOND

    def _first_from(self, first: int) -> int | None:
        found = _first_instant(self.rule, self.zone, ceil_seconds(first))
        return None if found is None or found > self.last_second else found * MICROS_PER_SECOND

    def _latest(self, first: int, last: int, count: int) -> list[int]:
        first, last = ceil_seconds(first), min(last // MICROS_PER_SECOND, self.last_second)
        found = _latest_instants(self.rule, self.zone, first, last, count)
        return [second * MICROS_PER_SECOND for second in found]

    def _moved_by_gap(self, micros: int) -> bool:
        at, before, after = change_near(self.zone, micros // MICROS_PER_SECOND // SECONDS_PER_DAY)
        if self.rule.follows_clock or micros != at * MICROS_PER_SECOND:
            return False
        wall = self.rule.first_from(at + before)
        return wall is not None and wall < at + after


def _instants(rule: WallRule, zone: ZoneInfo, wall: int) -> list[int]:
    """Return the instants at which a matching wall time fires, in order."""
    at, before, after = change_near(zone, wall // SECONDS_PER_DAY)
    shown = [wall - before] * (wall < at + before) + [wall - after] * (wall >= at + after)
    # A fixed time runs in the first pass of a repeated hour, and at the end of a gap.
    return shown if rule.follows_clock else shown[:1] or [at]


def _offsets(zone: ZoneInfo, instant: int) -> tuple[int, ...]:
    """Return the zone's offset, or both offsets if the instant is close to a clock change."""
    at, before, after = change_near(zone, instant // SECONDS_PER_DAY)
    if abs(instant - at) <= abs(after - before):
        return before, after
    return (before if instant < at else after,)


@lru_cache(maxsize=16_384)
def _first_instant(rule: WallRule, zone: ZoneInfo, first: int) -> int | None:
    """Return the first occurrence from this instant on.

    Inside a repeated hour the search starts from before that hour, since an earlier wall time
    may still have its second pass to come.
    """
    found: list[int] = []
    wall = rule.first_from(first + min(_offsets(zone, first)))
    while wall is not None:
        instants = _instants(rule, zone, wall)
        found += (instant for instant in instants if instant >= first)
        if instants and instants[0] >= first:
            break
        if not instants:
            if wall > first + CALENDAR_CYCLE:
                break  # every match falls in a gap
            change = change_near(zone, wall // SECONDS_PER_DAY)
            wall = change.at + change.after - 1
        wall = rule.first_from(wall + 1)
    return min(found, default=None)


def _latest_instants(
    rule: WallRule, zone: ZoneInfo, first: int, last: int, count: int
) -> list[int]:
    """Return the newest `count` occurrences from `first` to `last`, searching backwards."""
    found: set[int] = set()
    certain: set[int] = set()  # no earlier wall time can fire later than these
    earliest = first + min(_offsets(zone, first))
    wall = rule.last_until(last + max(_offsets(zone, last)))
    while wall is not None and wall >= earliest and len(certain) < count:
        instants = _instants(rule, zone, wall)
        found.update(instant for instant in instants if first <= instant <= last)
        certain.update(found.intersection(instants[-1:]))
        wall = rule.last_until(wall - 1)
    return sorted(found)[-count:]
