"""Finds the wall times of an RFC 5545 rule.

dateutil expands the rule's days, one year at a time. Left to follow a whole rule it would walk
from the rule's start, and on to the year 9999 if the rule never fires.
"""

from bisect import bisect_left, bisect_right
from calendar import isleap
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import MAXYEAR, date, datetime, timedelta
from enum import StrEnum
from functools import lru_cache
from operator import itemgetter

from django_periodic.errors import ScheduleError
from django_periodic.schedules.timeline import (
    FIRST_DAY,
    FIRST_SECOND,
    LAST_DAY,
    LAST_SECOND,
    SECONDS_PER_DAY,
    from_day,
    to_day,
)

#: Seconds since local midnight, ascending.
Times = tuple[int, ...]
#: How many candidate days one search may look at.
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


def _shape(year: int) -> tuple[int, bool, bool, bool]:
    return date(year, 1, 1).weekday(), isleap(year - 1), isleap(year), isleap(year + 1)


# Years of one shape have the same calendar, up to the weeks that they share with neighbours.
_MODEL_YEARS = {_shape(year): year for year in range(2001, 2401)}


@lru_cache(maxsize=512)
def _picks(pattern: Pattern, model_year: int) -> list[tuple[int, Times]]:
    """Return what the pattern picks in a year, by days since 1 January."""
    first, last = to_day(date(model_year, 1, 1)), to_day(date(model_year, 12, 31))
    times, none = pattern.times(), frozenset[int]()
    # Without the times, so that rules which differ only in those share the work.
    untimed = replace(pattern, hours=none, minutes=none, seconds=none)
    years = (model_year - 1, model_year, model_year + 1) if pattern.positions else (model_year,)
    days = [day for year in years for day in _matching_days(untimed, year)]
    picked = _by_position(pattern, days) if pattern.positions else [(day, times) for day in days]
    return [(day - first, times) for day, times in picked if first <= day <= last]


@lru_cache(maxsize=1024)
def _matching_days(pattern: Pattern, year: int) -> list[int]:
    """Return the days of one year that the pattern's BY... parts allow."""
    from dateutil import rrule  # other schedules skip this import

    is_by_month = pattern.months or pattern.frequency is not Frequency.YEARLY
    weekdays = pattern.weekdays or {(0, day) for day in range(7)}
    plain = [rrule.weekday(day) for nth, day in weekdays if not nth]
    numbered = [rrule.weekday(d, n) for n, d in weekdays if n and (abs(n) <= 5 or not is_by_month)]
    days: set[datetime] = set()
    # Given both kinds of weekday at once, dateutil would require a day to match both.
    for byweekday in filter(None, (plain, numbered)):
        expansion = rrule.rrule(
            rrule.YEARLY,
            datetime(year, 1, 1),
            interval=MAXYEAR,  # this year alone
            bymonth=(pattern.months or range(1, 13)) if is_by_month else None,
            bymonthday=pattern.month_days or None,
            byyearday=pattern.year_days or None,
            byweekday=byweekday,
        )
        days.update(expansion)
    return sorted(to_day(day) for day in days if _is_in_weeks(pattern, day))


def _is_in_weeks(pattern: Pattern, day: date) -> bool:
    """Apply BYWEEKNO, for which dateutil miscounts the weeks that span two years."""
    if not pattern.weeks:
        return True
    # A week belongs to the year that holds its fourth day.
    fourth = day + timedelta(days=3 - (day.weekday() - pattern.week_start) % 7)
    place, length = fourth.timetuple().tm_yday, 365 + isleap(fourth.year)
    return not pattern.weeks.isdisjoint(((place - 1) // 7 + 1, -((length - place) // 7 + 1)))


def _by_position(pattern: Pattern, days: list[int]) -> list[tuple[int, Times]]:
    """Apply BYSETPOS: keep the numbered occurrences of each period."""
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

    def first_from(self, wall: int) -> int | None:
        for day, times in self.days(wall // SECONDS_PER_DAY, LAST_DAY):
            if (index := bisect_left(times, wall - day * SECONDS_PER_DAY)) < len(times):
                return day * SECONDS_PER_DAY + times[index]
        return None

    def last_until(self, wall: int) -> int | None:
        last = wall // SECONDS_PER_DAY
        for year in reversed(self._years(FIRST_DAY, last)):
            for day, times in self._keep(self._candidates(year, FIRST_DAY, last)[::-1]):
                if index := bisect_right(times, wall - day * SECONDS_PER_DAY):
                    return day * SECONDS_PER_DAY + times[index - 1]
        return None

    def days(self, first: int, last: int) -> Iterator[tuple[int, Times]]:
        """Yield each day in this range on which the rule fires, with its times."""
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
        """Apply INTERVAL, and the rule's start and end."""
        origin = self.pattern.period(self.first_wall // SECONDS_PER_DAY)
        for day, times in candidates:
            if (self.pattern.period(day) - origin) % self.interval == 0:
                midnight = day * SECONDS_PER_DAY
                low = bisect_left(times, self.first_wall - midnight)
                if kept := times[low : bisect_right(times, self.last_wall - midnight)]:
                    yield day, kept
