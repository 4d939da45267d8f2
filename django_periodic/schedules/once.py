"""Schedules with a single occurrence: "at 2027-01-31 09:00"."""

from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from django_periodic.errors import ScheduleError
from django_periodic.schedules.base import Schedule
from django_periodic.schedules.timeline import (
    FIRST_MICRO,
    LAST_MICRO,
    MICROS_PER_SECOND,
    from_micros,
    to_micros,
    to_wall,
)
from django_periodic.schedules.wording import MONTHS, clock_time, quote
from django_periodic.schedules.zones import first_instant, offset_at


@dataclass(frozen=True, kw_only=True)
class Once(Schedule):
    """One occurrence, `at`, in UTC."""

    at: datetime
    written: datetime
    in_gap: bool = False

    def describe(self) -> str:
        moment = self.written
        offset = "" if moment.tzinfo is None else f" {moment.tzname()}"
        day = f"{moment.day} {MONTHS[moment.month - 1]} {moment.year}"
        return f"Once, on {day} at {clock_time(to_wall(moment))}{offset}"

    def warnings(self) -> list[str]:
        if to_micros(self.at) < self.not_before:
            return ["This time is before the entry's start, so it never runs."]
        return []

    def _moved_by_gap(self, micros: int) -> bool:
        return self.in_gap and micros == to_micros(self.at)

    def _first_from(self, first: int) -> int | None:
        at = to_micros(self.at)
        return at if at >= first else None

    def _latest(self, first: int, last: int, count: int) -> list[int]:
        at = to_micros(self.at)
        return [at] if first <= at <= last else []


def parse_once(text: str, zone: ZoneInfo) -> Once:
    """Read what follows "at"."""
    try:
        written = datetime.fromisoformat(" ".join(text.upper().split()))
    except ValueError as error:
        cause = f" ({error})" if "range" in str(error) or "must be" in str(error) else ""
        raise ScheduleError(
            f'{quote(text)} is not a date and time{cause}; write it like "at 2027-01-31 09:00"'
        ) from None
    in_gap = False
    if written.tzinfo is None:
        wall = to_wall(written)
        instant = first_instant(zone, wall)
        in_gap = instant + offset_at(zone, instant) != wall
        micros = instant * MICROS_PER_SECOND + (0 if in_gap else written.microsecond)
    else:
        micros = to_micros(written)
    if not FIRST_MICRO <= micros <= LAST_MICRO:
        raise ScheduleError(f"{quote(text)} lies outside the years 1 to 9999 in UTC")
    return Once(zone=zone, at=from_micros(micros), written=written, in_gap=in_gap)
