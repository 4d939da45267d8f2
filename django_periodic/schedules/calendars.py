"""Schedules that keep to a calendar's working days."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import Self

from django_periodic.errors import ScheduleError
from django_periodic.schedules.base import Schedule
from django_periodic.schedules.day_moves import (
    day_of,
    local_days,
    moved_day,
    nearest_day,
    same_time_on,
)
from django_periodic.schedules.interval import Interval
from django_periodic.schedules.solar import Solar
from django_periodic.schedules.timeline import (
    FIRST_DAY,
    LAST_DAY,
    LAST_MICRO,
    from_day,
    from_micros,
    to_day,
    to_micros,
)
from django_periodic.schedules.triggered import Manual
from django_periodic.schedules.wording import quote
from django_periodic.schedules.working_days import WorkingDays, code_calendar, parse_calendar

__all__ = ["OnWorkingDays", "WorkingDays", "code_calendar", "on_working_days", "parse_calendar"]

#: An occurrence that is more days than this from a working day is left out.
LONGEST_MOVE = 366
#: A search gives up after this many working days in a row have turned out to have no occurrence.
MOST_EMPTY_DAYS = 2000

_DIRECTIONS = {"": 0, "skip": 0, "next": 1, "previous": -1}
# An endless schedule must fire after this. That it did under the weekends of 1950 is of no use.
_MODERN_TIMES = to_micros(datetime(2026, 1, 1, tzinfo=UTC))
_FAR_FUTURE = to_micros(datetime(9000, 1, 1, tzinfo=UTC))


def on_working_days(schedule: Schedule, days: WorkingDays, on_day_off: str = "") -> Schedule:
    """Return the schedule with its days off skipped or moved, or raise ScheduleError."""
    if not isinstance(on_day_off, str) or on_day_off not in _DIRECTIONS:
        raise ScheduleError(
            f'on_day_off is "skip", "next" or "previous", not {quote(str(on_day_off))}'
        )
    if isinstance(schedule, Manual):
        raise ScheduleError(
            'a schedule that is "after" another entry or "manual" takes no calendar; '
            "put the calendar on the first entry of the chain"
        )
    combined = OnWorkingDays(
        zone=schedule.zone,
        not_before=schedule.not_before,
        schedule=schedule,
        days=days,
        direction=_DIRECTIONS[on_day_off],
    )
    if _loses_every_occurrence(combined):
        mend = "" if combined.direction else ', or set on_day_off to "next" or "previous"'
        raise ScheduleError(
            f"the schedule never fires on a working day of {quote(days.name)}; "
            f"change the schedule or the calendar{mend}"
        )
    return combined


@dataclass(frozen=True, kw_only=True)
class OnWorkingDays(Schedule):
    """Another schedule under a calendar. Build one with `on_working_days`."""

    schedule: Schedule
    days: WorkingDays
    #: An occurrence on a day off moves forwards (1) or backwards (-1), or is left out (0).
    direction: int

    def describe(self) -> str:
        text, name = self.schedule.describe(), quote(self.days.name)
        if not self.direction:
            return f"{text}, except on days off in {name}"
        which = "next" if self.direction > 0 else "previous"
        return f"{text}, moved from a day off in {name} to the {which} working day"

    def warnings(self) -> list[str]:
        found = self.schedule.warnings()
        if self.direction and _varies_by_day(self.schedule):
            found.append(
                "The times differ from day to day, so a working day gets those of the days off "
                'as well as its own; to leave them out, set on_day_off to "skip".'
            )
        return found

    def working_day_for(self, day: date) -> date | None:
        """Return the date on which this date's occurrences run, or None if they are left out."""
        target = self.days.nearest_working_day(to_day(day), self.direction or 1)
        if target is None or to_day(day) not in self._sources(target):
            return None
        return from_day(target)

    def moved_from(self, instant: datetime) -> list[date]:
        """Return the days off from which an occurrence has moved to this instant."""
        micros = to_micros(instant)
        return [from_day(day) for day, target, _ in self._parts_at(micros) if day != target]

    def days_moved_to(self, instant: datetime) -> int:
        """Return how many days off have their occurrences moved to this instant's day."""
        return len(self._sources(day_of(self.zone, to_micros(instant)))) - 1

    def go_on_from(self, place: datetime, days_moved: int, after: datetime) -> datetime | None:
        """Return the first occurrence after `after` that stands for one which is still to come.

        `place` is how far an entry had come under another version of the calendar, and `days_moved`
        is what `days_moved_to` said of it then. So no occurrence repeats or vanishes by moving.
        """
        reached, first = to_micros(place), max(to_micros(after) + 1, self.not_before)
        day = day_of(self.zone, reached)
        low, high = sorted((day, day - days_moved * self.direction))
        start = self.days.nearest_working_day(low, self.direction) or low
        for target in self._targets(max(start, local_days(self.zone, first)[0]), LAST_DAY):
            rest_of_day = max(same_time_on(self.zone, reached, target), first)
            instants = (
                part._first_from(first if source > high else rest_of_day)
                for source, part in self._parts(target)
                if source >= low
            )
            if found := [instant for instant in instants if instant is not None]:
                return from_micros(min(found))
        return None

    def _moved_by_gap(self, micros: int) -> bool:
        return any(part._moved_by_gap(micros) for _, _, part in self._parts_at(micros))

    def _starting(self, micros: int) -> Self:
        schedule = self.schedule._starting(micros)
        return replace(self, schedule=schedule, not_before=schedule.not_before)

    def _first_from(self, first: int) -> int | None:
        found: list[int] = []
        for target in self._targets(local_days(self.zone, first)[0], LAST_DAY):
            instants = (part._first_from(first) for _, part in self._parts(target))
            found += (instant for instant in instants if instant is not None)
            # Around a clock change at midnight, the instants of two days can interleave.
            if found and local_days(self.zone, min(found))[1] <= target:
                break
        return min(found, default=None)

    def _latest(self, first: int, last: int, count: int) -> list[int]:
        found: set[int] = set()
        start, end = local_days(self.zone, last)[1], local_days(self.zone, first)[0]
        for target in self._targets(start, end, step=-1):
            for _, part in self._parts(target):
                found.update(part._latest(first, last, count))
            if len(found) >= count and local_days(self.zone, sorted(found)[-count])[0] >= target:
                break
        return sorted(found)[-count:]

    def _targets(self, day: int, end: int, step: int = 1) -> Iterator[int]:
        """Yield the working days from `day` to `end` on which an occurrence may land."""
        empty_days = 0
        while empty_days < MOST_EMPTY_DAYS:
            target = self.days.nearest_working_day(day, step)
            if target is None or (target - end) * step > 0:
                return
            sources = self._sources(target)
            source = nearest_day(self.schedule, sources[::step][0], step)
            if source is None:
                return
            day = target + step
            if source in sources:
                empty_days = 0
                yield target
                continue
            empty_days += 1
            # Go straight to where that occurrence lands, which may be before its own day.
            back = self.days.nearest_working_day(source, -step) if self.direction == -step else None
            day = (max if step > 0 else min)(day, source if back is None else back)

    def _sources(self, target: int) -> range:
        """Return a working day together with the days off whose occurrences move to it."""
        if not self.direction:
            return range(target, target + 1)
        other = self.days.nearest_working_day(target - self.direction, -self.direction)
        reach = LONGEST_MOVE if other is None else min(abs(other - target) - 1, LONGEST_MOVE)
        low, high = sorted((target, target - reach * self.direction))
        return range(max(low, FIRST_DAY), min(high, self.days.last_day) + 1)

    def _parts(self, target: int) -> Iterator[tuple[int, Schedule]]:
        """Yield the schedules that make up a working day, each with the day that it is from."""
        for source in self._sources(target):
            for part in moved_day(self.schedule, source, target):
                yield source, part

    def _parts_at(self, micros: int) -> Iterator[tuple[int, int, Schedule]]:
        for target in self._targets(*local_days(self.zone, micros)):
            for source, part in self._parts(target):
                if part._first_from(micros) == micros:
                    yield source, target, part


@lru_cache(maxsize=4096)
def _loses_every_occurrence(combined: OnWorkingDays) -> bool:
    """Whether the schedule has occurrences, of which the calendar leaves none."""
    schedule, first = combined.schedule, combined.not_before
    if combined._first_from(max(first, _MODERN_TIMES)) is not None:
        return False
    if schedule._first_from(first) is None:
        return False
    is_endless = schedule._first_from(max(first, _FAR_FUTURE)) is not None
    return is_endless or not combined._latest(first, LAST_MICRO, 1)


def _varies_by_day(schedule: Schedule) -> bool:
    """Whether it fires on most days, but not at the same times on each."""
    if isinstance(schedule, Interval):
        return schedule.every.days < 2 and bool(timedelta(days=1) % schedule.every)
    return isinstance(schedule, Solar)
