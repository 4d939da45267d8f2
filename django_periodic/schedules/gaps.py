"""Finds out whether two runs of a schedule can be closer together than a limit.

Days and times are compared as the clocks show them, so a daily schedule has gaps of 24 hours even
across a clock change.
"""

from calendar import monthrange
from collections.abc import Iterable, Iterator
from datetime import MAXYEAR, date, datetime, timedelta
from functools import cache, partial
from itertools import pairwise

from django_periodic.schedules.base import Schedule
from django_periodic.schedules.cron import Cron
from django_periodic.schedules.cron_rule import LAST, CronRule
from django_periodic.schedules.interval import Interval
from django_periodic.schedules.recurrence import Recurrence
from django_periodic.schedules.solar import Solar
from django_periodic.schedules.timeline import SECONDS_PER_DAY, to_day
from django_periodic.schedules.words import ListedTimes, days_and_times

_YEARS_SEARCHED = 100
# Each half day has at most one solar event, and two in a row cannot both have it.
_LEAST_SOLAR_GAP = timedelta(hours=11)
_SOLAR_CYCLE = timedelta(days=370)

#: Days since the epoch, each with its seconds since midnight. Both ascend.
_Days = Iterable[tuple[int, tuple[int, ...]]]


def gap_under(schedule: Schedule, limit: timedelta, now: datetime) -> timedelta | None:
    """Return a gap between two runs that is shorter than the limit, or None if there is none."""
    first = schedule.next_after(now)
    if first is None:
        return None
    years = range(first.year, min(first.year + _YEARS_SEARCHED, MAXYEAR) + 1)
    gaps: Iterable[timedelta] = ()
    if isinstance(schedule, Interval):
        gaps = [schedule.every]
    elif isinstance(schedule, Cron | ListedTimes):
        rule, times = days_and_times(schedule)
        # If it would do on every day, the days need no search.
        if min(_gaps([(0, times), (1, times)])) < limit:
            gaps = _gaps((day, times) for day in _cron_days(rule, years))
    elif isinstance(schedule, Recurrence):
        last = min(to_day(date(years[-1], 12, 31)), schedule.last_second // SECONDS_PER_DAY)
        gaps = _gaps(schedule.rule.days(to_day(first) - 1, last))
    elif isinstance(schedule, Solar) and limit > _LEAST_SOLAR_GAP:
        events = schedule.latest(first, first + _SOLAR_CYCLE, 2 * _SOLAR_CYCLE.days)
        gaps = (later - earlier for earlier, later in pairwise(events))
    return next((gap for gap in gaps if gap < limit), None)


def _gaps(days: _Days) -> Iterator[timedelta]:
    """Yield the gap from each day to the next, and the smallest gap within each set of times."""
    previous_day, previous_times = 0, tuple[int, ...]()
    for day, times in days:
        if len(times) > 1 and times is not previous_times:
            yield timedelta(seconds=min(later - earlier for earlier, later in pairwise(times)))
        if previous_times:
            yield timedelta(day - previous_day, times[0] - previous_times[-1])
        previous_day, previous_times = day, times


def _cron_days(rule: CronRule, years: range) -> Iterator[int]:
    """Yield the days that a rule matches. croniter would take seconds over so many."""
    dates_in = cache(partial(_dates, rule))
    for year in years:
        for month in sorted(rule.month.values):
            before = to_day(date(year, month, 1)) - 1
            yield from (before + number for number in dates_in(*monthrange(year, month)))


def _dates(rule: CronRule, first_weekday: int, length: int) -> list[int]:
    """Return the dates that a rule matches in a month. Its `first_weekday` counts from Monday."""
    weekdays = {number: (first_weekday + number) % 7 for number in range(1, length + 1)}
    working = [number for number, weekday in weekdays.items() if 1 <= weekday <= 5]
    by_date = {*rule.day.values, *[length] * rule.last_day}
    by_date |= {min(working, key=lambda n: abs(n - near)) for near in rule.nearest_weekdays}
    by_weekday = {
        number
        for number, weekday in weekdays.items()
        if weekday in rule.weekday.values
        or (weekday, (number + 6) // 7) in rule.nth_weekdays
        or (number + 7 > length and (weekday, LAST) in rule.nth_weekdays)
    }
    matches = by_date | by_weekday if rule.either_day else by_date & by_weekday
    return sorted(matches & weekdays.keys())
