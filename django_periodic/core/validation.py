"""The one validator behind forms, save(), checks, importers and the scheduler."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from django.core.exceptions import ValidationError
from django.utils.module_loading import import_string

from django_periodic.core import times
from django_periodic.core.backends import BACKENDS, TASKS
from django_periodic.core.concurrency import named_arguments, parameters_in, unknown_parameters
from django_periodic.core.discovery import get_job, is_our_tasks_backend
from django_periodic.core.payloads import storable_text, to_json
from django_periodic.core.policies import (
    DEFAULT_POLICY,
    EMPTY,
    POLICY_FIELDS,
    POLICY_PARSERS,
    OnDayOff,
    Overlap,
    Policy,
    one_of,
)
from django_periodic.core.registry import JobDefinition
from django_periodic.core.tags import tagged_values
from django_periodic.core.wording import show, suggest
from django_periodic.errors import PeriodicError, ScheduleError
from django_periodic.schedules import (
    After,
    Manual,
    Once,
    convert_schedule,
    parse_schedule,
    parse_zone,
)

MAX_NAME_LENGTH = 191
MAX_JOB_LENGTH = 255
MAX_CALENDAR_LENGTH = 100
EARLIEST_PAUSE_END = datetime(1970, 1, 1, tzinfo=UTC)
#: What a column gives in place of a time that Python cannot hold, such as 'infinity'.
UNREADABLE_INSTANT = datetime(1, 1, 3, 0, 0, 0, 1, tzinfo=UTC)
_UNREADABLE = "The stored value cannot be read as a time."
_NO_DAYS = (
    "This schedule has no times of its own for a calendar to apply to. In a chain, give the "
    "calendar to the first entry."
)
#: Migration 0001 names it here.
default_timezone = times.default_timezone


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


def to_instant(value: Any) -> datetime:
    """Return an aware UTC datetime. A naive one is read in TIME_ZONE, as Django does."""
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


def _readable_instant(value: Any) -> datetime:
    if (instant := to_instant(value)) == UNREADABLE_INSTANT:
        raise ValueError(_UNREADABLE)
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
            return to_json(value, tagged=True)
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
    "starts_at": _readable_instant,
    "ends_at": _readable_instant,
    "calendar": _line(MAX_CALENDAR_LENGTH),
    "on_day_off": one_of(OnDayOff.values),
    **POLICY_PARSERS,
}
#: The fields that people and code set on an entry.
ENTRY_FIELDS = tuple(_PARSERS)
ARGUMENT_FIELDS = ("args", "kwargs")
#: The columns that the first release planned from. This must never change; see `models/edits.py`.
FIRST_FIELDS = (
    *("name", "job", "schedule", "timezone", "args", "kwargs", "enabled", "starts_at", "ends_at"),
    *("catch_up", "overlap", "expires", "jitter", "timeout", "retries", "retry_delay"),
    *("priority", "backend", "options", "pause_after_failures", "retired"),
)
#: The fields that later releases have added.
ADDED_FIELDS = tuple(name for name in ENTRY_FIELDS if name not in (*FIRST_FIELDS, "description"))
#: A change to one of these makes the entry count from the time of that change.
TIMING_FIELDS = ("schedule", "timezone", "starts_at", "enabled", "calendar", "on_day_off")
_REQUIRED = ("name", "job", "schedule")
_TEXT_POLICIES = [name for name in POLICY_FIELDS if isinstance(getattr(DEFAULT_POLICY, name), str)]


def empty_entry() -> dict[str, Any]:
    """Return each field's value when none is given."""
    return {
        **dict.fromkeys(ENTRY_FIELDS),
        **dict.fromkeys((*_REQUIRED, "description", "calendar", "on_day_off", *_TEXT_POLICIES), ""),
        "timezone": default_timezone(),
        "args": [],
        "kwargs": {},
        "enabled": True,
        "options": {},
    }


