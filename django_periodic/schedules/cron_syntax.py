"""Reads cron expressions. It checks each term itself, and has croniter expand it."""

import re
from typing import Any, NamedTuple

from django_periodic.errors import ScheduleError
from django_periodic.schedules.cron_rule import LAST, CronRule, Field
from django_periodic.schedules.wording import MONTHS, WEEKDAYS, month_names, nearest, quote

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIELD_ORDER = "minute, hour, day of month, month and weekday"
_TERM = re.compile(r"(?:\*|(?P<low>\w+)(?:-(?P<high>\w+))?)(?:/(?P<step>[0-9]+))?", re.ASCII)


class _Kind(NamedTuple):
    position: int
    name: str
    low: int
    high: int
    size: int
    names: dict[str, int]


def _spellings(names: tuple[str, ...], first: int) -> dict[str, int]:
    return {name[:n].lower(): value for value, name in enumerate(names, first) for n in (3, None)}


_MINUTE = _Kind(0, "minute", 0, 59, 60, {})
_HOUR = _Kind(1, "hour", 0, 23, 24, {})
_DAY = _Kind(2, "day-of-month", 1, 31, 31, {})
_MONTH = _Kind(3, "month", 1, 12, 12, _spellings(MONTHS, 1))
_WEEKDAY = _Kind(4, "weekday", 0, 7, 7, _spellings((WEEKDAYS[-1], *WEEKDAYS[:-1]), 0))


def parse_cron_rule(text: str) -> CronRule:
    minute, hour, day, month, weekday = _five_fields(text)
    both_days = weekday.startswith("+")
    day, weekday = ("*" if part == "?" else part for part in (day, weekday.removeprefix("+")))

    day_terms, nearest_weekdays = [], set()
    for term in day.split(","):
        if match := re.fullmatch("([0-9]+|l)w", term):
            nearest_weekdays.add(31 if match[1] == "l" else _number(match[1], _DAY))
        elif term != "l":
            day_terms.append(term)

    weekday_terms, nth_weekdays = [], set()
    for term in weekday.split(","):
        if nth_weekday := _nth_weekday(term):
            nth_weekdays.add(nth_weekday)
        else:
            weekday_terms.append(term)

    rule = CronRule(
        minute=Field(minute, _expand(minute.split(","), _MINUTE)),
        hour=Field(hour, _expand(hour.split(","), _HOUR)),
        day=Field(day, _expand(day_terms, _DAY)),
        month=Field(month, _expand(month.split(","), _MONTH)),
        weekday=Field(weekday, _expand(weekday_terms, _WEEKDAY)),
        last_day="l" in day.split(","),
        nearest_weekdays=frozenset(nearest_weekdays),
        nth_weekdays=frozenset(nth_weekdays),
        either_day=not (both_days or day.startswith("*") or weekday.startswith("*")),
    )
    if rule.first_from(0) is None:
        months = "any month" if len(rule.month.values) == 12 else month_names(rule.month.values)
        also = "" if weekday == "*" else f" and the weekday {quote(weekday)}"
        raise ScheduleError(
            f"{quote(text)} never fires: no day in {months} matches the day {quote(day)}{also}; "
            'change the day ("L" is the last of any month)'
        )
    return rule


def descending_ranges(text: str) -> list[str]:
    """Return the ranges of a valid expression that end below their start, such as "sat-sun"."""
    kinds = (_MINUTE, _HOUR, _DAY, _MONTH, _WEEKDAY)
    return [
        term
        for kind, terms in zip(kinds, _five_fields(text), strict=True)
        for term in terms.removeprefix("+").split(",")
        if (match := _TERM.fullmatch(term))
        and match["high"]
        and _number(match["low"], kind) > _number(match["high"], kind)
    ]


