"""Reads the days and times of a schedule in words, such as "every weekday at 07:30"."""

import re
from typing import NamedTuple

from django_periodic.errors import ScheduleError
from django_periodic.schedules.wording import WEEKDAYS, ordinal, quote

#: Each spelling of a weekday, with cron's number for it.
DAY_NUMBERS = {
    spelling: number % 7
    for number, name in enumerate(map(str.lower, WEEKDAYS), 1)
    for spelling in (name, f"{name}s", name[:3])
} | {"tues": 2, "weds": 3, "thur": 4, "thurs": 4}
DAY_GROUPS = {"weekday": "1-5", "weekdays": "1-5", "weekend": "0,6", "weekends": "0,6"}
PLACES = {"first": 1, "second": 2, "third": 3, "fourth": 4, "fifth": 5}
_DATES = PLACES | {spelling: n for n in range(1, 32) for spelling in (str(n), ordinal(n))}
_NAMED_TIMES = {"midnight": 0, "noon": 12 * 3600, "midday": 12 * 3600}
_LIST = re.compile(r" ?, ?(?:and )?| and | ?& ?")
_RANGE = re.compile(r" ?[-\N{EN DASH}] ?| to | through | thru ")
_TIME = re.compile(r"([0-9]{1,2})(?::([0-5][0-9]))? ?(?:([ap])\.?m\.?)?")


class UnclearError(ScheduleError):
    """Words with more than one reading. The message gives the choices, so no guess is added."""


class Words(NamedTuple):
    """The two day fields of a cron expression, and the times in seconds since midnight."""

    day: str
    weekday: str
    times: tuple[int, ...]


def read_words(text: str) -> Words:
    """Read what follows "every", given in lower case and with single spaces."""
    days, at, times = text.partition(" at ")
    if monthly := re.fullmatch("month on (.+)", days):
        day, weekday = _month_days(monthly[1])
    else:
        day, weekday = "*", "*" if days == "day" else _weekdays(days.removeprefix("week on "))
    if not at:
        raise ScheduleError("it needs a time of day")
    return Words(day, weekday, _times(re.sub(r"\bat ", "", times)))


def _weekdays(text: str) -> str:
    if text in ("week", "month"):
        raise ScheduleError(f"it does not say on which day of the {text}")
    terms = []
    for item in _LIST.split(text):
        ends = [DAY_NUMBERS.get(word) for word in _RANGE.split(item)]
        if item in DAY_GROUPS:
            terms.append(DAY_GROUPS[item])
        elif None in ends or ends[1:] == ends[:1] or len(ends) > 2:
            raise ScheduleError(f"{quote(item)} is not a day of the week or a range of them")
        else:
            terms.append("-".join(map(str, ends)))
    return ",".join(terms)


def _month_days(text: str) -> tuple[str, str]:
    dates, weekdays = [], []
    items = _LIST.split(re.sub(r"\bthe ", "", text))
    for item in items:
        place, _, name = item.partition(" ")
        ends = [_DATES.get(word, 0) for word in _RANGE.split(re.sub(" days?$", "", item))]
        if name in DAY_NUMBERS and (place == "last" or 1 <= _DATES.get(place, 0) <= 5):
            weekdays.append(f"{DAY_NUMBERS[name]}{'L' if place == 'last' else f'#{_DATES[place]}'}")
        elif item in ("first weekday", "1st weekday", "last weekday"):
            dates.append("LW" if place == "last" else "1W")
        elif item in ("last", "last day"):
            dates.append("L")
        elif all(ends) and len(ends) <= 2 and ends == sorted(ends):
            dates.append("-".join(map(str, ends)))
        else:
            raise ScheduleError(f'{quote(item)} is not a day such as "15th" or "last day"')
    # In "the 1st and 3rd friday", the 1st may be a date or a Friday.
    if (weekdays or "weekday" in text) and any(" " not in item for item in items):
        raise UnclearError(
            f"{quote(text)} can be read in two ways; say what each one counts, "
            'as in "the 1st friday and the 3rd friday" or "the 1st day and the 3rd friday"'
        )
    return ",".join(dates) or "*", ",".join(weekdays) or "*"


def _times(text: str) -> tuple[int, ...]:
    items = _LIST.split(text)
    has_half = any((time := _TIME.fullmatch(item)) and time[3] for item in items)
    return tuple(sorted({_time(item, needs_half=has_half) for item in items}))


def _time(text: str, *, needs_half: bool) -> int:
    """Read one time. Beside "9pm", a plain "6:00" may mean the evening too, so it is refused."""
    if text in _NAMED_TIMES:
        return _NAMED_TIMES[text]
    match = _TIME.fullmatch(text)
    if not match or int(match[1]) not in (range(1, 13) if match[3] else range(24)):
        raise ScheduleError(f'{quote(text)} is not a time of day such as "07:30" or "6pm"')
    hour, minute, half = int(match[1]), int(match[2] or 0), match[3]
    if half:
        hour = hour % 12 + 12 * (half == "p")
    elif 1 <= hour <= 12 and (not match[2] or (needs_half and text[0] != "0")):
        raise UnclearError(
            f'{quote(text)} may be before or after noon; write "{text}am" or "{text}pm"'
        )
    elif not match[2]:
        raise UnclearError(f'{quote(text)} needs its minutes; write "{hour:02}:00"')
    return hour * 3600 + minute * 60
