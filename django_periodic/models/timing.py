"""What decides whether an entry is due at a time, as the log of changes keeps it."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from django_periodic.core.times import default_timezone
from django_periodic.core.validation import UNREADABLE_INSTANT, to_instant
from django_periodic.models.calendar import Calendars, schedule_of
from django_periodic.models.periods import json_object
from django_periodic.models.states import State
from django_periodic.schedules import Schedule

#: The columns of `Entry` that `Timing.of_row` reads.
TIMING_COLUMNS = (
    *("schedule", "timezone", "starts_at", "ends_at", "calendar", "on_day_off"),
    *("enabled", "retired", "error", "pause_reason", "paused_by", "paused_until"),
)
_LONGEST_REASON = 1000


class Timing(NamedTuple):
    """An entry's schedule and its state. With no schedule, it stands for one that is not known."""

    schedule: str = ""
    timezone: str = ""
    starts_at: str = ""
    ends_at: str = ""
    #: Retired, broken or paused, with the reason and who paused it. Otherwise it is empty.
    state: str = ""
    reason: str = ""
    by: str = ""
    #: The calendar's name. Its days are not logged.
    calendar: str = ""
    on_day_off: str = ""
    #: The end that a pause was given.
    paused_until: str = ""
    #: Whether the entry was created with this timing.
    is_first: bool = False

    @classmethod
    def of_row(cls, row: Mapping[str, Any]) -> "Timing":
        state = reason = by = ""
        if row["retired"]:
            state = State.RETIRED.value
        elif not row["enabled"]:
            state, reason, by = State.PAUSED.value, row["pause_reason"], row["paused_by"]
        elif row["error"]:
            state, reason = State.BROKEN.value, row["error"]
        start, end = (str(row[name] or "") for name in ("starts_at", "ends_at"))
        zone = row["timezone"] or default_timezone()
        timing = cls(row["schedule"] or " ", zone, start, end, state, reason[:_LONGEST_REASON], by)
        return timing._replace(
            calendar=row["calendar"] or "",
            on_day_off=row["on_day_off"] or "",
            paused_until=str(row["paused_until"] or "") if state == State.PAUSED else "",
        )

    @classmethod
    def from_json(cls, text: Any) -> "Timing":
        given, defaults = json_object(text), cls._field_defaults
        return cls(**{n: v for n, v in given.items() if type(v) is type(defaults.get(n, cls))})

    def to_json(self) -> str:
        return json.dumps({name: value for name, value in self._asdict().items() if value})

    def differs_from(self, other: "Timing") -> bool:
        return self[:-1] != other[:-1]

    @property
    def is_readable(self) -> bool:
        return self.parsed() is not None

    @property
    def zone(self) -> str:
        """The zone that the schedule is read in, or TIME_ZONE if it cannot be read."""
        parsed = self._replace(calendar="").parsed()
        return parsed[0].zone.key if parsed else default_timezone()

    def last_occurrence(self, start: datetime, end: datetime) -> datetime | None:
        """Return the last occurrence from `start` to `end`. A broken schedule has none."""
        if (parsed := self.parsed()) is None:
            return None
        schedule, ends_at = parsed
        return next(iter(schedule.latest(start, min(end, ends_at or end), 1)), None)

    def parsed(self, calendars: Calendars | None = None) -> tuple[Schedule, datetime | None] | None:
        """Return the schedule, under its calendar as that is now, and its end."""
        try:
            start, end = (to_instant(at) if at else None for at in (self.starts_at, self.ends_at))
            if UNREADABLE_INSTANT not in (start, end):
                return schedule_of(self._asdict() | {"starts_at": start}, calendars), end
        except ValueError:
            pass
        return None
