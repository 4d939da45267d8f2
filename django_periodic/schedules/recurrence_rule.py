"""Which local days and times an RFC 5545 rule matches, found without walking from its start."""

from bisect import bisect_left, bisect_right
from calendar import isleap, monthrange
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta
from enum import StrEnum
from functools import lru_cache
from operator import itemgetter

from django_periodic.errors import ScheduleError
from django_periodic.schedules.timeline import (
    FIRST_SECOND,
    LAST_SECOND,
    SECONDS_PER_DAY,
    from_day,
    to_day,
)
from django_periodic.schedules.wall_clock import Times

# How many candidate days one search may look at.
WORK_BUDGET = 50_000


class Frequency(StrEnum):
    DAILY = "day"
    WEEKLY = "week"
    MONTHLY = "month"
    YEARLY = "year"


@dataclass(frozen=True, kw_only=True)
class Pattern:
    """The BY... parts, which pick from every period alike. An empty set does not restrict."""

    frequency: Frequency
    week_start: int  # 0 is Monday
    months: frozenset[int]
    weeks: frozenset[int]
    year_days: frozenset[int]
    month_days: frozenset[int]
    weekdays: frozenset[tuple[int, int]]  # (nth, or 0 for all; weekday)
    positions: frozenset[int]
    hours: frozenset[int]
    minutes: frozenset[int]
    seconds: frozenset[int]

    def times(self) -> Times:
        hours, minutes, seconds = sorted(self.hours), sorted(self.minutes), sorted(self.seconds)
        return tuple(h * 3600 + m * 60 + s for h in hours for m in minutes for s in seconds)

    def period(self, day: int) -> int:
        """Number the day, week, month or year that holds this day."""
        if self.frequency is Frequency.DAILY:
            return day
        if self.frequency is Frequency.WEEKLY:
            return (day + 3 - self.week_start) // 7  # the epoch was a Thursday
        value = from_day(day)
        return value.year if self.frequency is Frequency.YEARLY else value.year * 12 + value.month

    def matches(self, day: date) -> bool:
        if self.months and day.month not in self.months:
            return False
        in_month, in_year = (day.day, monthrange(day.year, day.month)[1]), _place_in_year(day)
        if self.month_days and self.month_days.isdisjoint(_counts(*in_month, unit=1)):
            return False
        if self.year_days and self.year_days.isdisjoint(_counts(*in_year, unit=1)):
            return False
        if self.weeks:
            # A week belongs to the year that holds its fourth day.
            fourth = day + timedelta(days=3 - (day.weekday() - self.week_start) % 7)
            if self.weeks.isdisjoint(_counts(*_place_in_year(fourth), unit=7)):
                return False
        place = in_year if self.frequency is Frequency.YEARLY and not self.months else in_month
        return not self.weekdays or any(
            (nth, day.weekday()) in self.weekdays for nth in (0, *_counts(*place, unit=7))
        )


def _place_in_year(day: date) -> tuple[int, int]:
    return day.toordinal() - date(day.year, 1, 1).toordinal() + 1, 365 + isleap(day.year)


def _counts(day: int, length: int, *, unit: int) -> tuple[int, int]:
    """Count a day's place in days or weeks, from the start and (negative) from the end."""
    return (day - 1) // unit + 1, -((length - day) // unit + 1)


def _shape(year: int) -> tuple[int, bool, bool, bool]:
    return date(year, 1, 1).weekday(), isleap(year - 1), isleap(year), isleap(year + 1)


# Years of one shape have the same calendar, up to the weeks that they share with neighbours.
_MODEL_YEARS = {_shape(year): year for year in range(2001, 2401)}


@lru_cache(maxsize=512)
def _picks(pattern: Pattern, model_year: int) -> list[tuple[int, Times]]:
    """Return what the pattern picks in a year, by days since 1 January."""
    first, last = to_day(date(model_year, 1, 1)), to_day(date(model_year, 12, 31))
    times = pattern.times()
    # Without the times, so that rules which differ only in those share the work.
    none: frozenset[int] = frozenset()
    days = _matching_days(
        replace(pattern, hours=none, minutes=none, seconds=none), first - 6, last + 6
    )
    picked = _by_position(pattern, days) if pattern.positions else [(day, times) for day in days]
    return [(day - first, times) for day, times in picked if first <= day <= last]


@lru_cache(maxsize=1024)
def _matching_days(pattern: Pattern, first: int, last: int) -> list[int]:
    return [day for day in range(first, last + 1) if pattern.matches(from_day(day))]


def _by_position(pattern: Pattern, days: list[int]) -> list[tuple[int, Times]]:
    times = pattern.times()
    periods = defaultdict(list)
    for day in days:
        periods[pattern.period(day)].append(day)

    @lru_cache
    def choose(day_count: int) -> list[tuple[int, Times]]:
        size = day_count * len(times)
        indexes = {n - 1 if n > 0 else size + n for n in pattern.positions if abs(n) <= size}
        chosen = defaultdict(list)
        for index in sorted(indexes):
            chosen[index // len(times)].append(times[index % len(times)])
        return [(nth, tuple(kept)) for nth, kept in chosen.items()]

    return [(period[nth], kept) for period in periods.values() for nth, kept in choose(len(period))]


@dataclass(frozen=True, kw_only=True)
class RecurrenceRule:
    """A pattern, in every `interval`th period, between two wall times."""

    pattern: Pattern
    interval: int
    first_wall: int = FIRST_SECOND
    last_wall: int = LAST_SECOND

    @property
    def follows_clock(self) -> bool:
        return False

    def days(self, first: int, last: int) -> Iterator[tuple[int, Times]]:
        work = 0
        for year in self._years(first, last):
            candidates = self._candidates(year, first, last)
            work += len(candidates) + 1
            if work > WORK_BUDGET:
                raise ScheduleError(
                    "the RRULE never fires, or takes too much work to follow; "
                    "check that its INTERVAL, COUNT and BY... parts fit its start and each other"
                )
            yield from self._keep(candidates)

    def days_backwards(self, first: int, last: int) -> Iterator[tuple[int, Times]]:
        for year in reversed(self._years(first, last)):
            yield from self._keep(self._candidates(year, first, last)[::-1])

    def _years(self, first: int, last: int) -> range:
        first = max(first, self.first_wall // SECONDS_PER_DAY)
        last = min(last, self.last_wall // SECONDS_PER_DAY)
        return range(from_day(first).year, from_day(last).year + 1) if first <= last else range(0)

    def _candidates(self, year: int, first: int, last: int) -> list[tuple[int, Times]]:
        picks = _picks(self.pattern, _MODEL_YEARS[_shape(year)])
        new_year = to_day(date(year, 1, 1))
        low = bisect_left(picks, first - new_year, key=itemgetter(0))
        high = bisect_right(picks, last - new_year, key=itemgetter(0))
        return [(new_year + day, times) for day, times in picks[low:high]]

    def _keep(self, candidates: list[tuple[int, Times]]) -> Iterator[tuple[int, Times]]:
        origin = self.pattern.period(self.first_wall // SECONDS_PER_DAY)
        for day, times in candidates:
            if (self.pattern.period(day) - origin) % self.interval == 0:
                midnight = day * SECONDS_PER_DAY
                low = bisect_left(times, self.first_wall - midnight)
                if kept := times[low : bisect_right(times, self.last_wall - midnight)]:
                    yield day, kept
