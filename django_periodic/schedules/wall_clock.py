"""Turning local days and times into instants, by Debian cron's rules for clock changes."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Generic, Protocol, TypeVar
from zoneinfo import ZoneInfo

from django_periodic.schedules.base import Schedule
from django_periodic.schedules.timeline import (
    FIRST_DAY,
    LAST_DAY,
    LAST_SECOND,
    MICROS_PER_SECOND,
    SECONDS_PER_DAY,
    ceil_seconds,
)
from django_periodic.schedules.zones import change_near

Times = tuple[int, ...]  # seconds since local midnight, ascending


class WallRule(Protocol):
    """Local days and times, with no zone. Days count from the epoch; ranges are inclusive."""

    def __hash__(self) -> int: ...

    @property
    def follows_clock(self) -> bool:
        """Whether it fires whenever the clocks show a match, rather than once for each."""

    def days(self, first: int, last: int) -> Iterator[tuple[int, Times]]: ...

    def days_backwards(self, first: int, last: int) -> Iterator[tuple[int, Times]]: ...


RuleT = TypeVar("RuleT", bound=WallRule)


@dataclass(frozen=True, kw_only=True)
class WallClockSchedule(Schedule, Generic[RuleT]):
    rule: RuleT
    last_second: int = LAST_SECOND

    def _first_from(self, first: int) -> int | None:
        found = _first_between(self.rule, self.zone, ceil_seconds(first), self.last_second)
        return None if found is None else found * MICROS_PER_SECOND

    def _latest(self, first: int, last: int, count: int) -> list[int]:
        first, last = ceil_seconds(first), min(last // MICROS_PER_SECOND, self.last_second)
        found = _latest_between(self.rule, self.zone, first, last, count)
        return [second * MICROS_PER_SECOND for second in found]

    def _moved_by_gap(self, micros: int) -> bool:
        at, before, after = change_near(self.zone, micros // MICROS_PER_SECOND // SECONDS_PER_DAY)
        if self.rule.follows_clock or micros != at * MICROS_PER_SECOND:
            return False
        return any(
            at + before <= day * SECONDS_PER_DAY + time < at + after
            for day, times in self.rule.days(*_local_days(at, at))
            for time in times
        )


def _local_days(first: int, last: int) -> tuple[int, int]:
    """Return the local days that these instants can fall on, in any zone."""
    return max(first // SECONDS_PER_DAY - 1, FIRST_DAY), min(last // SECONDS_PER_DAY + 1, LAST_DAY)


def _stretches(rule: WallRule, zone: ZoneInfo, day: int, times: Times) -> list[tuple[int, Times]]:
    """Split a local day at its clock change. Each occurrence is a base plus one of its times."""
    midnight = day * SECONDS_PER_DAY
    at, before, after = change_near(zone, day)
    if before == after:
        return [(midnight - before, times)]
    stop = bisect_left(times, at + before - midnight)
    resume = bisect_left(times, at + after - midnight)
    stretches = [(midnight - before, times[:stop])]
    if not rule.follows_clock:
        if stop < resume:  # times in a gap become one run, at its end
            stretches.append((at, (0,)))
        resume = max(stop, resume)  # repeated times ran on the first pass
    return [*stretches, (midnight - after, times[resume:])]


@lru_cache(maxsize=16_384)
def _first_between(rule: WallRule, zone: ZoneInfo, first: int, last: int) -> int | None:
    def candidates(day: int, times: Times) -> Iterator[int]:
        for base, stretch in _stretches(rule, zone, day, times):
            index = bisect_left(stretch, first - base)
            if index < len(stretch) and base + stretch[index] <= last:
                yield base + stretch[index]

    if first > last:
        return None
    for day, times in rule.days(*_local_days(first, last)):
        if found := list(candidates(day, times)):
            change = change_near(zone, day)
            # Clocks that go back across midnight interleave two days.
            if change.after < change.before and day < LAST_DAY:
                for following in rule.days(day + 1, day + 1):
                    found += candidates(*following)
            return min(found)
    return None


def _latest_between(rule: WallRule, zone: ZoneInfo, first: int, last: int, count: int) -> list[int]:
    if first > last:
        return []
    found: set[int] = set()
    for day, times in rule.days_backwards(*_local_days(first, last)):
        # One day more than enough, since two days can interleave.
        had_enough = len(found) >= count
        for base, stretch in _stretches(rule, zone, day, times):
            low, high = bisect_left(stretch, first - base), bisect_right(stretch, last - base)
            found.update(base + time for time in stretch[max(low, high - count) : high])
        if had_enough:
            break
    return sorted(found)[-count:]
