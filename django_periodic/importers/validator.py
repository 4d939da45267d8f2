"""Validates what a source holds, and works out which settings its jobs still need."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from django.core.management import get_commands

from django_periodic import clock
from django_periodic.core.commands import COMMAND_PREFIX, check_command_arguments
from django_periodic.core.discovery import all_jobs
from django_periodic.core.payloads import storable_text
from django_periodic.core.validation import past_one_off_problem, to_instant, validate_entry
from django_periodic.core.wording import show, suggest
from django_periodic.errors import ScheduleError
from django_periodic.importers.families import membership_problems
from django_periodic.importers.source import Candidate, ImportProblem, ParsedSource
from django_periodic.models.calendar import SCHEDULE_FIELDS, Calendars, schedule_of


class CandidateValidator:
    """Validates candidates, and collects their problems and the names that settings must list."""

    def __init__(self, parsed: ParsedSource, calendars: Calendars) -> None:
        self.calendars = calendars
        self.is_from_celery = parsed.is_from_celery
        self.problems = list(parsed.problems)
        #: The names to add to COMMANDS and to CELERY_TASKS.
        self.unlisted: dict[str, set[str]] = defaultdict(set)
        #: The invalid candidates that have a valid, unique name, by that name.
        self.invalid: dict[str, Candidate] = {}

    def valid_candidates(self, candidates: Iterable[Candidate]) -> Iterator[Candidate]:
        """Yield the valid candidates, with all their fields converted to stored form."""
        places: dict[str, str] = {}
        for candidate in candidates:
            values, errors = self._validate(candidate)
            if name := values["name"]:
                if name in places:
                    errors["name"] = f"{show(name)} is already the name of {places[name]}."
                elif errors:
                    self.invalid[name] = candidate
                places.setdefault(name, candidate.where)
            self.problems += (
                ImportProblem(candidate.where, f"{field}: {message}")
                for field, message in errors.items()
            )
            if not errors:
                candidate.fields = values
                if values["enabled"]:
                    candidate.notes += past_one_off_problem(values, clock.now()).values()
                yield candidate

    def _validate(self, candidate: Candidate) -> tuple[dict[str, Any], dict[str, str]]:
        given = dict(candidate.fields)
        reason, until = given.pop("pause_reason", None) or "", given.pop("paused_until", None)
        values, errors = validate_entry(given)
        errors |= membership_problems(candidate)
        if values["calendar"] and errors.keys().isdisjoint(SCHEDULE_FIELDS):
            try:
                schedule_of(values, self.calendars)
            except ScheduleError as error:
                errors["calendar"] = str(error)
        if not isinstance(reason, str) or storable_text(reason) != reason:
            errors["pause_reason"] = f"{show(reason)} is not text that can be stored."
        try:
            values |= {"pause_reason": reason, "paused_until": to_instant(until) if until else None}
        except ValueError as error:
            errors["paused_until"] = str(error)
        if (job := values["job"]) and job not in all_jobs():
            if job.startswith(COMMAND_PREFIX):
                # Listing a command that the project lacks would fail its system checks.
                if (command := job.removeprefix(COMMAND_PREFIX)) in get_commands():
                    self.unlisted["COMMANDS"].add(command)
                if candidate.allows_unlisted_command:
                    del errors["job"]
                    errors |= _validate_unlisted_command(candidate, values)
            elif self.is_from_celery or values["backend"] == "celery":
                self.unlisted["CELERY_TASKS"].add(job)
                errors["job"] += (
                    ' If it is this project\'s task, check PERIODIC["CELERY_APP"]; if it lives in '
                    'another codebase, list it in PERIODIC["CELERY_TASKS"].'
                )
        return values, errors


def _validate_unlisted_command(candidate: Candidate, values: dict[str, Any]) -> dict[str, str]:
    command = values["job"].removeprefix(COMMAND_PREFIX)
    if command not in get_commands():
        candidate.notes.append(
            f'This project has no command "{command}", so the entry cannot run until its app is '
            f"installed and COMMANDS lists it.{suggest(command, get_commands())}"
        )
        return {}
    candidate.notes.append(
        f'It shows an error, and does not run, until COMMANDS lists "{command}".'
    )
    try:
        check_command_arguments(command, values["args"], values["kwargs"])
    except (TypeError, ValueError) as error:
        return {"args": f"The arguments do not fit {values['job']}: {error}."}
    return {}
