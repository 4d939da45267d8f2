"""The one validator behind forms, save(), checks, importers and the scheduler."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError

from django_periodic.core.discovery import celery_app, get_job, tasks_backend
from django_periodic.core.payloads import storable_text, to_json
from django_periodic.core.policies import (
    OPTION_TYPES,
    POLICY_FIELDS,
    POLICY_PARSERS,
    Backend,
    Overlap,
    Policy,
    is_empty,
)
from django_periodic.core.registry import JobDefinition
from django_periodic.core.wording import show, suggest
from django_periodic.errors import PeriodicError, ScheduleError
from django_periodic.schedules import Once, convert_schedule, parse_schedule, parse_zone

MAX_NAME_LENGTH = 191
MAX_JOB_LENGTH = 255


class InvalidFieldsError(ValidationError, PeriodicError, ValueError):
    """Bad values for an entry or a call; `problems` maps each field to its cause."""

    def __init__(self, problems: Mapping[str, str]) -> None:
        super().__init__(dict(problems))
        self.problems = dict(problems)

    def __str__(self) -> str:
        return " ".join(f"{name}: {problem}" for name, problem in self.problems.items())


class InvalidScheduleError(InvalidFieldsError, ScheduleError):
    """Bad values, the schedule or its zone among them."""


def raise_problems(problems: Mapping[str, str]) -> None:
    if problems.keys() & {"schedule", "timezone"}:
        raise InvalidScheduleError(problems)
    if problems:
        raise InvalidFieldsError(problems)


def default_timezone() -> str:
    return settings.TIME_ZONE or "UTC"


def to_instant(value: Any) -> datetime:
    """An aware UTC datetime; a naive one is read in TIME_ZONE, as Django does."""
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value.strip())
        except ValueError:
            raise ValueError(f'{show(value)} is not a time such as "2027-01-31 09:00".') from None
    if not isinstance(value, datetime):
        raise ValueError(f"{show(value)} is not a datetime.")
    if value.tzinfo is None:
        value = value.replace(tzinfo=parse_zone(default_timezone()))
    try:
        instant: datetime = value.astimezone(UTC)
    except OverflowError:
        raise ValueError(f"{value} is out of range.") from None
    return instant


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{show(value)} is not text.")
    if storable_text(value) != value:
        raise ValueError(f"{show(value)} holds a NUL or a lone surrogate.")
    return str(value)


def _line(longest: int) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if len(text := _text(value)) > longest:
            raise ValueError(f"It has {len(text):,} characters; the limit is {longest}.")
        if text.splitlines() != [text] or not text.strip():
            raise ValueError(f"{show(text)} is not one line of text.")
        return text

    return parse


def _switch(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError(f"{show(value)} is neither True nor False.")
    return bool(value)


def _json(kinds: type | tuple[type, ...], example: str) -> Callable[[Any], Any]:
    def parse(value: Any) -> Any:
        if not isinstance(value, kinds):
            raise ValueError(f"{show(value)} is not a JSON {example}.")
        try:
            return to_json(value)
        except ValueError as error:
            raise ValueError(f"This cannot be stored: {error}.") from None

    return parse


def _zone(value: Any) -> str:
    return parse_zone(value).key


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "name": _line(MAX_NAME_LENGTH),
    "job": _line(MAX_JOB_LENGTH),
    "schedule": lambda value: convert_schedule(value).text,
    "timezone": _zone,
    "args": _json((list, tuple), 'list such as [7, "eu"]'),
    "kwargs": _json(dict, 'object such as {"tenant_id": 7}'),
    "enabled": _switch,
    "description": _text,
    "starts_at": to_instant,
    "ends_at": to_instant,
    **POLICY_PARSERS,
}
#: The fields that people and code set on an entry.
ENTRY_FIELDS = tuple(_PARSERS)
#: A change to one of these makes the entry count from the time of that change.
TIMING_FIELDS = ("schedule", "timezone", "starts_at", "enabled")
_REQUIRED = ("name", "job", "schedule")


def empty_entry() -> dict[str, Any]:
    """Each field's value when none is given."""
    return {
        **dict.fromkeys(ENTRY_FIELDS),
        **dict.fromkeys((*_REQUIRED, "description", "catch_up", "overlap", "backend"), ""),
        "timezone": default_timezone(),
        "args": [],
        "kwargs": {},
        "enabled": True,
        "options": {},
    }


