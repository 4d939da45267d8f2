"""The times during which nothing starts: halts, blackouts, and another environment's database."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, NamedTuple

from django_periodic.core.queues import parse_queue
from django_periodic.core.times import default_timezone, local_time
from django_periodic.core.wording import show, suggest
from django_periodic.schedules import Manual, convert_schedule, parse_duration, parse_schedule

_LONGEST_BLACKOUT = timedelta(days=366)


class StoppageKind(StrEnum):
    HALT = "halt"
    BLACKOUT = "blackout"
    ENVIRONMENT = "environment"


class Stoppage(NamedTuple):
    """A stretch of time in which a node starts nothing."""

    kind: StoppageKind
    since: datetime | None = None
    #: The first instant after it, if that is known.
    until: datetime | None = None
    reason: str = ""
    by: str = ""
    #: The queues that it stops. If there are none, it stops everything.
    queues: tuple[str, ...] = ()

    @property
    def effect(self) -> str:
        """Begins a sentence that says what it means."""
        return (
            f"Nothing starts in {', '.join(map(show, self.queues))}"
            if self.queues
            else "Nothing starts"
        )

    def __str__(self) -> str:
        if self.kind == StoppageKind.ENVIRONMENT:
            return self.reason
        what = "Blackout" if self.kind == StoppageKind.BLACKOUT else "Halted"
        if self.queues:
            what += f" ({'queues' if self.queues[1:] else 'queue'} {', '.join(self.queues)})"
        by = f" by {self.by}" if self.by else ""
        since = f" from {local_time(self.since)}" if self.since else ""
        until = f" until {local_time(self.until)}" if self.until else ""
        reason = f": {self.reason.removesuffix('.')}" if self.reason else ""
        return f"{what}{by}{since}{until}{reason}."


class Blackout(NamedTuple):
    """One item of the BLACKOUTS setting. A window opens at each occurrence of the schedule."""

    schedule: str
    duration: timedelta
    timezone: str
    queues: tuple[str, ...] = ()

    def last_window(self, start: datetime, end: datetime) -> Stoppage | None:
        """Return the last window that covers any instant from `start` to `end`."""
        schedule = parse_schedule(self.schedule, self.timezone)
        earliest = start - self.duration + timedelta(microseconds=1)
        # Searching forwards first is cached, and nearly always gives the answer.
        if (first := schedule.next_after(start - self.duration)) is None or first > end:
            return None
        [opens] = schedule.latest(earliest, end, 1)
        reason = f'BLACKOUTS has "{self.schedule}"'
        return Stoppage(
            StoppageKind.BLACKOUT, opens, opens + self.duration, reason, "", self.queues
        )


def applies_to(stoppage: Stoppage | Blackout, queue: str | None) -> bool:
    """Whether it stops this queue, or for None, whether it stops everything."""
    return not stoppage.queues or queue in stoppage.queues


def blackouts_during(
    blackouts: Iterable[Blackout], start: datetime, end: datetime
) -> list[Stoppage]:
    """Return the windows that cover any instant from `start` to `end`, the last to end first."""
    windows = filter(None, (blackout.last_window(start, end) for blackout in blackouts))
    return sorted(windows, key=lambda window: window.until or end, reverse=True)


def stoppage_during(
    halts: Iterable[Stoppage],
    blackouts: Iterable[Blackout],
    start: datetime,
    end: datetime,
    queue: str | None,
) -> Stoppage | None:
    """Return a halt or a blackout that stops the queue at any instant from `start` to `end`."""
    for halt in halts:
        is_then = (halt.since or end) <= end and (halt.until is None or start < halt.until)
        if is_then and applies_to(halt, queue):
            return halt
    own = (blackout for blackout in blackouts if applies_to(blackout, queue))
    return next(iter(blackouts_during(own, start, end)), None)


def parse_blackouts(value: Any) -> tuple[Blackout, ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(v, Mapping) for v in value):
        raise ValueError(
            'it must be a list such as [{"schedule": "0 2 * * sun", "duration": "2h"}]'
        )
    return tuple(map(_parse_blackout, value))


def _parse_blackout(given: Mapping[str, Any]) -> Blackout:
    for key in given.keys() - set(Blackout._fields):
        raise ValueError(f"{show(key)} is not a key of a blackout.{suggest(key, Blackout._fields)}")
    for key in {"schedule", "duration"} - given.keys():
        raise ValueError(f'a blackout needs a "{key}"')
    if not timedelta() < (duration := parse_duration(given["duration"])) <= _LONGEST_BLACKOUT:
        raise ValueError("a blackout's duration must be longer than zero, and at most a year")
    schedule = convert_schedule(given["schedule"])
    zone = given.get("timezone") or schedule.timezone or default_timezone()
    if isinstance(parse_schedule(schedule.text, zone), Manual):
        raise ValueError(f"{show(schedule.text)} names no time at which a blackout could begin")
    if not isinstance(queues := given.get("queues", ()), list | tuple):
        raise ValueError('the queues of a blackout must be a list such as ["heavy"]')
    return Blackout(schedule.text, duration, str(zone), tuple(map(parse_queue, queues)))


def foreign_database(stored: str | None, own: str | None) -> Stoppage | None:
    """Return the stoppage of a node whose ENVIRONMENT is not the database's."""
    if stored is None or stored == own:
        return None
    return Stoppage(
        StoppageKind.ENVIRONMENT,
        reason=f"This database belongs to the environment {show(stored)}, and ENVIRONMENT is "
        f"{show(own) if own else 'not set'} here. If the database is a copy, take it over with "
        '"manage.py periodic adopt".',
    )
