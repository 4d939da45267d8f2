"""Takes a schedule apart into local days, and moves one day's occurrences to another day.

Days are counted from the epoch, instants are in microseconds, and a step is 1 or -1.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from zoneinfo import ZoneInfo

from django_periodic.schedules.base import Schedule
from django_periodic.schedules.once import Once
from django_periodic.schedules.timeline import (
    FIRST_MICRO,
    LAST_MICRO,
    MICROS_PER_SECOND,
    SECONDS_PER_DAY,
    ceil_seconds,
    to_micros,
)
from django_periodic.schedules.wall_clock import WallClockSchedule, WallRule
from django_periodic.schedules.zones import change_near

_DAY = SECONDS_PER_DAY * MICROS_PER_SECOND


def local_days(zone: ZoneInfo, instant: int) -> tuple[int, int]:
    """Return the first and last day whose times can fire at this instant. Mostly they are one."""
    _, before, after = _change(zone, instant // _DAY)
    return (instant + min(before, after)) // _DAY, (instant + max(before, after)) // _DAY


def same_time_on(zone: ZoneInfo, instant: int, day: int) -> int:
    """Return when that day reaches this instant's local time, or the gap that ends at it."""
    at, before, after = _change(zone, instant // _DAY)
    wall = instant + (before if instant <= at else after)
    wall += (day - day_of(zone, instant)) * _DAY
    at, before, after = _change(zone, wall // _DAY)
    return wall - before if wall < at + before else max(at, wall - after)


def day_of(zone: ZoneInfo, instant: int) -> int:
    at, before, after = _change(zone, instant // _DAY)
    return (instant + (before if instant < at else after)) // _DAY


def moved_day(schedule: Schedule, source: int, target: int) -> list[Schedule]:
    """Return schedules that together give the source day's occurrences on the target day."""
    zone, shift = schedule.zone, target - source
    if isinstance(schedule, WallClockSchedule):
        low, high = _walls(schedule)
        low, high = (
            max(low, source * SECONDS_PER_DAY),
            min(high, (source + 1) * SECONDS_PER_DAY - 1),
        )
        rule = _MovedRule(schedule.rule, low, high, shift * SECONDS_PER_DAY)
        return [_MovedWalls(zone=zone, rule=rule)]
    return [
        _MovedInstants(
            zone=zone,
            schedule=schedule,
            low=max(low, schedule.not_before),
            high=min(high, LAST_MICRO),
            to_wall=offset + shift * _DAY if shift else None,
        )
        for low, high, offset in _stretches(schedule, source)
        if low <= high
    ]


def nearest_day(schedule: Schedule, day: int, step: int) -> int | None:
    """Return the first day from this one on that may have an occurrence, or None if none has."""
    if isinstance(schedule, WallClockSchedule):
        rule = _MovedRule(schedule.rule, *_walls(schedule), 0)
        start = day * SECONDS_PER_DAY
        wall = rule.first_from(start) if step > 0 else rule.last_until(start + SECONDS_PER_DAY - 1)
        return None if wall is None else wall // SECONDS_PER_DAY
    _, before, after = _change(schedule.zone, day)
    if step > 0:
        found = schedule._first_from(max(day * _DAY - max(before, after), schedule.not_before))
        return None if found is None else max(day, local_days(schedule.zone, found)[0])
    last = min((day + 1) * _DAY - min(before, after) - 1, LAST_MICRO)
    latest = schedule._latest(schedule.not_before, last, 1) if schedule.not_before <= last else []
    return min(day, local_days(schedule.zone, latest[0])[1]) if latest else None


@dataclass(frozen=True)
class _MovedRule:
    """A rule's matches from `low` to `high`, each later by `shift`. All are wall seconds."""

    rule: WallRule
    low: int
    high: int
    shift: int

    @property
    def follows_clock(self) -> bool:
        return self.rule.follows_clock

    def first_from(self, wall: int) -> int | None:
        start = max(wall - self.shift, self.low)
        found = self.rule.first_from(start) if start <= self.high else None
        return None if found is None or found > self.high else found + self.shift

    def last_until(self, wall: int) -> int | None:
        end = min(wall - self.shift, self.high)
        found = self.rule.last_until(end) if end >= self.low else None
        return None if found is None or found < self.low else found + self.shift


@dataclass(frozen=True, kw_only=True)
class _MovedWalls(WallClockSchedule[_MovedRule]):
    """Moves the times as they are written, so a clock change on the day off leaves no trace."""

    def describe(self) -> str:
        return "One day of a rule"


@dataclass(frozen=True, kw_only=True)
class _MovedInstants(Schedule):
    """A schedule's instants from `low` to `high`. Once moved, each counts as a fixed time."""

    schedule: Schedule
    low: int
    high: int
    #: What to add to an instant to get its wall time on the new day. None leaves it in place.
    to_wall: int | None

    def describe(self) -> str:
        return "One day of a schedule"

    def _first_from(self, first: int) -> int | None:
        start = max(self._source_from(first), self.low)
        found = self.schedule._first_from(start) if start <= self.high else None
        return None if found is None or found > self.high else self._moved(found)

    def _latest(self, first: int, last: int, count: int) -> list[int]:
        found: list[int] = []
        start = max(self._source_from(first), self.low)
        # Times that land in a gap become one, so a single search may find too few.
        while len(found) < count and start <= (end := self._source_until(last)):
            if not (batch := self.schedule._latest(start, end, count - len(found))):
                break
            found[:0] = dict.fromkeys(map(self._moved, batch))
            last = found[0] - 1
        return found

    def _moved_by_gap(self, micros: int) -> bool:
        at, before, after = _change(self.zone, micros // _DAY)
        if self.to_wall is None:
            return self.schedule._moved_by_gap(micros)
        start = max(at + before - self.to_wall, self.low)
        end = min(at + after - self.to_wall - 1, self.high)
        return micros == at and start <= end and bool(self.schedule._latest(start, end, 1))

    def _source_from(self, instant: int) -> int:
        if self.to_wall is None:
            return instant
        return _wall_from(self.zone, instant) - self.to_wall

    def _source_until(self, instant: int) -> int:
        return min(self._source_from(instant + 1) - 1, self.high)

    def _moved(self, instant: int) -> int:
        if self.to_wall is None:
            return instant
        wall = instant + self.to_wall
        at, before, after = _change(self.zone, wall // _DAY)
        return wall - before if wall < at + before else max(at, wall - after)


def _change(zone: ZoneInfo, day: int) -> tuple[int, int, int]:
    at, before, after = change_near(zone, day)
    return at * MICROS_PER_SECOND, before * MICROS_PER_SECOND, after * MICROS_PER_SECOND


def _wall_from(zone: ZoneInfo, instant: int) -> int:
    """Return the first wall time that, as a fixed time, fires at or after this instant."""
    at, before, after = _change(zone, instant // _DAY)
    return instant + before if instant <= at else max(instant + after, at + before)


def _walls(schedule: WallClockSchedule[Any]) -> tuple[int, int]:
    """Return the first and last wall second that the schedule's start and end allow."""
    zone, start = schedule.zone, schedule.not_before
    low = _wall_from(zone, start)
    at, before, after = _change(zone, start // _DAY)
    if schedule.rule.follows_clock and start < at + before - after:
        low = min(low, max(start, at) + after)  # a repeated hour has its second pass to come
    high = _wall_from(zone, schedule.last_second * MICROS_PER_SECOND + 1) - 1
    return ceil_seconds(max(low, FIRST_MICRO)), min(high, LAST_MICRO) // MICROS_PER_SECOND


def _stretches(schedule: Schedule, day: int) -> Iterator[tuple[int, int, int]]:
    """Yield the day's first and last instant at each of its offsets, with that offset."""
    start, end = day * _DAY, (day + 1) * _DAY - 1
    if isinstance(schedule, Once) and schedule.in_gap:
        instant = to_micros(schedule.at)
        wall = to_micros(schedule.written.replace(tzinfo=schedule.at.tzinfo))
        if start <= wall <= end:
            yield instant, instant, wall - instant
        return
    at, before, after = _change(schedule.zone, day)
    yield start - before, min(end - before, at - 1), before
    yield max(start - after, at), end - after, after
