"""Lengths of time, read from and written as text such as "1h30m"."""

import re
from datetime import timedelta

from django_periodic.errors import ScheduleError
from django_periodic.schedules.timeline import MICROSECOND
from django_periodic.schedules.wording import join, plural, quote

_LONGEST = timedelta(days=36_525)
_LONGEST_TEXT = 200

# Microseconds, symbol, name and further spellings; longest unit first.
_UNITS = (
    (86_400_000_000, "d", "day", ()),
    (3_600_000_000, "h", "hour", ("hr", "hrs")),
    (60_000_000, "m", "minute", ("min", "mins")),
    (1_000_000, "s", "second", ("sec", "secs")),
    (1_000, "ms", "millisecond", ("msec",)),
    (1, "us", "microsecond", ("usec",)),
)
_MICROS = {
    spelling: micros
    for micros, symbol, name, others in (*_UNITS, (604_800_000_000, "w", "week", ("wk",)))
    for spelling in (symbol, name, f"{name}s", *others)
}
_CALENDAR_UNITS = frozenset({"mo", "month", "months", "y", "yr", "year", "years"})
_NUMBER = r"[0-9]+(?:\.[0-9]*)?|\.[0-9]+"
_PART = re.compile(rf"({_NUMBER})\s*([a-z]+)(?:\s*(?:,|and\b)){{0,2}}\s*")


def parse_duration(value: timedelta | int | float | str) -> timedelta:
    """Read a timedelta, a number of seconds, or text such as "90s", "1h30m" or "2 days"."""
    micros: float
    if isinstance(value, timedelta):
        micros = value // MICROSECOND
    elif isinstance(value, str):
        micros = _read(value)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        micros = value * 1_000_000
    else:
        raise ScheduleError(
            f'a duration is a timedelta, seconds or text such as "5m", not {type(value).__name__}'
        )
    if micros != micros:
        raise ScheduleError("a duration must be a number, not nan")
    if not 0 <= micros <= _LONGEST // MICROSECOND:
        # Python refuses to print an enormous int.
        shown = "this one" if isinstance(value, int) and abs(value) > 10**30 else quote(str(value))
        fault = "negative" if micros < 0 else "longer"
        raise ScheduleError(f"a duration lies between 0 and 100 years, and {shown} is {fault}")
    return MICROSECOND * round(micros)


def _read(original: str) -> int:
    text = original.strip().lower()
    unreadable = f'{quote(original)} is not a duration; write it like "90s", "1h30m" or "2 days"'
    if not text or len(text) > _LONGEST_TEXT:
        raise ScheduleError(unreadable)
    if re.match("-[0-9]", text):
        return -_read(text[1:])
    if re.fullmatch(_NUMBER, text):
        text += "s"
    total = position = 0
    while position < len(text):
        part = _PART.match(text, position)
        if part and part[2] in _CALENDAR_UNITS:
            raise ScheduleError(
                f"{quote(original)} has no fixed length, since months and years vary; "
                'count in days, or for a schedule use cron, such as "@monthly"'
            )
        if not part or part[2] not in _MICROS:
            raise ScheduleError(unreadable)
        whole, _, fraction = part[1].partition(".")
        scale: int = 10 ** len(fraction)
        total += (int(whole + fraction) * _MICROS[part[2]] + scale // 2) // scale
        position = part.end()
    return total


def _split(value: timedelta) -> list[tuple[int, str, str]]:
    rest = abs(value) // MICROSECOND
    parts = []
    for micros, symbol, name, _ in _UNITS:
        count, rest = divmod(rest, micros)
        if count:
            parts.append((count, symbol, name))
    return parts


def format_duration(value: timedelta) -> str:
    """Write a duration compactly, in a form that `parse_duration` reads back exactly."""
    text = "".join(f"{count}{symbol}" for count, symbol, _ in _split(value)) or "0s"
    return f"-{text}" if value < timedelta() else text


def spell_duration(value: timedelta) -> str:
    return join([plural(count, name) for count, _, name in _split(value)])
