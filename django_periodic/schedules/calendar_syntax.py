"""Reads a calendar's weekend and its lists of dates, as people type and paste them."""

import re
from datetime import date

from django_periodic.errors import ScheduleError
from django_periodic.schedules.wording import MONTHS, WEEKDAYS, nearest, quote

MAX_DATES = 5000
MAX_DATES_LENGTH = 500_000
MAX_LABEL_LENGTH = 200

_WEEKDAYS = {name[:n].lower(): i for i, name in enumerate(WEEKDAYS) for n in (3, 4, 5, None)}
_MONTHS = {name[:n].lower(): i for i, name in enumerate(MONTHS, 1) for n in (3, 4, None)}
_YEAR, _MONTH = r"(?P<year>[0-9]{4})", rf"(?P<month>{'|'.join(_MONTHS)})\.?"
_DAY = r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th|\.)?"
_DATE_FORMS = [
    re.compile(rf"(?:(?:{'|'.join(_WEEKDAYS)}),? )?{form}(?!\w|[-/.]+[0-9])", re.I | re.ASCII)
    for form in (
        rf"{_YEAR}[-/.](?P<month>[0-9]{{1,2}})[-/.](?P<day>[0-9]{{1,2}})",
        rf"{_DAY}[ -]{_MONTH},?[ -]{_YEAR}",
        rf"{_MONTH} {_DAY},? {_YEAR}",
    )
]
_YEAR_LAST = re.compile(r"[0-9]{1,2}[-/.] ?[0-9]{1,2}[-/.] ?[0-9]{2,4}\b")
_RANGE_WORD = re.compile(r"^(?:\.+|/|(?:to|until|through|and)\b) ?", re.IGNORECASE)
_DASHES = str.maketrans(dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"))
_SEPARATORS = " ,;:#|-\"'"


def parse_weekend(text: str) -> frozenset[int] | None:
    """Return the weekdays in text such as "fri-sat", where Monday is 0, or None for no text."""
    text = " ".join(text.lower().translate(_DASHES).split())
    if text in ("", "none"):
        return frozenset() if text else None
    found: set[int] = set()
    for part in re.split(r" and |[ ,;]+", re.sub(r" ?- ?| to ", "-", text).strip(",; ")):
        start, dash, end = part.partition("-")
        first, last = _weekday(start), _weekday(end if dash else start)
        found.update((first + step) % 7 for step in range((last - first) % 7 + 1))
    return frozenset(found)


def _weekday(word: str) -> int:
    if word in _WEEKDAYS:
        return _WEEKDAYS[word]
    guess = nearest(word, [name.lower() for name in WEEKDAYS])
    advice = f'did you mean "{guess}"?' if guess else 'write "sat, sun", "fri-sat" or "none"'
    raise ScheduleError(f"{quote(word)} is not a day of the week; {advice}")


def parse_dates(text: str) -> dict[date, str]:
    """Return the date on each line with the label that follows it, which may be empty."""
    if len(text) > MAX_DATES_LENGTH:
        raise ScheduleError(f"it has {len(text):,} characters; the limit is {MAX_DATES_LENGTH:,}")
    found: dict[date, str] = {}
    for number, raw in enumerate(text.splitlines(), 1):
        # Pasted text brings byte order marks, tabs and invisible spaces with it.
        line = " ".join("".join(c for c in raw if c.isprintable() or c.isspace()).split())
        if not line.strip(_SEPARATORS) or line.startswith("#"):
            continue
        try:
            day, label = _parse_line(line.translate(_DASHES).strip(_SEPARATORS))
        except ScheduleError as error:
            raise ScheduleError(f"line {number}: {quote(line)} {error}") from None
        found[day] = found.get(day) or label
        if len(found) > MAX_DATES:
            raise ScheduleError(f"line {number}: the limit is {MAX_DATES:,} dates; remove old ones")
    return found


def _parse_line(line: str) -> tuple[date, str]:
    if (match := _match_date(line)) is None:
        if _YEAR_LAST.match(line):
            raise ScheduleError(
                "has its day and month in an order that differs between countries; "
                'put the year first, as in "2027-12-24"'
            )
        raise ScheduleError('does not begin with one date; write it like "2027-12-24"')
    month = _MONTHS.get(match["month"].lower()) or int(match["month"])
    try:
        day = date(int(match["year"]), month, int(match["day"]))
    except ValueError:
        raise ScheduleError("is not a date that exists; write the year, month and day") from None
    label = line[match.end() :].lstrip(_SEPARATORS)
    rest = _RANGE_WORD.sub("", label)
    if _match_date(rest) or re.fullmatch(r"[0-9]{1,2}(?:[-/.][0-9]{1,4})*", rest):
        raise ScheduleError("holds more than one date; give each day a line of its own")
    return day, label[:MAX_LABEL_LENGTH]


def _match_date(text: str) -> re.Match[str] | None:
    return next(filter(None, (form.match(text) for form in _DATE_FORMS)), None)
