"""@job and @periodic."""

import functools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    ParamSpec,
    Protocol,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

from asgiref.sync import iscoroutinefunction, markcoroutinefunction

from django_periodic.calls import Arguments, Call
from django_periodic.core import registry
from django_periodic.core.discovery import forget_jobs
from django_periodic.core.policies import parse_rate_limit
from django_periodic.core.registry import Declaration, JobDefinition, parse_aliases
from django_periodic.core.validation import (
    InvalidFieldsError,
    clean_key,
    clean_policies,
    to_instant,
)
from django_periodic.core.wording import show
from django_periodic.errors import ConfigurationError, ScheduleError
from django_periodic.schedules import convert_schedule, parse_duration, parse_schedule, parse_zone

if TYPE_CHECKING:
    from django_periodic.models import Run

P = ParamSpec("P")
R = TypeVar("R")
Duration = timedelta | float | str


class Policies(TypedDict, total=False):
    catch_up: str
    overlap: str
    expires: Duration | None
    jitter: Duration | None
    timeout: Duration | None
    retries: int
    retry_delay: Duration
    priority: int
    backend: str
    options: dict[str, Any]
    pause_after_failures: int | None
    stuck_after: Duration | None
    queue: str
    concurrency: int | None
    concurrency_key: str


class EntryFields(Policies, total=False):
    name: str
    aliases: Sequence[str]
    timezone: str
    args: list[Any] | tuple[Any, ...]
    kwargs: dict[str, Any]
    enabled: bool
    description: str
    starts_at: datetime | str | None
    ends_at: datetime | str | None
    calendar: str
    on_day_off: str
    for_each: Callable[[], Iterable[Any]]
    fields: Callable[[Any], Mapping[str, Any]]


class Job(Generic[P, R]):
    """A registered function. Calling it is a plain call; `enqueue` has a node run it."""

    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function)
        if iscoroutinefunction(function):
            markcoroutinefunction(self)
        self._function = function
        self._register(None, (), None, {})

    def _register(
        self, name: str | None, aliases: Any, rate_limit: Any, policies: Mapping[str, Any]
    ) -> None:
        path = _dotted_path(self._function)
        try:
            defaults = clean_policies(policies)
            aliases = _parse_field("aliases", parse_aliases, aliases)
            interval = None
            if rate_limit is not None:
                interval = _parse_field("rate_limit", parse_rate_limit, rate_limit)
        except InvalidFieldsError as error:
            raise ConfigurationError(f"@job on {path}: {error}") from None
        if previous := getattr(self, "_definition", None):
            registry.decorated_jobs.pop((path, previous.name), None)
        self.name = name or path
        self._definition: JobDefinition = JobDefinition(
            name=self.name,
            call=self._function,
            function=self._function,
            defaults=defaults,
            min_start_interval=interval,
            aliases=aliases,
        )
        registry.decorated_jobs[path, self.name] = self._definition
        forget_jobs()

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def __reduce__(self) -> str:
        """Pickled by name, as a function is."""
        return self._function.__qualname__

    def __repr__(self) -> str:
        return f"<Job {self.name}>"

    def using(
        self,
        *,
        eta: datetime | None = None,
        countdown: Duration | None = None,
        expires: Duration | datetime | None = None,
        priority: int | None = None,
        backend: str | None = None,
        options: dict[str, Any] | None = None,
        queue: str | None = None,
        key: str | None = None,
        replace: bool = False,
    ) -> Call[P]:
        if replace and key is None:
            raise InvalidFieldsError(
                {"replace": "Give the key of the call that is to be replaced."}
            )
        if eta is not None and countdown is not None:
            raise InvalidFieldsError({"eta": "Give either eta or countdown, not both."})
        policies = {"priority": priority, "backend": backend, "options": options, "queue": queue}
        has_deadline = isinstance(expires, datetime)
        return Call(
            _job=self._definition,
            _policies=clean_policies(policies if has_deadline else policies | {"expires": expires}),
            _eta=None if eta is None else _parse_field("eta", to_instant, eta),
            _countdown=_parse_field("countdown", parse_duration, countdown or 0),
            _expires_at=_parse_field("expires", to_instant, expires) if has_deadline else None,
            _key=None if key is None else clean_key(key),
            _replace=replace,
        )

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> "Run":
        return self.using().enqueue(*args, **kwargs)

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> "Run":
        return await self.using().aenqueue(*args, **kwargs)

    def enqueue_many(self, calls: Iterable[Arguments], /) -> int:
        return self.using().enqueue_many(calls)


def _parse_field(name: str, parse: Callable[[Any], R], value: Any) -> R:
    try:
        return parse(value)
    except ValueError as error:
        raise InvalidFieldsError({name: str(error)}) from None


def _dotted_path(function: Any) -> str:
    if not callable(function) or not hasattr(function, "__qualname__"):
        raise ConfigurationError(f"{show(function)} is not a function, so it cannot be a job.")
    return f"{function.__module__}.{function.__qualname__}"


def _is_task(target: Any) -> bool:
    """Whether Celery or django.tasks made it. A Celery proxy must not be evaluated this early."""
    kind = type(target)
    return any(
        hasattr(kind, mark) for mark in ("module_path", "apply_async", "_get_current_object")
    )


@overload
def job(function: Callable[P, R], /) -> Job[P, R]: ...
@overload
def job(
    *,
    name: str | None = None,
    aliases: Sequence[str] = (),
    rate_limit: str | None = None,
    **policies: Unpack[Policies],
) -> Callable[[Callable[P, R]], Job[P, R]]: ...
def job(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    aliases: Sequence[str] = (),
    rate_limit: str | None = None,
    **policies: Any,
) -> Any:
    """Register a function as a job, with defaults for its entries' policies."""

    def register(target: Any) -> Job[Any, Any]:
        registered = target if type(target) is Job else Job(target)
        registered._register(name, aliases, rate_limit, policies)
        return registered

    return register if function is None else register(function)


class _Task(Protocol):
    @property
    def name(self) -> str: ...


_TaskT = TypeVar("_TaskT", bound=_Task)


class _EntryDecorator(Protocol):
    @overload
    def __call__(self, target: _TaskT, /) -> _TaskT: ...
    @overload
    def __call__(self, target: Callable[P, R], /) -> Job[P, R]: ...


def periodic(schedule: object, **fields: Unpack[EntryFields]) -> _EntryDecorator:
    """Declare an entry for a function, a job, a Celery task or a django.tasks task."""
    caller = sys._getframe(1)
    source = f"@periodic at {caller.f_globals.get('__name__')}, line {caller.f_lineno}"
    field = "timezone"
    try:
        zone = parse_zone(fields.get("timezone") or "UTC")
        field = "schedule"
        text = convert_schedule(schedule).text
        if not fields.get("starts_at"):  # reading a start needs settings, so the check does that
            parse_schedule(text, zone.key)
    except ScheduleError as error:
        raise ScheduleError(f"{source}: {field}: {error}") from None
    try:
        parse_aliases(fields.get("aliases", ()))
    except ValueError as error:
        raise ConfigurationError(f"{source}: aliases: {error}") from None

    def declare(target: Any) -> Any:
        if type(target) is not Job and not _is_task(target):
            target = Job(target)
        key = (source, fields.get("name"), text, target.name if type(target) is Job else id(target))
        registry.decorated_entries[key] = Declaration(
            {**fields, "schedule": schedule}, source, target
        )
        forget_jobs()
        return target

    return declare
