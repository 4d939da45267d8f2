"""Validates what a source holds, and works out which settings its jobs still need."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from django.core.management import get_commands

from django_periodic import clock
from django_periodic.core.discovery import COMMAND_PREFIX, all_jobs, check_command_arguments
from django_periodic.core.payloads import storable_text
from django_periodic.core.validation import past_one_off_problem, to_instant, validate_entry
from django_periodic.core.wording import show, suggest
from django_periodic.importers.reading import Candidate, Problem, Reading


class Review:
    def __init__(self, reading: Reading) -> None:
        self.is_from_celery = reading.is_from_celery
        self.problems = list(reading.problems)
        #: The names to add to COMMANDS and to CELERY_TASKS.
        self.unlisted: dict[str, set[str]] = defaultdict(set)
        #: Those that failed but have a good name of their own, by that name.
        self.faulty: dict[str, Candidate] = {}

    def sound(self, candidates: Iterable[Candidate]) -> Iterator[Candidate]:
        """Those that pass, with all their fields in stored form."""
        places: dict[str, str] = {}
        for candidate in candidates:
            values, faults = self._values(candidate)
            if name := values["name"]:
                if name in places:
                    faults["name"] = f"{show(name)} is already the name of {places[name]}."
                elif faults:
                    self.faulty[name] = candidate
                places.setdefault(name, candidate.where)
            self.problems += (
                Problem(candidate.where, f"{field}: {fault}") for field, fault in faults.items()
            )
            if not faults:
                candidate.fields = values
                if values["enabled"]:
                    candidate.notes += past_one_off_problem(values, clock.now()).values()
                yield candidate

    def _values(self, candidate: Candidate) -> tuple[dict[str, Any], dict[str, str]]:
        given = dict(candidate.fields)
        reason, until = given.pop("pause_reason", None) or "", given.pop("paused_until", None)
        values, faults = validate_entry(given)
        if not isinstance(reason, str) or storable_text(reason) != reason:
            faults["pause_reason"] = f"{show(reason)} is not text that can be stored."
        try:
            values |= {"pause_reason": reason, "paused_until": to_instant(until) if until else None}
        except ValueError as error:
            faults["paused_until"] = str(error)
        if (job := values["job"]) and job not in all_jobs():
            if job.startswith(COMMAND_PREFIX):
                self.unlisted["COMMANDS"].add(job.removeprefix(COMMAND_PREFIX))
                if candidate.may_await_setting:
                    del faults["job"]
                    faults |= _review_unlisted_command(candidate, values)
            elif self.is_from_celery or values["backend"] == "celery":
                self.unlisted["CELERY_TASKS"].add(job)
                faults["job"] += (
                    ' If it is this project\'s task, check PERIODIC["CELERY_APP"]; if it lives in '
                    'another codebase, list it in PERIODIC["CELERY_TASKS"].'
                )
        return values, faults


def _review_unlisted_command(candidate: Candidate, values: dict[str, Any]) -> dict[str, str]:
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
