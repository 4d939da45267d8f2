"""Celery's crontab fields as cron text with the same meaning.

Copying them would not do: Celery requires both day fields to match, lets ranges wrap, takes any
step, and reads names by their first three letters in any field.
"""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from django_periodic.errors import ScheduleError
from django_periodic.schedules.cron_syntax import parse_cron_rule
from django_periodic.schedules.wording import MONTHS, WEEKDAYS, quote, runs

FIELDS = {
    "minute": range(60),
    "hour": range(24),
    "day_of_month": range(1, 32),
    "month_of_year": range(1, 13),
    "day_of_week": range(7),
}
_NAMES = {name[:3].lower(): number for number, name in enumerate(MONTHS, 1)} | {
    name[:3].lower(): number % 7 for number, name in enumerate(WEEKDAYS, 1)
}
_LONGEST_FIELD = 1000


class CeleryField(NamedTuple):
    written: object
    values: Collection[int]


def celery_crontab_text(
    minute: str, hour: str, day_of_month: str, month_of_year: str, day_of_week: str
) -> str:
    """Convert the fields of a Celery crontab, given as the text that Celery would read."""
    written = (minute, hour, day_of_month, month_of_year, day_of_week)
    return crontab_text([_read(name, text) for name, text in zip(FIELDS, written, strict=True)])


def crontab_text(fields: Sequence[CeleryField]) -> str:
    """Write expanded fields, given in cron's order."""
    for (name, allowed), field in zip(FIELDS.items(), fields, strict=True):
        if not field.values or not all(value in allowed for value in field.values):
            raise ScheduleError(
                f"the crontab's {name} needs whole numbers from {allowed[0]} to {allowed[-1]}"
            )
    minute, hour = _time_field(fields[0], 60), _time_field(fields[1], 24)
    day, month, weekday = (
        "*" if len(field.values) == size else _listed(field.values)
        for field, size in zip(fields[2:], (31, 12, 7), strict=True)
    )
    both = "" if "*" in (day, weekday) else "+"
    text = f"{minute} {hour} {day} {month} {both}{weekday}"
    parse_cron_rule(text)  # refuses 30 February
    return text


def _listed(values: Collection[int]) -> str:
    return ",".join(
        f"{run[0]}-{run[-1]}" if len(run) > 2 else ",".join(map(str, run))
        for run in runs(map(int, values))
    )


def _time_field(field: CeleryField, size: int) -> str:
    """Keep a leading star, which decides what happens when the clocks change."""
    written = field.written.strip() if isinstance(field.written, str) else ""
    if star := re.match(r"\*(?:/0*([1-9][0-9]{0,8}))?", written):
        step = min(int(star[1] or 1), size)
        stepped = set(range(0, size, step))
        if stepped.issubset(field.values):
            rest = _listed(set(field.values) - stepped)
            return ("*" if step == 1 else f"*/{step}") + (f",{rest}" if rest else "")
    return _listed(field.values)


def _read(name: str, written: object) -> CeleryField:
    text, allowed = str(written), FIELDS[name]
    if len(text) > _LONGEST_FIELD:
        raise ScheduleError(f"the crontab's {name} is over {_LONGEST_FIELD:,} characters long")
    try:
        values = {value for term in text.split(",") for value in _expand(term, allowed)}
    except ValueError:
        raise ScheduleError(
            f"Celery cannot read {quote(text)} as a crontab's {name}; it takes "
            f"{allowed[0]} to {allowed[-1]}, in lists, ranges and steps"
        ) from None
    return CeleryField(text, values)


def _expand(term: str, allowed: range) -> list[int]:
    # Like Celery, this ignores whatever follows a range or a step.
    if match := re.match(r"(\w+)-(\w+)(?:/(\w*))?", term):
        low, high = (allowed.index(_number(word)) for word in match.group(1, 2))
        values = [*allowed[low:], *allowed[: high + 1]] if high < low else allowed[low : high + 1]
        return list(values[:: 1 if match[3] is None else int(match[3])])
    if match := re.match(r"\*(?:/(\w*)|$)", term):
        return list(allowed[:: 1 if match[1] is None else int(match[1])])
    return [allowed[allowed.index(_number(term))]]


def _number(word: str) -> int:
    if word.startswith("-"):
        raise ValueError(word)
    name = word[:3].lower()
    return _NAMES[name] if name in _NAMES else int(word)
