"""Reading the text of an RFC 5545 rule."""

import re
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from django_periodic.errors import ScheduleError
from django_periodic.schedules.recurrence_rule import Frequency, Pattern
from django_periodic.schedules.timeline import SECONDS_PER_DAY, to_wall
from django_periodic.schedules.wording import nearest, quote
from django_periodic.schedules.zones import parse_zone

_MOST_TIMES_A_DAY = 1440
_WEEKDAYS = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")
_LISTS = {
    "BYMONTH": (1, 12),
    "BYWEEKNO": (-53, 53),
    "BYYEARDAY": (-366, 366),
    "BYMONTHDAY": (-31, 31),
    "BYSETPOS": (-366, 366),
    "BYHOUR": (0, 23),
    "BYMINUTE": (0, 59),
    "BYSECOND": (0, 59),
}
_SINGLES = {"INTERVAL": (1, 10_000), "COUNT": (1, 10_000)}
_PARTS = ("FREQ", "UNTIL", "WKST", "BYDAY", *_SINGLES, *_LISTS)
_DTSTART = re.compile(r"DTSTART((?:;[A-Z]+=[^;:\s]+)*)[:=]([^\s;]*)", re.IGNORECASE | re.ASCII)


class Stamp(NamedTuple):
    wall: int
    zone: ZoneInfo | None


@dataclass(frozen=True, kw_only=True)
class WrittenRule:
    """A rule as written, before its start fills in what it leaves unstated."""

    pattern: Pattern
    interval: int
    count: int | None
    start: Stamp | None
    until: Stamp | None


@lru_cache(maxsize=1024)
def parse_written_rule(text: str) -> WrittenRule:
    start = None
    if match := _DTSTART.search(text):
        start = _start(match[1], match[2])
        text = f"{text[: match.start()]} {text[match.end() :]}"
    parts = _parts(text)
    numbers = {
        name: frozenset(_number(name, word, *bounds) for word in parts[name].split(","))
        for name, bounds in _LISTS.items()
        if name in parts
    }
    singles = {
        name: _number(name, parts[name], *_SINGLES[name]) for name in _SINGLES & parts.keys()
    }
    weekdays = parts["BYDAY"].split(",") if "BYDAY" in parts else []
    pattern = Pattern(
        frequency=_frequency(parts.get("FREQ")),
        week_start=_weekday("WKST", parts.get("WKST", "MO")),
        months=numbers.get("BYMONTH", frozenset()),
        weeks=numbers.get("BYWEEKNO", frozenset()),
        year_days=numbers.get("BYYEARDAY", frozenset()),
        month_days=numbers.get("BYMONTHDAY", frozenset()),
        weekdays=frozenset(_nth_weekday(word) for word in weekdays),
        positions=numbers.get("BYSETPOS", frozenset()),
        hours=numbers.get("BYHOUR", frozenset()),
        minutes=numbers.get("BYMINUTE", frozenset()),
        seconds=numbers.get("BYSECOND", frozenset()),
    )
    _check_combination(pattern, parts)
    return WrittenRule(
        pattern=pattern,
        interval=singles.get("INTERVAL", 1),
        count=singles.get("COUNT"),
        start=start,
        until=_until(parts["UNTIL"]) if "UNTIL" in parts else None,
    )


def _parts(text: str) -> dict[str, str]:
    body = re.sub(r",\s+", ",", text.upper()).strip("; \t\r\n").removeprefix("RRULE:")
    parts: dict[str, str] = {}
    for part in body.replace(";", " ").split():
        name, _, value = part.partition("=")
        if name not in _PARTS:
            if part.startswith(("EXDATE", "RDATE", "EXRULE", "RRULE", "DTSTART")):
                advice = "a schedule holds one RRULE and at most one DTSTART"
            elif guess := nearest(name, _PARTS):
                advice = f"did you mean {guess}?"
            else:
                advice = f"its parts are {', '.join(_PARTS)}"
            raise ScheduleError(f"cannot use {quote(part)} in the RRULE; {advice}")
        if name in parts:
            raise ScheduleError(f"the RRULE gives {name} twice; keep one")
        parts[name] = value
    return parts


