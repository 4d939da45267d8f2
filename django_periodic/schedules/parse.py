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
from django_periodic.schedules.triggered import After, Manual, parse_after
from django_periodic.schedules.wording import nearest, quote
from django_periodic.schedules.words import parse_every
from django_periodic.schedules.words_advice import calendar_advice, nearest_words
from django_periodic.schedules.zones import parse_zone

MAX_LENGTH = 1000

_EXAMPLES = (
    '"every weekday at 07:30", "30 2 * * *", "every 5m", "at 2027-01-31 09:00", "RRULE:..." '
    'or "sunset 52.52 13.40"'
)
_KEYWORDS = ("every", "after", "manual", "@hourly", "@daily", "@weekly", "@monthly")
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


def parent_in(text: object) -> str | None:
    """Return the entry that a schedule such as "after extract" names, or None for any other."""
    if not isinstance(text, str) or "after" not in text.lower():
        return None
    try:
        schedule = parse_schedule(text, "UTC")
    except ScheduleError:
        return None
    return schedule.parent if isinstance(schedule, After) else None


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
        return parse_every(rest, zone)
    if word == "at":
        return _parse_at(rest, zone)
    if word == "after":
        return parse_after(rest, zone)
    if word == "manual" and not rest:
        return Manual(zone=zone)
    if word in EVENTS:
        return parse_solar(word, rest, zone)
    if word[0].isalpha() and (guess := nearest_words(text)):
        advice = f'did you mean "{guess}"?{calendar_advice(text)}'
        raise ScheduleError(f"{quote(text)} is not a schedule; {advice}")
    if (word[0].isalpha() and len(text.split()) != 5) or (not rest and word[0] not in "@*"):
        raise ScheduleError(f"{quote(text)} is not a schedule; {_advice(word, rest, zone)}")
    return Cron(zone=zone, rule=parse_cron_rule(text))


def _parse_at(text: str, zone: ZoneInfo) -> Schedule:
    try:
        return parse_once(text, zone)
    except ScheduleError as error:
        if guess := nearest_words(f"at {text}") or nearest_words(f"day at {text}"):
            raise ScheduleError(f'{error}, or did you mean "{guess}"?') from None
        raise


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
    if word in ("never", "none", "off", "manually"):
        return 'did you mean "manual"?'
    if advice := calendar_advice(f"{word} {rest}"):
        return f"write one such as {_EXAMPLES}.{advice}"
    if guess := nearest(word, (*_KEYWORDS, *EVENTS)):
        return f"did you mean {quote(f'{guess} {rest}'.strip())}?"
    return f"write one such as {_EXAMPLES}"
