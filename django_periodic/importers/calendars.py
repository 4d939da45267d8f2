"""The calendars of an export: their JSON, and what an import does with each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from django_periodic.core.wording import show, suggest
from django_periodic.importers.source import Candidate, ImportAction, ImportProblem, ParsedSource
from django_periodic.models.calendar import (
    CALENDAR_FIELDS,
    Calendar,
    calendar_from,
    calendar_problems,
    find_calendars,
)
from django_periodic.models.routing import primary
from django_periodic.schedules.working_days import WorkingDays

_LISTS = ("days_off", "working_days")


@dataclass
class CalendarStep:
    """What an import does with one calendar."""

    action: ImportAction
    candidate: Candidate
    #: The names of the fields that differ from the stored calendar's.
    changes: list[str] = field(default_factory=list)


@dataclass
class CalendarPlan:
    steps: list[CalendarStep] = field(default_factory=list)
    problems: list[ImportProblem] = field(default_factory=list)
    #: The calendars that the source's entries name, as they will be after the import.
    calendars: dict[str, WorkingDays | str] = field(default_factory=dict)


def calendar_to_json(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a calendar's fields, with each line of its dates as an item of a list."""
    return {
        name: values[name].splitlines() if name in _LISTS else values[name]
        for name in CALENDAR_FIELDS
    }


def plan_calendars(parsed: ParsedSource, overwrite: bool) -> CalendarPlan:
    """Validate the source's calendars and compare them with the stored ones."""
    named = (candidate.fields.get("calendar") for candidate in parsed.candidates)
    plan = CalendarPlan(calendars=find_calendars(name for name in named if isinstance(name, str)))
    rows = Calendar.objects.using(primary()).values(*CALENDAR_FIELDS) if parsed.calendars else []
    stored: dict[str, Mapping[str, Any]] = {row["name"]: row for row in rows}
    places: dict[str, str] = {}
    for candidate in parsed.calendars:
        values, errors = _validate(candidate.fields)
        name = values["name"] if isinstance(values["name"], str) else ""
        candidate.fields, row = values, stored.get(name)
        is_text = all(isinstance(value, str) for value in values.values())
        changes = _changes(row, values) if row and is_text else []
        if name and name in places:
            errors["name"] = f"{show(name)} is already the name of {places[name]}."
        elif row and is_text and not changes and errors.keys() <= values.keys():
            errors = {}  # it needs no write, so it need not stop the import even if it is spoiled
            plan.steps.append(CalendarStep(ImportAction.UNCHANGED, candidate))
        elif errors:
            if not row:  # its entries must not fall back on a code of the same name
                plan.calendars[name] = f"the calendar {show(name)} cannot be imported"
        elif row and not overwrite:
            cause = (
                f"A calendar named {show(name)} exists and differs in {', '.join(changes)}; "
                "pass --overwrite to replace it."
            )
            plan.problems.append(ImportProblem(candidate.where, cause))
        else:
            action = ImportAction.OVERWRITE if row else ImportAction.CREATE
            plan.steps.append(CalendarStep(action, candidate, changes))
            plan.calendars[name] = calendar_from(values)
        places.setdefault(name, candidate.where)
        plan.problems += (ImportProblem(candidate.where, f"{n}: {e}") for n, e in errors.items())
    return plan


def write_calendars(steps: list[CalendarStep]) -> None:
    calendars = Calendar.objects.using(primary())
    for step in steps:
        values = step.candidate.fields
        if step.action == ImportAction.CREATE:
            calendars.create(**values)
        elif step.action == ImportAction.OVERWRITE:
            calendars.filter(name=values["name"]).update(**values)


def _validate(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    values = {name: "" if given.get(name) is None else given[name] for name in CALENDAR_FIELDS}
    for name in _LISTS:
        if isinstance(lines := values[name], list) and all(isinstance(x, str) for x in lines):
            values[name] = "".join(f"{line}\n" for line in lines)
    unknown = {
        name: f"There is no such field.{suggest(name, CALENDAR_FIELDS)}"
        for name in given
        if name not in CALENDAR_FIELDS
    }
    return values, calendar_problems(values) | unknown


def _changes(row: Mapping[str, Any], values: Mapping[str, Any]) -> list[str]:
    old, new = calendar_to_json(row), calendar_to_json(values)
    return [name for name in CALENDAR_FIELDS if old[name] != new[name]]