def _frequency(word: str | None) -> Frequency:
    if word in ("HOURLY", "MINUTELY", "SECONDLY"):
        raise ScheduleError(
            f"an RRULE must be daily or slower; "
            f'for FREQ={word} use cron or "every 1{word[0].lower()}"'
        )
    if word is None or word not in Frequency.__members__:
        given = "no FREQ" if word is None else f"the FREQ {quote(word)}"
        raise ScheduleError(f"the RRULE has {given}; give FREQ=DAILY, WEEKLY, MONTHLY or YEARLY")
    return Frequency[word]


def _number(name: str, word: str, low: int, high: int) -> int:
    signed = low < 0
    if re.fullmatch("[+-]?[0-9]+", word) and low <= int(word) <= high and (int(word) or not signed):
        return int(word)
    allowed = f"1 to {high}, or -1 to {low} from the end" if signed else f"{low} to {high:,}"
    raise ScheduleError(f"{quote(word)} is not valid in the RRULE's {name}; use {allowed}")


def _weekday(name: str, word: str) -> int:
    if word not in _WEEKDAYS:
        raise ScheduleError(
            f"{quote(word)} is not valid in the RRULE's {name}; use {', '.join(_WEEKDAYS)}"
        )
    return _WEEKDAYS.index(word)


def _nth_weekday(word: str) -> tuple[int, int]:
    name = word.lstrip("+-0123456789")
    nth = word.removesuffix(name)
    return _number("BYDAY", nth, -53, 53) if nth else 0, _weekday("BYDAY", name)


def _check_combination(pattern: Pattern, parts: dict[str, str]) -> None:
    frequency = pattern.frequency
    for name, frequencies in (
        ("BYWEEKNO", {Frequency.YEARLY}),
        ("BYYEARDAY", {Frequency.YEARLY}),
        ("BYMONTHDAY", {Frequency.YEARLY, Frequency.MONTHLY, Frequency.DAILY}),
    ):
        if name in parts and frequency not in frequencies:
            raise ScheduleError(f"{name} cannot go with FREQ={frequency.name}; use FREQ=YEARLY")
    if any(nth for nth, _ in pattern.weekdays) and (
        frequency in (Frequency.DAILY, Frequency.WEEKLY) or pattern.weeks
    ):
        raise ScheduleError(
            f"the numbered BYDAY {quote(parts['BYDAY'])} needs FREQ=MONTHLY or YEARLY, "
            "and no BYWEEKNO"
        )
    if "COUNT" in parts and "UNTIL" in parts:
        raise ScheduleError("the RRULE has both COUNT and UNTIL; keep one")
    times = (len(pattern.hours) or 1) * (len(pattern.minutes) or 1) * (len(pattern.seconds) or 1)
    if times > _MOST_TIMES_A_DAY:
        raise ScheduleError(
            f"the RRULE names {times:,} times a day, and the limit is {_MOST_TIMES_A_DAY:,}; "
            'use an interval such as "every 10s"'
        )


def _stamp(name: str, value: str) -> Stamp:
    try:
        if re.fullmatch("[0-9]{8}(T[0-9]{6}Z?)?", value):
            zone = parse_zone("UTC") if value.endswith("Z") else None
            return Stamp(to_wall(datetime.fromisoformat(value)), zone)
    except ValueError:
        pass
    raise ScheduleError(f'{quote(value)} is not a valid {name}; write it like "20270131T090000"')


def _start(parameters: str, value: str) -> Stamp:
    stamp = _stamp("DTSTART", value.upper())
    for parameter in parameters.split(";")[1:]:
        name, _, setting = parameter.partition("=")
        if name.upper() == "TZID" and stamp.zone is None:
            stamp = Stamp(stamp.wall, parse_zone(setting.strip('"')))
        elif name.upper() != "VALUE":
            raise ScheduleError(
                f"cannot use {quote(parameter)} in DTSTART; give one TZID, or a final Z, or neither"
            )
    return stamp


def _until(value: str) -> Stamp:
    stamp = _stamp("UNTIL", value)
    return stamp if "T" in value else Stamp(stamp.wall + SECONDS_PER_DAY - 1, None)
