"""From a line of text to the kind of schedule that it names."""

import re
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from django_periodic.errors import ScheduleError
from django_periodic.schedules.base import Schedule
from django_periodic.schedules.cron import Cron
from django_periodic.schedules.cron_syntax import parse_cron_rule
from django_periodic.schedules.interval import parse_interval
from django_periodic.schedules.once import parse_once
from django_periodic.schedules.recurrence import parse_recurrence
from django_periodic.schedules.solar import EVENTS, parse_solar
from django_periodic.schedules.timeline import to_micros
from django_periodic.schedules.wording import nearest, quote
from django_periodic.schedules.zones import parse_zone

MAX_LENGTH = 1000

_EXAMPLES = '"30 2 * * *", "every 5m", "at 2027-01-31 09:00", "RRULE:..." or "sunset 52.52 13.40"'
_ZONE_PREFIX = re.compile(r"(?:CRON_)?TZ=(\S*)\s*", re.IGNORECASE)
_RECURRENCE = re.compile(r"RRULE|DTSTART|FREQ=", re.IGNORECASE)


def parse_schedule(text: str, timezone: str, starts_at: datetime | None = None) -> Schedule:
    """Read a schedule in a zone, with no occurrence before `starts_at`, or raise ScheduleError."""
    if not isinstance(text, str):
        raise ScheduleError(f"a schedule is text such as {_EXAMPLES}, not {type(text).__name__}")
    if len(text) > MAX_LENGTH:
        raise ScheduleError(
            f"the schedule has {len(text):,} characters; the limit is {MAX_LENGTH:,}"
        )
    if not isinstance(timezone, str):
        parse_zone(timezone)  # says what is wrong, before the cache tries to hash it
    if starts_at is None:
        return _parse(text, timezone, None)
    # Datetimes make poor keys: the two passes of a repeated hour compare equal.
    start = to_micros(starts_at)
    if _RECURRENCE.search(text):
        return _parse(text, timezone, start)
    # Not cached by start, so that many rows with their own starts share one parse.
    return _parse(text, timezone, None)._starting(start)


@lru_cache(maxsize=8192)
def _parse(text: str, timezone: str, rule_start: int | None) -> Schedule:
    text, zone = _split_zone(_clean(text), parse_zone(timezone))
    if not text:
        raise ScheduleError(f"the schedule is empty; write one such as {_EXAMPLES}")
    if _RECURRENCE.match(text):
        return parse_recurrence(text, zone, rule_start)
    word, *others = text.split(maxsplit=1)
    word, rest = word.lower(), "".join(others)
    if word in ("every", "@every"):
        return parse_interval(rest, zone)
    if word == "at":
        return parse_once(rest, zone)
    if word in EVENTS:
        return parse_solar(word, rest, zone)
    if (word[0].isalpha() and len(text.split()) != 5) or (not rest and word[0] not in "@*"):
        raise ScheduleError(f"{quote(text)} is not a schedule; {_advice(word, rest, zone)}")
    return Cron(zone=zone, rule=parse_cron_rule(text))


def _clean(text: str) -> str:
    for character in text:
        if not character.isprintable() and not character.isspace():
            raise ScheduleError(
                f"the schedule holds the unprintable character {quote(character)}; remove it"
            )
    return text.strip()


def _split_zone(text: str, zone: ZoneInfo) -> tuple[str, ZoneInfo]:
    if prefix := _ZONE_PREFIX.match(text):
        return text[prefix.end() :], parse_zone(prefix[1].strip("\"'"))
    return text, zone


def _advice(word: str, rest: str, zone: ZoneInfo) -> str:
    for keyword, parse in (("every", parse_interval), ("at", parse_once)):
        try:
            parse(word, zone)
        except ScheduleError:
            continue
        return f"did you mean {quote(f'{keyword} {word} {rest}'.strip())}?"
    if guess := nearest(word, ("every", "@hourly", "@daily", "@weekly", "@monthly", *EVENTS)):
        return f"did you mean {quote(f'{guess} {rest}'.strip())}?"
    return f"write one such as {_EXAMPLES}"
