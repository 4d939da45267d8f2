"""Converts django-celery-beat's periodic tasks to entries that fire at the same times."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from django.conf import settings

from django_periodic.core.celery_entries import celery_timezone
from django_periodic.core.policies import Overlap
from django_periodic.core.times import default_timezone
from django_periodic.core.wording import show
from django_periodic.engine.planning import JUST_BEFORE
from django_periodic.errors import ScheduleError
from django_periodic.importers import celery_schedule
from django_periodic.importers.beat_rows import Row, TaskRow
from django_periodic.importers.files import parse_json
from django_periodic.importers.source import (
    Candidate,
    ImportProblem,
    ParsedSource,
    SourceError,
    shorten_name,
)
from django_periodic.schedules import celery_crontab_text, format_duration, parse_schedule
from django_periodic.schedules.celery_fields import FIELDS

_PERIODS = ("days", "hours", "minutes", "seconds", "microseconds")
#: Like loaddata, this takes 3.0 and "3" for 3.
_WHOLE_NUMBER = re.compile(r"([0-9]{1,18})(\.0)?")


def read_celery_beat(rows: Iterable[TaskRow]) -> ParsedSource:
    celery_schedule.load_tasks()
    parsed = ParsedSource(is_from_celery=True)
    app_zone, deadline = celery_timezone(), celery_schedule.starting_deadline()
    for row in rows:
        is_cleanup = row.columns.get("task") == celery_schedule.CLEANUP_TASK
        if is_cleanup and not celery_schedule.results_need_cleanup():
            parsed.notes.append(
                f"Left out {row.where}: no result backend here needs {row.columns['task']}."
            )
            continue
        try:
            converter = _TaskConverter(row, app_zone)
            candidate = converter.convert()
        except (SourceError, ScheduleError) as error:
            parsed.problems.append(ImportProblem(row.where, str(error)))
        except OverflowError:
            parsed.problems.append(
                ImportProblem(row.where, "Its period or a time is out of range.")
            )
        else:
            if converter.kind == "crontab":
                celery_schedule.keep_starting_deadline(candidate, deadline)
            parsed.candidates.append(candidate)
    return parsed


class _TaskConverter:
    """Converts one task to a candidate. Old dumps lack some columns, so each has a default."""

    def __init__(self, row: TaskRow, app_zone: str) -> None:
        self.where, self.columns, self.app_zone = row.where, row.columns, app_zone
        self.kind, self.rule = row.schedule()
        self.notes: list[str] = []
        self.start = self.instant(self.columns, "start_time")
        self.last_run = self.instant(self.columns, "last_run_at")
        self.changed = self.instant(self.columns, "date_changed")
        self.count = self.number(self.columns, "total_run_count") or 0

    def convert(self) -> Candidate:
        columns = self.columns
        fields = {
            "name": shorten_name(columns.get("name")),
            "job": columns.get("task"),
            "args": self.json("args") or [],
            "kwargs": self.json("kwargs") or {},
            "enabled": columns.get("enabled", True),
            "description": columns.get("description"),
            "overlap": Overlap.ALLOW.value,
            "expires": self.number(columns, "expire_seconds") or None,
            "options": self.options(),
            "timezone": self.app_zone,
            "starts_at": self.start,
        }
        fields |= getattr(self, self.kind)()
        if (one_off := columns.get("one_off") or False) not in (True, False):
            raise SourceError(f"one_off: {show(one_off)} is neither true nor false.")
        if one_off or self.kind == "clocked":
            fields |= self.only_once(fields)
        if end := self.instant(columns, "expires"):
            fields |= self.ending(fields, end)
        state = {"run_count": self.count, "last_run_at": self.last_run}
        notes = list(dict.fromkeys(self.notes))
        return Candidate(where=self.where, fields=fields, state=state, notes=notes)

    def options(self) -> dict[str, Any]:
        options = {name: self.columns.get(name) for name in ("queue", "exchange", "routing_key")}
        options |= {
            "priority": self.number(self.columns, "priority"),
            "headers": self.json("headers"),
        }
        return {name: value for name, value in options.items() if value not in (None, "", {})}

    def interval(self) -> dict[str, Any]:
        if (unit := self.rule.get("period")) not in _PERIODS:
            raise SourceError(f"period: {show(unit)} is not one of {', '.join(_PERIODS)}.")
        period = timedelta(**{str(unit): self.number(self.rule, "every") or 0})
        counted_from = self.last_run or (None if self.start else self.changed)
        earliest = [time for time in (self.start, counted_from and counted_from + period) if time]
        # The grid passes through the start, so starting when it was next due keeps the phase.
        first = max(earliest, default=None)
        return {"schedule": f"every {format_duration(period)}", "starts_at": first}

    def crontab(self) -> dict[str, Any]:
        text = celery_crontab_text(*(self.rule.get(name, "*") for name in FIELDS))
        has_own_zone = getattr(settings, "DJANGO_CELERY_BEAT_TZ_AWARE", True)
        zone = self.rule.get("timezone") if has_own_zone else None
        return {"schedule": text, "timezone": zone or self.app_zone}

    def solar(self) -> dict[str, Any]:
        parts = (self.rule.get(name) for name in ("event", "latitude", "longitude"))
        event, *place = map(str, parts)
        try:
            # Databases return a decimal with different numbers of zeros.
            degrees = [f"{float(number):.6f}".rstrip("0").rstrip(".") for number in place]
        except ValueError:
            raise SourceError(f"{show(place)} is not a latitude and a longitude.") from None
        return {"schedule": " ".join((event, *degrees))}

    def clocked(self) -> dict[str, Any]:
        if not (time := self.instant(self.rule, "clocked_time")):
            raise SourceError("Its clocked schedule has no time.")
        return {"schedule": _at(max(time, self.start or time)), "starts_at": None}

    def only_once(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Return the fields that make a one-off task run once, or not at all if it has run."""
        once: dict[str, Any] = {"enabled": False} if self.count else {}  # it has been sent
        if self.kind == "clocked":
            return once
        counted_from = self.last_run or (self.start - JUST_BEFORE if self.start else self.changed)
        if counted_from is None:
            raise SourceError("It is a one-off, but has no time from which to count its one run.")
        schedule = parse_schedule(fields["schedule"], fields["timezone"], fields["starts_at"])
        if (time := schedule.next_after(counted_from)) is None:
            raise SourceError("It is a one-off whose schedule never fires.")
        self.notes.append(f'A one-off on "{fields["schedule"]}" is kept as its one time.')
        return once | {"schedule": _at(time), "starts_at": None}

    def ending(self, fields: dict[str, Any], end: datetime) -> dict[str, Any]:
        """Return the fields that end the entry when the task expires."""
        schedule = parse_schedule(fields["schedule"], fields["timezone"], fields["starts_at"])
        if schedule.next_after(end - JUST_BEFORE) == end:
            end -= JUST_BEFORE  # `expires` leaves that instant out, and `ends_at` would not
        if fields["starts_at"] and fields["starts_at"] > end:
            self.notes.append("It expires before it is next due, so it comes over disabled.")
            return {"ends_at": end, "starts_at": None, "enabled": False}
        return {"ends_at": end}

    def json(self, name: str) -> Any:
        value = self.columns.get(name)
        try:
            return parse_json(value.strip() or "null") if isinstance(value, str) else value
        except SourceError as error:
            raise SourceError(f"{name}: In {show(value)}, {error}") from None

    def number(self, row: Row, name: str) -> int | None:
        if (value := row.get(name)) is None:
            return None
        if not (match := _WHOLE_NUMBER.fullmatch(str(value))):
            raise SourceError(f"{name}: {show(value)} is not a whole number, 0 or more.")
        return int(match[1])

    def instant(self, row: Row, name: str) -> datetime | None:
        if (value := row.get(name)) in (None, ""):
            return None
        try:
            time = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
        except ValueError:
            raise SourceError(f"{name}: {show(value)} is not an ISO 8601 time.") from None
        if time.tzinfo is None and default_timezone() != "UTC":
            self.notes.append("Its times have no zone, and are read as UTC, as Celery reads them.")
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)


def _at(time: datetime) -> str:
    return f"at {time.isoformat(sep=' ')}"
