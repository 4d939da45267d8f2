"""Which dates are working days, and why the others are not."""

import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import Any

from django_periodic.errors import ScheduleError
from django_periodic.schedules.calendar_syntax import parse_dates, parse_weekend
from django_periodic.schedules.public_holidays import LAST_YEAR, holiday_year, release_for
from django_periodic.schedules.timeline import FIRST_DAY, LAST_DAY, from_day, to_day

WEEKEND = "weekend"
LISTED_DAY_OFF = "listed day off"

_SATURDAY_AND_SUNDAY = frozenset({5, 6})
_WHOLE_WEEK = frozenset(range(7))
_LAST_HOLIDAY_DAY = to_day(date(LAST_YEAR, 12, 31))


class CalendarError(ScheduleError):
    """A calendar that cannot be used; `problems` maps each bad field to its cause."""

    def __init__(self, problems: Mapping[str, str]) -> None:
        super().__init__(problems)
        self.problems = dict(problems)

    def __str__(self) -> str:
        return "; ".join(f"{name}: {problem}" for name, problem in self.problems.items())


@dataclass(frozen=True, kw_only=True)
class WorkingDays:
    """A calendar. Build one with `code_calendar` or `parse_calendar`."""

    name: str
    #: It changes whenever the days may have changed, and not for a new name or label.
    digest: str
    country: str = field(hash=False)
    #: Monday is 0. None leaves the weekend to the country.
    weekend: frozenset[int] | None = field(hash=False)
    #: The listed dates, each with its label.
    days_off: Mapping[date, str] = field(hash=False, repr=False)
    working_days: Mapping[date, str] = field(hash=False, repr=False)

    def why_off(self, day: date) -> str | None:
        """Return why the date is a day off, such as "weekend", or None for a working day."""
        if self.country and day.year > LAST_YEAR:
            return f"no holidays are known after {LAST_YEAR}"
        if day in self.working_days:
            return None
        if day in self.days_off:
            return self.days_off[day] or LISTED_DAY_OFF
        is_weekend = day.weekday() in (self.weekend or ())
        if self.country:
            year = holiday_year(self.country, day.year)
            if self.weekend is None:
                return year.names.get(day, WEEKEND) if day in year.days_off else None
            if day in year.worked_weekends and self.weekend != _WHOLE_WEEK:
                return None
            if day in year.names:
                return year.names[day]
        return WEEKEND if is_weekend else None

    @property
    def last_day(self) -> int:
        """The last day that it can judge, counted from the epoch."""
        return _LAST_HOLIDAY_DAY if self.country else LAST_DAY

    def nearest_working_day(self, day: int, step: int) -> int | None:
        """Return the first working day from this one on, going forwards (1) or backwards (-1)."""
        day = max(day, FIRST_DAY) if step > 0 else min(day, self.last_day)
        if self.weekend == _WHOLE_WEEK:
            listed = self._listed_working_days
            index = bisect_left(listed, day) if step > 0 else bisect_right(listed, day) - 1
            return listed[index] if 0 <= index < len(listed) else None
        while FIRST_DAY <= day <= self.last_day:
            if self.why_off(from_day(day)) is None:
                return day
            day += step
        return None

    @cached_property
    def _listed_working_days(self) -> list[int]:
        return sorted(day for day in map(to_day, self.working_days) if day <= self.last_day)


def code_calendar(code: str) -> WorkingDays:
    """Return the calendar for a code of the holidays package, such as "DE-BY" or "XNYS"."""
    return _build(code, code, release_for(code), None, {}, {})


def parse_calendar(
    name: str, country: str = "", weekend: str = "", days_off: str = "", working_days: str = ""
) -> WorkingDays:
    """Read the fields of a calendar, or raise CalendarError."""
    problems: dict[str, str] = {}

    def read(field_name: str, parse: Callable[[str], Any], text: str) -> Any:
        try:
            return parse(text)
        except ScheduleError as error:
            problems[field_name] = str(error)
            return None

    country = country.strip()
    release = read("country", release_for, country) if country else ""
    weekdays = read("weekend", parse_weekend, weekend)
    off = read("days_off", parse_dates, days_off)
    working = read("working_days", parse_dates, working_days)
    if off and working and (both := off.keys() & working.keys()):
        problems["working_days"] = f"{min(both)} is also a day off; remove it from one of the lists"
    if weekdays == _WHOLE_WEEK and working == {}:
        problems["weekend"] = (
            "the calendar has no working day; shorten the weekend, or list the working days"
        )
    if problems:
        raise CalendarError(problems)
    if weekdays is None and not country:
        weekdays = _SATURDAY_AND_SUNDAY
    return _build(name, country, release, weekdays, off, working)


def _build(
    name: str,
    country: str,
    release: str,
    weekend: frozenset[int] | None,
    days_off: Mapping[date, str],
    working_days: Mapping[date, str],
) -> WorkingDays:
    listed = [sorted(map(to_day, dates)) for dates in (days_off, working_days)]
    content = repr((country, release, None if weekend is None else sorted(weekend), listed))
    return WorkingDays(
        name=name,
        digest=hashlib.sha256(content.encode()).hexdigest()[:32],
        country=country,
        weekend=weekend,
        days_off=days_off,
        working_days=working_days,
    )
