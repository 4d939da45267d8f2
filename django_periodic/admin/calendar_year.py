"""Lays out a year of a calendar, with the reason for each day off."""

from calendar import Calendar as MonthGrid
from datetime import MAXYEAR, MINYEAR, date
from typing import Any, NamedTuple

from django.utils.dates import MONTHS, WEEKDAYS, WEEKDAYS_ABBR
from django.utils.formats import get_format
from django.utils.translation import gettext as _

from django_periodic import clock
from django_periodic.admin.display import in_zone
from django_periodic.schedules.working_days import LISTED_DAY_OFF, WEEKEND, WorkingDays


class Day(NamedTuple):
    date: date
    #: "working", "weekend", "off" for any other day off, or "worked" for a listed working day.
    kind: str
    reason: str


def year_view(days: WorkingDays, asked: str) -> dict[str, Any]:
    """Return the template context for the year in `asked`, or else for the present year."""
    is_year = asked.isdecimal() and len(asked) <= 4 and int(asked) >= MINYEAR
    year = int(asked) if is_year else in_zone(clock.now()).year
    grid = MonthGrid((int(get_format("FIRST_DAY_OF_WEEK")) - 1) % 7)
    months, working = [], 0
    for month, name in MONTHS.items():
        weeks = [
            [_day(days, date(year, month, number)) if number else None for number in week]
            for week in grid.monthdayscalendar(year, month)
        ]
        own = [day for week in weeks for day in week if day]
        working += sum(day.kind in ("working", "worked") for day in own)
        notable = [day for day in own if day.kind in ("off", "worked")]
        months.append({"name": name, "weeks": weeks, "notable": notable})
    return {
        # Years are text, so that a template cannot give them a thousands separator.
        "number": str(year),
        "earlier": str(year - 1) if year > MINYEAR else "",
        "later": str(year + 1) if year < MAXYEAR else "",
        "weekdays": [(WEEKDAYS_ABBR[day], WEEKDAYS[day]) for day in grid.iterweekdays()],
        "months": months,
        "working_days": working,
    }


def _day(days: WorkingDays, day: date) -> Day:
    reason = days.why_off(day)
    if reason == WEEKEND:
        return Day(day, "weekend", _("weekend"))
    if reason:
        return Day(day, "off", _("listed day off") if reason == LISTED_DAY_OFF else reason)
    if day in days.working_days:
        return Day(day, "worked", days.working_days[day] or _("listed working day"))
    return Day(day, "working", "")
