"""Lays out an entry's recent occurrences as a calendar, on a scale that suits how often it runs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from django.utils.dateformat import format as format_date
from django.utils.dates import WEEKDAYS_ABBR
from django.utils.formats import get_format
from django.utils.http import urlencode
from django.utils.translation import gettext as _

from django_periodic import clock
from django_periodic.admin import display
from django_periodic.admin.backfill_form import range_query
from django_periodic.admin.entry_fields import zone_named
from django_periodic.engine.planning import JUST_BEFORE
from django_periodic.explaining.occurrences import History, Result, Results
from django_periodic.explaining.past import present_timing
from django_periodic.explaining.triggered import has_no_times
from django_periodic.models import Entry

#: The most occurrences that are worked out for one page.
_MOST_READ = 2500
_MINUTE, _HOUR, _DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
_WEEKS, _MONTHS, _HOURS_OR_MINUTES = 5, 12, 24
#: With fewer occurrences than this in those weeks, a cell is a month.
_FEWEST_FOR_DAYS = 3
#: Each result has a sign of its own, so that colour is never the only one.
_SIGNS = {
    Result.SUCCEEDED: "\N{CHECK MARK}",
    Result.PENDING: "\N{HORIZONTAL ELLIPSIS}",
    Result.FAILED: "\N{MULTIPLICATION X}",
    Result.MISSED: "!",
    Result.SKIPPED: "\N{WHITE CIRCLE}",
    Result.PAUSED: "\N{DOUBLE VERTICAL LINE}",
    Result.BEFORE_ENTRY: "\N{EN DASH}",
    Result.UNKNOWN: "?",
}
#: A cell takes the colour of the first of these that it holds.
_MOST_NOTABLE_FIRST = (
    *(Result.FAILED, Result.MISSED, Result.SKIPPED, Result.PENDING),
    *(Result.SUCCEEDED, Result.PAUSED, Result.UNKNOWN),
)


class Tally(NamedTuple):
    result: Result
    sign: str
    number: str


class Cell(NamedTuple):
    label: str
    tallies: list[Tally]
    tone: str = ""
    #: The query string of the backfill page for its occurrences.
    query: str = ""


def tallies(results: Iterable[Result]) -> list[Tally]:
    counts = Counter(results)
    return [Tally(each, _SIGNS[each], f"{counts[each]:,}") for each in Result if counts[each]]


def occurrence_calendar(entry: Entry) -> dict[str, Any] | None:
    """Return the template context, or None for an entry that has no times of its own.

    The calendar ends with the last occurrence, however long ago that was.
    """
    if has_no_times(present_timing(entry)):
        return None
    history, zone, now = History.of(entry), zone_named(entry.timezone), clock.now()
    last = history.last_occurrence() or now
    scale, start, occurrences = _choose_scale(history, last.astimezone(zone))
    found = history.results(occurrences, start, now)
    results: Results = {at: result for at, result in found.items() if result != Result.BEFORE_ENTRY}
    cells = _LAYOUTS[scale](results, zone) if results else []
    first_day = _first_weekday()
    return {
        "scale": scale,
        "zone": zone.key,
        "weekdays": [WEEKDAYS_ABBR[(first_day + n) % 7] for n in range(7) if scale == "days"],
        "cells": cells,
        "legend": tallies({tally.result for cell in cells for tally in cell.tallies}),
        "is_earlier_gone": next(iter(results.values()), None) == Result.UNKNOWN,
        "last": display.time_text(max(results), zone) if results else "",
    }


def _choose_scale(history: History, last: datetime) -> tuple[str, datetime, Results]:
    """Return the scale, the time at which its first cell begins, and the occurrences since."""
    midnight = last.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    start = (midnight - (_days_into_week(last) + 7 * (_WEEKS - 1)) * _DAY).astimezone(UTC)
    scale, end = "days", last.astimezone(UTC)
    occurrences = history.occurrences(start, end, _MOST_READ)
    if len(occurrences) < _FEWEST_FOR_DAYS:
        year, month = divmod(last.year * 12 + last.month - _MONTHS, 12)
        since = midnight.replace(year=year, month=month + 1, day=1).astimezone(UTC)
        if (
            len(occurrences)
            < len(longer := history.occurrences(since, end, _MOST_READ))
            < _MOST_READ
        ):
            return "months", since, longer
    elif len(occurrences) == _MOST_READ:  # the first cell would be incomplete, so it is left out
        oldest = min(occurrences)
        if end - oldest >= 7 * _DAY:
            start = (
                midnight - (last.date() - oldest.astimezone(last.tzinfo).date() - _DAY)
            ).astimezone(UTC)
        else:
            scale, step = ("hours", _HOUR) if end - oldest >= 6 * _HOUR else ("minutes", _MINUTE)
            final = _floor(last, step)
            start = final - step * min(
                (final - oldest - JUST_BEFORE) // step, _HOURS_OR_MINUTES - 1
            )
    return scale, start, {at: result for at, result in occurrences.items() if at >= start}


def _days(results: Results, zone: ZoneInfo) -> list[Cell]:
    """Return the days, from the start of the first week of which anything is known."""
    by_day: dict[date, list[Result]] = defaultdict(list)
    for at, result in results.items():
        by_day[at.astimezone(zone).date()].append(result)
    known, last = _first_known(by_day), max(by_day)
    week_start = known - _days_into_week(known) * _DAY
    day = first = max(week_start, min(by_day))
    cells = [Cell("", [])] * (first - week_start).days
    while day <= last:
        label = format_date(day, _day_format(day) if day == first or day.day == 1 else "j")
        cells.append(_cell(label, by_day[day], urlencode({"start": str(day), "end": str(day)})))
        day += _DAY
    return cells


def _day_format(day: date) -> str:
    # Translators: date formats, in the letters of Django's date filter.
    return _("j M") if day.year == clock.now().year else _("j M Y")


def _months(results: Results, zone: ZoneInfo) -> list[Cell]:
    by_month: dict[date, list[Result]] = defaultdict(list)
    for at, result in results.items():
        by_month[at.astimezone(zone).date().replace(day=1)].append(result)
    cells, month, last = [], min(by_month), max(by_month)
    while month <= last:
        following = (month + 31 * _DAY).replace(day=1)
        query = urlencode({"start": str(month), "end": str(following - _DAY)})
        # Translators: a date format, in the letters of Django's date filter.
        cells.append(_cell(format_date(month, _("M Y")), by_month[month], query))
        month = following
    return cells


def _steps(results: Results, zone: ZoneInfo, step: timedelta) -> list[Cell]:
    """Return the hours or minutes that have occurrences. One that comes twice has two cells."""
    by_start: dict[datetime, list[Result]] = defaultdict(list)
    for at, result in results.items():
        by_start[_floor(at.astimezone(zone), step)].append(result)
    first = _first_known(by_start)
    return [
        _cell(
            # Translators: a date format, in the letters of Django's date filter.
            format_date(start.astimezone(zone), _("D H:i") if step == _HOUR else "H:i"),
            own,
            range_query(start, start + step - JUST_BEFORE, zone),
        )
        for start, own in by_start.items()
        if start >= first
    ]


_LAYOUTS: dict[str, Callable[[Results, ZoneInfo], list[Cell]]] = {
    "months": _months,
    "days": _days,
    "hours": partial(_steps, step=_HOUR),
    "minutes": partial(_steps, step=_MINUTE),
}


def _cell(label: str, results: list[Result], query: str) -> Cell:
    if not results:
        return Cell(label, [])
    tone = min(set(results), key=_MOST_NOTABLE_FIRST.index)
    return Cell(label, tallies(results), tone, query)


def _first_known(cells: dict[Any, list[Result]]) -> Any:
    """Return the key of the first cell that is not wholly unknown, or else of the last."""
    known = (key for key, results in cells.items() if set(results) != {Result.UNKNOWN})
    return min(known, default=max(cells))


def _floor(local: datetime, step: timedelta) -> datetime:
    """Return the instant at which this local time's hour or minute began."""
    past = timedelta(minutes=local.minute, seconds=local.second, microseconds=local.microsecond)
    return local.astimezone(UTC) - past % step


def _first_weekday() -> int:
    return (int(get_format("FIRST_DAY_OF_WEEK")) - 1) % 7


def _days_into_week(day: date) -> int:
    return (day.weekday() - _first_weekday()) % 7