class _Validation:
    """Collects the good values and one problem for each bad field."""

    def __init__(
        self, given: Mapping[str, Any], values: dict[str, Any], is_partial: bool = False
    ) -> None:
        self.values, self._is_partial = values, is_partial
        self.problems: dict[str, str] = {}
        for name, value in given.items():
            if name not in values:
                self.problems[str(name)] = f"There is no such field.{suggest(name, values)}"
            elif value is not None and (name in ARGUMENT_FIELDS or value not in EMPTY):
                with self.checking(name):
                    values[name] = _PARSERS[name](value)

    @contextmanager
    def checking(self, name: str) -> Iterator[None]:
        """Record an error in the block as that field's problem."""
        try:
            yield
        except (ValueError, PeriodicError) as error:
            self.problems.setdefault(name, str(error))

    def is_valid(self, *names: str) -> bool:
        return self.problems.keys().isdisjoint(names)

    def check_timing(self) -> None:
        values = self.values
        if self.is_valid("schedule", "starts_at"):
            with self.checking("schedule"):
                parsed = parse_schedule(values["schedule"], values["timezone"], values["starts_at"])
                if isinstance(parsed, After) and parsed.parent == values["name"]:
                    raise ScheduleError("An entry cannot run after itself.")
                if isinstance(parsed, Manual) and values["calendar"]:
                    self.problems["calendar"] = _NO_DAYS
        has_no_calendar = not (values["calendar"] or self._is_partial) and self.is_valid("calendar")
        if values["on_day_off"] and has_no_calendar:
            self.problems["on_day_off"] = "It needs a calendar, which says what a day off is."
        if values["starts_at"] and values["ends_at"] and values["ends_at"] < values["starts_at"]:
            self.problems["ends_at"] = "The end is before the start."

    def check_against(self, job: JobDefinition) -> None:
        if self.is_valid("args", "kwargs"):
            self.problems |= _argument_problems(
                job, self.values["args"], self.values["kwargs"], self._is_partial
            )
        if self.is_valid(*POLICY_FIELDS):
            self.problems |= policy_problems(job, policy := job.policy(self.values))
            self.problems |= _message_problems(job, policy, self.values)
            if self.is_valid("args", "kwargs", "concurrency_key") and not self._is_partial:
                self.problems |= _key_problems(job, policy, self.values)


def _argument_problems(
    job: JobDefinition, args: list[Any], kwargs: dict[str, Any], is_partial: bool = False
) -> dict[str, str]:
    try:
        if job.check_arguments and not is_partial:
            job.check_arguments(args, kwargs)
        elif job.signature is not None:
            job.signature.bind_partial(*args, **kwargs)  # names a misspelt keyword first
            if not is_partial:
                job.signature.bind(*args, **kwargs)
    except (TypeError, ValueError) as error:
        about_keywords = any(word in str(error) for word in ("keyword", "option(s)", "multiple"))
        name = "kwargs" if about_keywords or (kwargs and not args) else "args"
        return {name: f"The arguments do not fit {job.name}{job.signature or ''}: {error}."}
    return {}


def _key_problems(job: JobDefinition, policy: Policy, values: Mapping[str, Any]) -> dict[str, str]:
    """Name the parameters of the concurrency key that these arguments leave without a value."""
    if not policy.concurrency_key:
        return {}
    given = named_arguments(job.signature, values["args"], values["kwargs"])
    missing = ", ".join(sorted(parameters_in(policy.concurrency_key) - given.keys()))
    return {"concurrency_key": f"No argument is named {missing}."} if missing else {}


def _message_problems(
    job: JobDefinition, policy: Policy, values: Mapping[str, Any]
) -> dict[str, str]:
    """Name the arguments that another system's message cannot carry to that system's own task."""
    backend = BACKENDS[policy.backend]
    if not (backend.is_remote and backend.name == job.kind):
        return {}
    if job.kind == TASKS and is_our_tasks_backend(job.task.get_backend()):
        return {}
    return {
        name: f"{backend.label} cannot carry a {type(value).__name__} to its own task. "
        "Pass it as text or a number, or make the task a @job."
        for name in ARGUMENT_FIELDS
        for value in tagged_values(values[name])
        if not isinstance(value, backend.message_types)
    }


