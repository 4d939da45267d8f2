"""Says what a calendar has done to a schedule, and why."""

from collections.abc import Iterator
from datetime import date, datetime
from itertools import islice

from django_periodic.schedules.base import Schedule
from django_periodic.schedules.calendars import OnWorkingDays
from django_periodic.schedules.day_moves import moved_day, nearest_day
from django_periodic.schedules.timeline import (
    MICROS_PER_SECOND,
    SECONDS_PER_DAY,
    from_day,
    to_micros,
)
from django_periodic.schedules.wording import WEEKDAYS, join
from django_periodic.schedules.zones import offset_at

_MOST_LISTED = 6
_MOST_DAYS_SEARCHED = 2000


def day_text(day: date) -> str:
    return f"{WEEKDAYS[day.weekday()][:3]} {day}"


def move_note(schedule: Schedule, instant: datetime) -> str | None:
    """Name the days off from which an occurrence has moved to this instant, if there are any."""
    if isinstance(schedule, OnWorkingDays) and (days := schedule.moved_from(instant)):
        return f"Moved from {_listed(schedule, days)}."
    return None


def left_out_note(schedule: Schedule, start: datetime, end: datetime) -> str | None:
    """Name the days off from `start` to `end` whose occurrences do not run, if there are any."""
    if not isinstance(schedule, OnWorkingDays):
        return None
    days = (day for day in days_off(schedule, start, end) if not schedule.working_day_for(day))
    found = list(islice(days, _MOST_LISTED + 1))
    return f"Left out: {_listed(schedule, found)}." if found else None


def days_off(schedule: OnWorkingDays, start: datetime, end: datetime) -> Iterator[date]:
    """Yield the days off on which, but for its calendar, it would fire from `start` to `end`."""
    first, last, plain = to_micros(start), to_micros(end), schedule.schedule
    day, last_day = _local_day(schedule, first), _local_day(schedule, last)
    for _ in range(_MOST_DAYS_SEARCHED):
        found = nearest_day(plain, day, 1)
        if found is None or found > min(last_day, schedule.days.last_day):
            return
        is_off = schedule.days.why_off(from_day(found))
        if is_off and any(part._latest(first, last, 1) for part in moved_day(plain, found, found)):
            yield from_day(found)
        day = found + 1


def _local_day(schedule: Schedule, micros: int) -> int:
    second = micros // MICROS_PER_SECOND
    return (second + offset_at(schedule.zone, second)) // SECONDS_PER_DAY


def _listed(schedule: OnWorkingDays, days: list[date]) -> str:
    words = [f"{day_text(day)} ({schedule.days.why_off(day)})" for day in days[:_MOST_LISTED]]
    return join(words + ["more"] * (len(days) > _MOST_LISTED))