def _five_fields(text: str) -> list[str]:
    expression = text.lower()
    if expression == "@reboot":
        raise ScheduleError(
            '"@reboot" is not periodic; to run something at start-up, use the beat_init signal'
        )
    if expression.startswith("@"):
        if expression not in _MACROS:
            guess = nearest(expression, _MACROS)
            advice = f'did you mean "{guess}"?' if guess else f"use one of {', '.join(_MACROS)}"
            raise ScheduleError(f"unknown macro {quote(text)}; {advice}")
        expression = _MACROS[expression]
    fields = re.sub(r",\s+", ",", expression).split()
    if len(fields) == 5:
        return fields
    if len(fields) in (6, 7):
        step = re.fullmatch(r"[*0]/([1-9][0-9]?)", fields[0])
        seconds = step[1] if step else 30
        raise ScheduleError(
            f"{quote(text)} has {len(fields)} fields, and cron dialects disagree on where seconds "
            f'go; give five ({_FIELD_ORDER}), or for seconds write "every {seconds}s"'
        )
    raise ScheduleError(
        f"{quote(text)} has {len(fields)} of cron's five fields: {_FIELD_ORDER}"
        if len(fields) < 5
        else f"{quote(text)} has {len(fields)} fields, and cron takes five: {_FIELD_ORDER}"
    )


def _nth_weekday(term: str) -> tuple[int, int] | None:
    if match := re.fullmatch(r"(\w+)#(.*)", term):
        if match[2] not in ("1", "2", "3", "4", "5"):
            raise ScheduleError(
                f'{quote(term)} in the weekday field needs 1 to 5 after "#"; '
                'for the last Friday of the month write "5L"'
            )
        return _number(match[1], _WEEKDAY) % 7, int(match[2])
    if match := re.fullmatch(r"(\w+)l|l([0-9])", term):
        return _number(match[1] or match[2], _WEEKDAY) % 7, LAST
    return None


def _expand(terms: list[str], kind: _Kind) -> frozenset[int]:
    """Return the values that these terms of one field stand for."""
    from croniter import croniter  # interval schedules skip this import

    if not terms:
        return frozenset()
    fields = ["*"] * 5
    fields[kind.position] = ",".join(_normalise(term, kind) for term in terms)
    values: list[Any] = croniter.expand(" ".join(fields))[0][kind.position]
    return frozenset(range(kind.low, kind.low + kind.size) if "*" in values else values)


def _normalise(term: str, kind: _Kind) -> str:
    """Check a term, and rewrite it in the numbers and forms that croniter reads as cron does."""
    if re.match(r"[rh]($|[(/])", term):
        raise ScheduleError(
            f"{quote(term.upper())} in the {kind.name} field picks an arbitrary value; "
            "write a fixed one, and set the entry's jitter to spread runs out"
        )
    match = _TERM.fullmatch(term)
    if not match:
        raise ScheduleError(
            f"cannot read {quote(term)} in the {kind.name} field; "
            'write "*", a value, a range such as "1-5" or a step such as "*/2", with commas between'
        )
    low, high = kind.low, kind.high
    if match["low"]:
        low = _number(match["low"], kind)
        if match["high"] or not match["step"]:
            high = _number(match["high"] or match["low"], kind)
    step = int(match["step"] or 1)
    if not 1 <= step <= kind.size:
        raise ScheduleError(_step_fault(term, step, kind))
    if kind is _WEEKDAY:  # 0 and 7 are both Sunday
        low, high = (0, 6) if (low, high) == (0, 7) else (low % 7, high % 7)
    return str(low) if low == high else f"{low}-{high}/{step}"  # croniter reads "9-9" as "*"


def _step_fault(term: str, step: int, kind: _Kind) -> str:
    where = f"{quote(term)} in the {kind.name} field"
    if step == 0:
        return f"{where} has a step of zero; the least is 1"
    for counted, period, unit in (
        (_MINUTE, "hourly", "minutes"),
        (_HOUR, "daily", "hours"),
        (_DAY, "monthly", "days"),
    ):
        if kind is counted and step < 100_000:
            return f'{where} runs {period}; for every {step} {unit} write "every {step}{unit[0]}"'
    return f"{where} has a step over {kind.size}; for longer periods use an RRULE with an INTERVAL"


def _number(word: str, kind: _Kind) -> int:
    if word in kind.names:
        return kind.names[word]
    if re.fullmatch("[0-9]+", word) and kind.low <= int(word) <= kind.high:
        return int(word)
    advice = f"use {kind.low} to {kind.high}"
    if kind is _HOUR and word == "24":
        advice += " (midnight is 0)"
    elif kind.names:
        guess = nearest(word, kind.names)
        advice = f'did you mean "{guess}"?' if guess else f"{advice}, or a name"
    raise ScheduleError(f"{quote(word)} is not valid in the {kind.name} field; {advice}")
