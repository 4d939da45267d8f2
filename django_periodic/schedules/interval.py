"""Schedules that count elapsed time: "every 90m"."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Self
from zoneinfo import ZoneInfo

from django_periodic.errors import ScheduleError
from django_periodic.schedules.base import Schedule
from django_periodic.schedules.durations import parse_duration, spell_duration
from django_periodic.schedules.timeline import FIRST_MICRO, MICROSECOND
from django_periodic.schedules.wording import quote
from django_periodic.schedules.zones import offset_at

_SHORTEST = timedelta(milliseconds=100)
_DAY = timedelta(days=1)
_BARE_UNITS = frozenset({"second", "minute", "hour", "day", "week", "month", "year"})
_WINTER_AND_SUMMER = (1_799_971_200, 1_815_609_600)  # 15 January and 15 July 2027


@dataclass(frozen=True, kw_only=True)
class Interval(Schedule):
    """A fixed grid through `origin`, which is the entry's start or else the Unix epoch."""

    every: timedelta
    origin: int = 0

    def describe(self) -> str:
        length = "24 hours" if self.every == _DAY else spell_duration(self.every)
        if length in ("1 second", "1 minute", "1 hour"):
            length = length.removeprefix("1 ")
        elapsed = " of elapsed time" if self.every > timedelta(hours=1) else ""
        return f"Every {length}{elapsed}"

    def warnings(self) -> list[str]:
        offsets = {offset_at(self.zone, instant) for instant in _WINTER_AND_SUMMER}
        if self.every % _DAY or len(offsets) == 1:
            return []
        return [
            "An interval counts elapsed time, so its local time shifts "
            'when the clocks change; for a fixed time of day use cron, such as "0 6 * * *".'
        ]

    def _starting(self, micros: int) -> Self:
        first = max(micros, FIRST_MICRO)
        return type(self)(zone=self.zone, not_before=first, every=self.every, origin=micros)

    def _first_from(self, first: int) -> int:
        return first + (self.origin - first) % (self.every // MICROSECOND)

    def _latest(self, first: int, last: int, count: int) -> range:
        return range(self._first_from(first), last + 1, self.every // MICROSECOND)[-count:]


def parse_interval(text: str, zone: ZoneInfo) -> Interval:
    """Read what follows "every"."""
    every = parse_duration(f"1 {text}" if text.lower() in _BARE_UNITS else text)
    if every < _SHORTEST:
        raise ScheduleError(f'the interval {quote(text)} is too short; the least is "every 100ms"')
    return Interval(zone=zone, every=every)
