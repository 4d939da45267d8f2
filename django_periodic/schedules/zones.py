"""Time zones by name, and where their clocks change."""

from datetime import timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from django_periodic.errors import ScheduleError
from django_periodic.schedules.timeline import EPOCH, FIRST_SECOND, LAST_SECOND, SECONDS_PER_DAY
from django_periodic.schedules.wording import quote
from django_periodic.schedules.zone_search import find_zones, zone_names

_SECOND = timedelta(seconds=1)
_LONGEST_NAME = 100
_USE_IANA = 'use an IANA name such as "Europe/Berlin" or "UTC"'
_MOST_SUGGESTED = 3


def parse_zone(name: str) -> ZoneInfo:
    """Return the IANA zone with exactly this name."""
    if not isinstance(name, str):
        raise ScheduleError(
            f'a time zone is a name such as "Europe/Berlin", not {type(name).__name__}'
        )
    if len(name) > _LONGEST_NAME:
        raise ScheduleError(f"unknown time zone {quote(name)}; {_USE_IANA}")
    return _load(name)


@lru_cache(maxsize=1024)
def _load(name: str) -> ZoneInfo:
    # ZoneInfo alone would take "europe/berlin" on one file system and refuse it on another.
    if name == "UTC" or name in zone_names():
        return ZoneInfo(name)
    raise ScheduleError(f"unknown time zone {quote(name)}; {_advice(name)}")


@lru_cache(maxsize=256)
def _advice(name: str) -> str:
    # "UTC+2" resembles "Etc/GMT+2", which is two hours behind UTC, not ahead.
    if any(character.isdigit() for character in name) or not (zones := find_zones(name)):
        return _USE_IANA
    listed = " or ".join(f'"{zone}"' for zone in zones[:_MOST_SUGGESTED])
    if len(zones) > _MOST_SUGGESTED:
        return f"several zones go by that name, so give your own, such as {listed}"
    return f"did you mean {listed}?"


def offset_at(zone: ZoneInfo, instant: int) -> int:
    """Return how many seconds the zone's clocks are ahead of UTC."""
    safe = min(max(instant, FIRST_SECOND + SECONDS_PER_DAY), LAST_SECOND - SECONDS_PER_DAY)
    return ((EPOCH + _SECOND * safe).astimezone(zone).utcoffset() or timedelta()) // _SECOND


class ClockChange(NamedTuple):
    """At the instant `at`, the offset goes from `before` to `after`. All are seconds."""

    at: int
    before: int
    after: int


@lru_cache(maxsize=4096)
def change_near(zone: ZoneInfo, day: int) -> ClockChange:
    """Return the change within a day of this day; if there is none, one that changes nothing.

    No zone has changed its clocks twice in three days.
    """
    low, high = (day - 1) * SECONDS_PER_DAY, (day + 2) * SECONDS_PER_DAY
    before, after = offset_at(zone, low), offset_at(zone, high)
    while before != after and high - low > 1:
        middle = (low + high) // 2
        if offset_at(zone, middle) == before:
            low = middle
        else:
            high = middle
    return ClockChange(high, before, after)


def first_instant(zone: ZoneInfo, wall: int) -> int:
    """Return when the zone's clocks first show this wall time, or jump past it."""
    at, before, after = change_near(zone, wall // SECONDS_PER_DAY)
    return wall - before if wall < at + before else max(at, wall - after)


def repeat_note(zone: ZoneInfo, instant: int) -> str | None:
    """Say so if the clocks show this instant's wall time twice."""
    at, before, after = change_near(zone, instant // SECONDS_PER_DAY)
    repeated = before - after
    if not at - repeated <= instant < at + repeated:
        return None
    which = "first" if instant < at else "second"
    return f"The clocks go back and show this time twice; this is the {which} time."
