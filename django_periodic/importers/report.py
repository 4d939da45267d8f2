"""Reports what an import did or would do, as text and as JSON."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import MAXYEAR, datetime
from typing import Any

from django_periodic import clock
from django_periodic.core.conf import get_settings
from django_periodic.errors import ScheduleError
from django_periodic.importers.calendars import calendar_to_json
from django_periodic.importers.exports import entry_to_json, without_blanks
from django_periodic.importers.plan import (
    PAUSE_REASON,
    ImportPlan,
    ImportStep,
    describe_changes,
)
from django_periodic.importers.source import ImportAction
from django_periodic.models.calendar import schedule_of
from django_periodic.schedules import Manual, Schedule

_TIMES_SHOWN = 3
_SHOWN_APART = ("name", "job", "schedule", "timezone", "enabled")


def _schedule(values: Mapping[str, Any], plan: ImportPlan) -> Schedule | None:
    """Return the parsed schedule, or None if it is invalid, as an unchanged entry's may be."""
    try:
        return schedule_of(values, plan.calendars.calendars)
    except ScheduleError:
        return None


def _next_times(values: Mapping[str, Any], plan: ImportPlan) -> list[datetime]:
    if (schedule := _schedule(values, plan)) is None:
        return []
    times = [clock.now()]
    while len(times) <= _TIMES_SHOWN and (time := schedule.next_after(times[-1])):
        if values["ends_at"] and time > values["ends_at"]:
            break
        times.append(time)
    # The last day of 9999 may have no local time.
    return [time.astimezone(schedule.zone) if time.year < MAXYEAR else time for time in times[1:]]


def _quote(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def needed_settings(plan: ImportPlan) -> dict[str, list[str]]:
    """Return the full new value of each setting that lacks a name that the entries need."""
    return {
        key: sorted({*getattr(get_settings(), key.lower()), *names})
        for key, names in plan.unlisted.items()
    }


def report_json(plan: ImportPlan) -> dict[str, Any]:
    return {
        "entries": [
            {
                "action": step.action,
                "source": step.candidate.where,
                **entry_to_json(step.candidate.fields),
                "next_runs": _next_times(step.candidate.fields, plan),
                "changes": {
                    name: {"from": old, "to": new} for name, (old, new) in step.changes.items()
                },
                "notes": step.candidate.notes,
            }
            for step in plan.steps
        ],
        "calendars": [
            {
                "action": step.action,
                "source": step.candidate.where,
                **calendar_to_json(step.candidate.fields),
                "changes": step.changes,
            }
            for step in plan.calendars.steps
        ],
        "problems": [{"source": each.where, "cause": each.cause} for each in plan.problems],
        "notes": plan.notes,
        "settings": needed_settings(plan),
    }


def calendar_lines(plan: ImportPlan) -> Iterator[str]:
    """Yield a line for each calendar, with the fields that are overwritten."""
    for step in plan.calendars.steps:
        changes = f" ({', '.join(step.changes)})" if step.changes else ""
        yield f"{step.action}: calendar {step.candidate.fields['name']}{changes}"


def preview_lines(step: ImportStep, plan: ImportPlan) -> Iterator[str]:
    """Yield the lines that describe an entry in full, with its next times."""
    values = step.candidate.fields
    yield f"{step.action}: {values['name']} ({step.candidate.where})"
    yield f"    job: {values['job']}"
    yield f"    schedule: {values['schedule']} in {values['timezone']}"
    if (schedule := _schedule(values, plan)) is not None:
        yield f"    meaning: {schedule.describe()}"
    for name, value in without_blanks(entry_to_json(values)).items():
        if name not in _SHOWN_APART:
            yield f"    {name}: {_quote(value)}"
    times = ", ".join(f"{time:%Y-%m-%d %H:%M:%S %Z}" for time in _next_times(values, plan))
    if not isinstance(schedule, Manual):  # it has no times, but "never" would mislead
        yield f"    next{'' if values['enabled'] else ', once resumed'}: {times or 'never'}"
    yield from (f"    change: {change}" for change in describe_changes(step, _quote))
    yield from (f"    note: {note}" for note in step.candidate.notes)


def written_lines(step: ImportStep) -> Iterator[str]:
    """Yield the overwritten fields and the notes of an entry that was written."""
    name = step.candidate.fields["name"]
    if step.action == ImportAction.OVERWRITE:
        yield f"{name}: overwrote {'; '.join(describe_changes(step, _quote))}"
    if step.action in (ImportAction.CREATE, ImportAction.OVERWRITE):
        yield from (f"{name}: {note}" for note in step.candidate.notes)


def advice_lines(plan: ImportPlan) -> Iterator[str]:
    yield from plan.notes
    if settings := needed_settings(plan):
        yield "The entries need this in your settings:\n\nPERIODIC = {"
        yield from (f'    "{key}": {_quote(names)},' for key, names in settings.items())
        yield "}\n"


def summary(plan: ImportPlan) -> str:
    counts = Counter(step.action for step in plan.steps)
    counts.update(step.action for step in plan.calendars.steps)
    return (
        f"{counts[ImportAction.CREATE]:,} new, {counts[ImportAction.OVERWRITE]:,} overwritten, "
        f"{counts[ImportAction.UNCHANGED]:,} unchanged, "
        f"{len({problem.where for problem in plan.problems}):,} left out"
    )


def resume_advice(plan: ImportPlan) -> Iterator[str]:
    if any(step.candidate.fields["pause_reason"] == PAUSE_REASON for step in plan.steps):
        yield f"To start what this paused: manage.py periodic resume --reason {PAUSE_REASON}"