def policy_problems(job: JobDefinition, policy: Policy) -> dict[str, str]:
    """Name the policies that are each valid, but that the backend or the job cannot honour."""
    problems, backend = {}, BACKENDS[policy.backend]
    if policy.timeout and backend.timeout_refusal:
        problems["timeout"] = backend.timeout_refusal
    if policy.overlap == Overlap.REPLACE and not backend.can_kill:
        able = " or ".join(f'"{spec.name}"' for spec in BACKENDS.values() if spec.can_kill)
        problems["overlap"] = f'"replace" kills a run, which needs {able}, not "{backend.name}".'
    if backend.is_async and not job.is_async:
        problems["backend"] = (
            f'"{backend.name}" runs only async def jobs, and {job.name} is not one.'
        )
    if unused := ", ".join(sorted(policy.options.keys() - backend.options.keys())):
        problems["options"] = f'The "{backend.name}" backend has no use for {unused}.'
    for name in sorted(unknown_parameters(policy.concurrency_key, job.signature))[:1]:
        hint = suggest(name, job.signature.parameters if job.signature else ())
        problems["concurrency_key"] = f"{job.name} has no parameter {show(name)}.{hint}"
    if job.call is None and policy.limit:
        problems["concurrency_key" if policy.concurrency_key else "concurrency"] = (
            f"{job.name} lives in another codebase, whose workers do not say when its runs end."
        )
    if job.call is None and backend.name != job.kind:
        problems["backend"] = (
            f'{job.name} lives in another codebase, so only "{job.kind}" can run it.'
        )
    try:
        if backend.setup_check:
            import_string(backend.setup_check)(job)
    except PeriodicError as error:
        problems["backend"] = str(error)
    return problems


def cycle_problem(names: Sequence[str]) -> str:
    """Describe a cycle in which each entry runs after the next, and the last is the first."""
    return f"This makes a cycle, in which none would ever run: {' after '.join(map(show, names))}."


def pause_problems(paused_until: datetime | None) -> dict[str, str]:
    """Name the problem with the end of a pause, which only `update()` or raw SQL can cause."""
    if paused_until is None or paused_until >= EARLIEST_PAUSE_END:
        return {}
    cause = _UNREADABLE if paused_until == UNREADABLE_INSTANT else f"{paused_until} is before 1970."
    return {"paused_until": f"{cause} Resume the entry, or pause it again."}


def validate_entry(
    given: Mapping[str, Any], *, is_partial: bool = False
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return every field's value in its stored form, and the problem with each bad one.

    If the fields are partial, as a family's are, nothing is refused for what may still be added.
    """
    validation = _Validation(given, empty_entry(), is_partial)
    for name in _REQUIRED:
        if not validation.values[name]:
            validation.problems.setdefault(name, "This field is required.")
    if validation.is_valid("schedule") and not given.get("timezone"):
        zone = convert_schedule(given["schedule"]).timezone
        validation.values["timezone"] = zone or validation.values["timezone"]
    validation.check_timing()
    if validation.is_valid("job"):
        with validation.checking("job"):
            validation.check_against(get_job(validation.values["job"]))
    return validation.values, validation.problems


def clean_entry(given: Mapping[str, Any]) -> dict[str, Any]:
    values, problems = validate_entry(given)
    raise_problems(problems)
    return values


def clean_policies(given: Mapping[str, Any]) -> dict[str, Any]:
    validation = _Validation(given, dict.fromkeys(POLICY_FIELDS))
    raise_problems(validation.problems)
    return {name: value for name, value in validation.values.items() if value is not None}


def clean_arguments(
    job: JobDefinition, policy: Policy, args: Any, kwargs: Any
) -> tuple[list[Any], dict[str, Any]]:
    """Return the arguments of a one-off call, or raise with their problems."""
    validation = _Validation({"args": args, "kwargs": kwargs}, {"args": [], "kwargs": {}})
    values = validation.values
    raise_problems(
        validation.problems
        or _argument_problems(job, **values)
        or _message_problems(job, policy, values)
        or _key_problems(job, policy, values)
    )
    return values["args"], values["kwargs"]


def clean_key(key: Any) -> str:
    """Return the key of a one-off call, or raise with its problem."""
    try:
        return _line(MAX_NAME_LENGTH)(key)
    except ValueError as error:
        raise InvalidFieldsError({"key": str(error)}) from None


def past_one_off_problem(values: Mapping[str, Any], now: datetime) -> dict[str, str]:
    """Name the problem if a schedule that a person has just set is a one-off in the past."""
    schedule = parse_schedule(values["schedule"], values["timezone"], values["starts_at"])
    if isinstance(schedule, Once) and schedule.at <= now:
        local = schedule.at.astimezone(schedule.zone)
        return {"schedule": f"{local:%Y-%m-%d %H:%M:%S %Z} is in the past, so it would never run."}
    return {}