class _Review:
    """Collects the good values and one problem for each bad field."""

    def __init__(self, given: Mapping[str, Any], values: dict[str, Any]) -> None:
        self.values = values
        self.problems: dict[str, str] = {}
        for name, value in given.items():
            if name not in values:
                self.problems[str(name)] = f"There is no such field.{suggest(name, values)}"
            elif value is not None and (name in ("args", "kwargs") or not is_empty(value)):
                with self.blaming(name):
                    values[name] = _PARSERS[name](value)

    @contextmanager
    def blaming(self, name: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, PeriodicError) as error:
            self.problems.setdefault(name, str(error))

    def is_sound(self, *names: str) -> bool:
        return self.problems.keys().isdisjoint(names)

    def check_timing(self) -> None:
        values = self.values
        if self.is_sound("schedule", "starts_at"):
            with self.blaming("schedule"):
                parse_schedule(values["schedule"], values["timezone"], values["starts_at"])
        if values["starts_at"] and values["ends_at"] and values["ends_at"] < values["starts_at"]:
            self.problems["ends_at"] = f"{values['ends_at']} is before the start."

    def check_against(self, job: JobDefinition) -> None:
        if self.is_sound("args", "kwargs"):
            self.problems |= _argument_problems(job, self.values["args"], self.values["kwargs"])
        if self.is_sound(*POLICY_FIELDS):
            self.problems |= policy_problems(job, job.policy(self.values))


def _argument_problems(
    job: JobDefinition, args: list[Any], kwargs: dict[str, Any]
) -> dict[str, str]:
    try:
        if job.check_arguments:
            job.check_arguments(args, kwargs)
        elif job.signature is not None:
            job.signature.bind_partial(*args, **kwargs)  # names a misspelt keyword first
            job.signature.bind(*args, **kwargs)
    except (TypeError, ValueError) as error:
        about_keywords = any(word in str(error) for word in ("keyword", "option(s)", "multiple"))
        name = "kwargs" if about_keywords or (kwargs and not args) else "args"
        return {name: f"The arguments do not fit {job.name}{job.signature or ''}: {error}."}
    return {}


def policy_problems(job: JobDefinition, policy: Policy) -> dict[str, str]:
    """Policies that are each valid, but cannot work together or with this job."""
    problems, backend = {}, policy.backend
    if policy.timeout and backend == Backend.THREAD:
        problems["timeout"] = 'A thread cannot be killed; use the "process" backend for a timeout.'
    if policy.timeout and backend == Backend.TASKS:
        problems["timeout"] = 'django.tasks cannot enforce a timeout; use "process" or "celery".'
    if policy.overlap == Overlap.REPLACE and backend != Backend.PROCESS:
        problems["overlap"] = f'"replace" kills a run, which needs "process", not "{backend}".'
    if unused := policy.options.keys() - OPTION_TYPES.get(backend, {}).keys():
        problems["options"] = f'The "{backend}" backend has no use for {", ".join(sorted(unused))}.'
    if job.call is None and backend != Backend.CELERY:
        problems["backend"] = f'{job.name} lives in another codebase, so only "celery" can run it.'
    try:
        if backend == Backend.CELERY:
            celery_app()
        elif backend == Backend.TASKS:
            tasks_backend(job)
    except PeriodicError as error:
        problems["backend"] = str(error)
    return problems


def review_entry(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Every field's value in its stored form, and the problem with each bad one."""
    review = _Review(given, empty_entry())
    for name in _REQUIRED:
        if not review.values[name]:
            review.problems.setdefault(name, "This field is required.")
    if review.is_sound("schedule") and not given.get("timezone"):
        zone = convert_schedule(given["schedule"]).timezone
        review.values["timezone"] = zone or review.values["timezone"]
    review.check_timing()
    if review.is_sound("job"):
        with review.blaming("job"):
            review.check_against(get_job(review.values["job"]))
    return review.values, review.problems


def clean_entry(given: Mapping[str, Any]) -> dict[str, Any]:
    values, problems = review_entry(given)
    raise_problems(problems)
    return values


def clean_policies(given: Mapping[str, Any]) -> dict[str, Any]:
    review = _Review(given, dict.fromkeys(POLICY_FIELDS))
    raise_problems(review.problems)
    return {name: value for name, value in review.values.items() if value is not None}


def clean_call(job: JobDefinition, given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments and policies of a one-off call."""
    review = _Review(given, dict.fromkeys(("args", "kwargs", *POLICY_FIELDS)))
    review.check_against(job)
    raise_problems(review.problems)
    return review.values


def past_one_off_problem(values: Mapping[str, Any], now: datetime) -> dict[str, str]:
    """For a schedule that a person has just set: a one-off that would never run."""
    schedule = parse_schedule(values["schedule"], values["timezone"], values["starts_at"])
    if isinstance(schedule, Once) and schedule.at <= now:
        local = schedule.at.astimezone(schedule.zone)
        return {"schedule": f"{local:%Y-%m-%d %H:%M:%S %Z} is in the past, so it would never run."}
    return {}
