"""Reading cron expressions, with errors that name the field."""

import re
from typing import NamedTuple

from django_periodic.errors import ScheduleError
from django_periodic.schedules.cron_rule import LAST, CronRule, Field, NthWeekday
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
    name: str
    low: int
    high: int
    size: int
    names: dict[str, int]


def _spellings(names: tuple[str, ...], first: int) -> dict[str, int]:
    return {name[:n].lower(): value for value, name in enumerate(names, first) for n in (3, None)}


_MINUTE = _Kind("minute", 0, 59, 60, {})
_HOUR = _Kind("hour", 0, 23, 24, {})
_DAY = _Kind("day-of-month", 1, 31, 31, {})
_MONTH = _Kind("month", 1, 12, 12, _spellings(MONTHS, 1))
_WEEKDAY = _Kind("weekday", 0, 7, 7, _spellings((WEEKDAYS[-1], *WEEKDAYS[:-1]), 0))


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
    if not rule.can_fire():
        months = "any month" if len(rule.month.values) == 12 else month_names(rule.month.values)
        also = "" if weekday == "*" else f" and the weekday {quote(weekday)}"
        raise ScheduleError(
            f"{quote(text)} never fires: no day in {months} matches the day {quote(day)}{also}; "
            'change the day ("L" is the last of any month)'
        )
    return rule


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


def _nth_weekday(term: str) -> NthWeekday | None:
    if match := re.fullmatch(r"(\w+)#(.*)", term):
        if match[2] not in ("1", "2", "3", "4", "5"):
            raise ScheduleError(
                f'{quote(term)} in the weekday field needs 1 to 5 after "#"; '
                'for the last Friday of the month write "5L"'
            )
        return NthWeekday(_number(match[1], _WEEKDAY) % 7, int(match[2]))
    if match := re.fullmatch(r"(\w+)l|l([0-9])", term):
        return NthWeekday(_number(match[1] or match[2], _WEEKDAY) % 7, LAST)
    return None


def _expand(terms: list[str], kind: _Kind) -> frozenset[int]:
    return frozenset(value for term in terms for value in _expand_term(term, kind))


def _expand_term(term: str, kind: _Kind) -> list[int]:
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
    if high < low:  # wraps round, as in fri-mon
        high += kind.size
    return [(value - kind.low) % kind.size + kind.low for value in range(low, high + 1, step)]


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
