"""Builds the entry form's preview of a job and a schedule that are not saved yet."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

from django.utils.translation import gettext as _

from django_periodic import clock
from django_periodic.admin.display import duration_text, relative, sentence, shorten, time_text
from django_periodic.admin.entry_fields import label_of, value_text, zone_named
from django_periodic.admin.fields import InstantTextField
from django_periodic.core.discovery import distinct_jobs, get_job
from django_periodic.core.policies import DEFAULT_POLICY, POLICY_FIELDS
from django_periodic.core.registry import JobDefinition
from django_periodic.core.validation import EARLIEST_PAUSE_END, clean_policies
from django_periodic.core.wording import sentences
from django_periodic.engine.planning import jitter_ms
from django_periodic.errors import PeriodicError
from django_periodic.models import Entry
from django_periodic.models.calendar import schedule_of
from django_periodic.models.chains import parent_problem
from django_periodic.schedules import Manual, Schedule
from django_periodic.schedules.days_off import left_out_note, move_note

PREVIEWED_FIELDS = (
    *("name", "job", "schedule", "timezone", "enabled", "starts_at", "ends_at"),
    *("calendar", "on_day_off", "jitter"),
)
#: Leaves room to add any jitter.
_LAST_SHOWN = datetime(9899, 1, 1, tzinfo=UTC)
_TIMES_SHOWN = 5
#: The part of a docstring that the inputs for the arguments show.
_PARAMETER_HELP = re.compile(r"^(?:Args:$|:param .*)(?:\n +.*)*\n?", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class SchedulePreview:
    """A schedule's meaning, warnings and next times, or else the error in it."""

    error: str = ""
    words: str = ""
    zone: str = ""
    warnings: list[str] = field(default_factory=list)
    times: list[dict[str, str]] = field(default_factory=list)
    #: The days off, before the last of the times, on which it does not run.
    left_out: str | None = None
    #: The part of the jitter that the times include.
    delay: str = ""
    is_over: bool = False


def preview(typed: Mapping[str, Any], entry: Entry | None = None) -> dict[str, Any]:
    """Return the previews of the job and the schedule, for what is typed over a stored entry."""
    stored = {
        n: value_text(n, getattr(entry, n), entry.timezone) for n in PREVIEWED_FIELDS if entry
    }
    values = stored | {"enabled": entry.enabled if entry else True} | dict(typed)
    text = {
        n: "" if (value := values.get(n)) is None else str(value).strip() for n in PREVIEWED_FIELDS
    }
    return {
        "job": _preview_job(text["job"]) if text["job"] else None,
        "schedule": _preview_schedule(text, entry) if text["schedule"] else None,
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
        "doc": _PARAMETER_HELP.sub("", job.doc).strip(),
        "summary": shorten(job.doc.partition("\n")[0]),
        "policies": ", ".join(policies),
        "proposed_backend": job.proposed_backend,
    }


def job_cards() -> list[dict[str, str]]:
    return [job_card(job) for job in distinct_jobs()]


def _preview_schedule(text: Mapping[str, str], entry: Entry | None) -> SchedulePreview:
    zone = zone_named(text["timezone"])
    try:
        starts_at = InstantTextField(zone=zone).read(text["starts_at"])
        ends_at = InstantTextField(zone=zone, is_end=True).read(text["ends_at"])
        schedule = schedule_of({**text, "starts_at": starts_at})
    except ValueError as error:
        return SchedulePreview(error=sentence(error))
    is_paused = text["enabled"] == "False"
    resumes_at = entry.paused_until if entry and is_paused else None
    notes = [_pause_note(resumes_at, zone)] if is_paused else []
    has_ended = bool(ends_at and ends_at <= clock.now())
    if isinstance(schedule, Manual):
        warnings = [parent_problem(text["schedule"]), _("Its end has passed.") if has_ended else ""]
        return SchedulePreview(
            words=schedule.describe(), warnings=[*notes, *filter(None, warnings)], is_over=has_ended
        )
    delay = _delay(text)
    after = max(clock.now() - delay, resumes_at or EARLIEST_PAUSE_END)
    times = _next_times(schedule, after, ends_at)
    if not times:
        has_run = entry and entry.run_count
        never = _("No time to come matches this, so it will not run.")
        notes = [_("It has run, and has no time to come.") if has_run else never]
    return SchedulePreview(
        words=schedule.describe(),
        zone=schedule.zone.key,
        warnings=[*schedule.warnings(), *notes],
        times=[
            {
                "moment": time_text(instant + delay, schedule.zone),
                "relative": relative(instant + delay),
                "note": sentences(move_note(schedule, instant), schedule.clock_note(instant)),
            }
            for instant in times
        ],
        delay=duration_text(delay) if delay and times else "",
        left_out=left_out_note(schedule, after, times[-1]) if times else None,
        is_over=not times,
    )


def _pause_note(resumes_at: datetime | None, zone: tzinfo) -> str:
    if resumes_at:
        return _("It is paused until %s.") % time_text(resumes_at, zone)
    return _("It is paused, so it does not run until it is resumed.")


def _delay(text: Mapping[str, str]) -> timedelta:
    """Return the entry's fixed part of its jitter. The jitter's own field reports a bad one."""
    with suppress(ValueError, PeriodicError):
        own = clean_policies({"jitter": text["jitter"]})
        jitter = get_job(text["job"]).policy(own).jitter
        return timedelta(milliseconds=jitter_ms(text["name"], jitter))
    return timedelta()


def _next_times(schedule: Schedule, after: datetime, ends_at: datetime | None) -> list[datetime]:
    times = [after]
    with suppress(PeriodicError):
        while len(times) <= _TIMES_SHOWN and (following := schedule.next_after(times[-1])):
            times.append(following)
    last = min(ends_at or _LAST_SHOWN, _LAST_SHOWN)
    return [instant for instant in times[1:] if instant <= last]
