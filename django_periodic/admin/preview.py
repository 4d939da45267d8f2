"""Builds the entry form's preview of a job and a schedule that are not saved yet."""

import functools
import zoneinfo
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.utils.translation import gettext as _

from django_periodic import clock
from django_periodic.admin.display import relative, sentence, shorten, time_text
from django_periodic.admin.entry_fields import label_of, value_text
from django_periodic.admin.fields import InstantTextField
from django_periodic.core.discovery import distinct_jobs, get_job
from django_periodic.core.policies import DEFAULT_POLICY, POLICY_FIELDS
from django_periodic.core.registry import JobDefinition
from django_periodic.core.times import default_timezone
from django_periodic.errors import PeriodicError
from django_periodic.schedules import Schedule, parse_schedule

PREVIEWED_FIELDS = ("job", "schedule", "timezone", "starts_at", "ends_at")
_TIMES_SHOWN = 5


@dataclass(frozen=True, kw_only=True)
class SchedulePreview:
    """A schedule's meaning, warnings and next times, or else the error in it."""

    error: str = ""
    words: str = ""
    zone: str = ""
    warnings: list[str] = field(default_factory=list)
    times: list[dict[str, str]] = field(default_factory=list)


def preview(typed: Mapping[str, Any]) -> dict[str, Any]:
    """Return the previews of the job and the schedule, given the text in the form's inputs."""
    text = {name: str(typed.get(name) or "").strip() for name in PREVIEWED_FIELDS}
    return {
        "job": _preview_job(text["job"]) if text["job"] else None,
        "schedule": _preview_schedule(text) if text["schedule"] else None,
    }


def _preview_job(name: str) -> dict[str, str]:
    try:
        return job_card(get_job(name))
    except PeriodicError as error:
        return {"error": str(error)}


def job_card(job: JobDefinition) -> dict[str, str]:
    policies = [
        f"{label_of(name).lower()} {value_text(name, value)}"
        for name in POLICY_FIELDS
        if (value := getattr(job.default_policy, name)) != getattr(DEFAULT_POLICY, name)
    ]
    return {
        "name": job.name,
        "parameters": str(job.signature or ""),
        "doc": job.doc,
        "summary": shorten(job.doc.partition("\n")[0]),
        "policies": ", ".join(policies),
        "proposed_backend": job.proposed_backend,
    }


def job_cards() -> list[dict[str, str]]:
    return [job_card(job) for job in distinct_jobs()]


@functools.cache
def zone_names() -> list[str]:
    zones = zoneinfo.available_timezones()
    return ["UTC", *sorted(name for name in zones if "/" in name and not name.startswith("Etc/"))]


def _preview_schedule(text: Mapping[str, str]) -> SchedulePreview:
    try:
        starts_at, ends_at = (
            InstantTextField().read(text[name]) for name in ("starts_at", "ends_at")
        )
        zone = text["timezone"] or default_timezone()
        schedule = parse_schedule(text["schedule"], zone, starts_at)
    except ValueError as error:
        return SchedulePreview(error=sentence(error))
    times = _next_times(schedule, ends_at)
    never = [] if times else [_("No time to come matches this, so it will not run.")]
    return SchedulePreview(
        words=schedule.describe(),
        zone=schedule.zone.key,
        warnings=[*schedule.warnings(), *never],
        times=[
            {
                "moment": time_text(instant, schedule.zone),
                "relative": relative(instant),
                "note": schedule.clock_note(instant) or "",
            }
            for instant in times
        ],
    )


def _next_times(schedule: Schedule, ends_at: datetime | None) -> list[datetime]:
    times = [clock.now()]
    with suppress(PeriodicError):
        while len(times) <= _TIMES_SHOWN and (following := schedule.next_after(times[-1])):
            times.append(following)
    return [instant for instant in times[1:] if ends_at is None or instant <= ends_at]
