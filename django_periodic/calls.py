"""One-off calls of a job, as `Job.using` describes them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Generic, ParamSpec

from asgiref.sync import sync_to_async

from django_periodic import clock, telemetry
from django_periodic.core.registry import JobDefinition
from django_periodic.core.statuses import Trigger
from django_periodic.core.validation import (
    InvalidFieldsError,
    clean_arguments,
    policy_problems,
    raise_problems,
)
from django_periodic.core.wording import show
from django_periodic.engine.runs import RunRecord, new_run

if TYPE_CHECKING:
    from django_periodic.models import Run

P = ParamSpec("P")
#: The positional arguments of one call, or its keyword arguments.
Arguments = tuple[Any, ...] | list[Any] | Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Call(Generic[P]):
    """A job with the time and policies for one-off calls of it."""

    _job: JobDefinition
    _policies: Mapping[str, Any]
    _eta: datetime | None = None
    _countdown: timedelta = timedelta()
    _expires_at: datetime | None = None
    _key: str | None = None
    _replace: bool = False

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> "Run":
        """Store a run, as part of the caller's transaction."""
        # This module is imported before the apps are loaded.
        from django_periodic.store.database import calls

        call = self._with_arguments(self._template(), args, kwargs)
        return calls.submit_once(call, replace=self._replace) if self._key else calls.submit(call)

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> "Run":
        return await sync_to_async(self.enqueue)(*args, **kwargs)

    def enqueue_many(self, calls: Iterable[Arguments], /) -> int:
        """Store a run for each tuple or dict of arguments, all or none, and return their number."""
        from django_periodic.store.database.calls import submit_many

        if self._key:
            raise InvalidFieldsError({"key": "A key is for one call, so use enqueue() for each."})
        template = self._template().but(telemetry=telemetry.of_caller())
        return submit_many(self._job.name, self._records(template, calls))

    def _records(self, template: RunRecord, calls: Iterable[Arguments]) -> Iterator[RunRecord]:
        for number, call in enumerate(calls, start=1):
            try:
                if isinstance(call, tuple | list):
                    record = self._with_arguments(template, call, {})
                elif isinstance(call, Mapping):
                    record = self._with_arguments(template, (), dict(call))
                else:
                    advice = "is neither a tuple nor a dict. Give a single argument as (value,)."
                    raise InvalidFieldsError({"args": f"{show(call)} {advice}"})
            except InvalidFieldsError as error:
                where = f"Nothing was enqueued, because of call {number:,}."
                problems = {name: f"{where} {text}" for name, text in error.problems.items()}
                raise InvalidFieldsError(problems) from None
            yield record

    def _template(self) -> RunRecord:
        """Return the run as it is without its arguments."""
        raise_problems(policy_problems(self._job, policy := self._job.policy(self._policies)))
        try:
            due_at = self._eta or clock.now() + self._countdown
            return new_run(
                job=self._job.name,
                args=[],
                kwargs={},
                policy=policy,
                trigger=Trigger.CALL,
                scheduled_for=due_at,
                due_at=due_at,
                expires_at=self._expires_at,
                key=self._key,
            )
        except OverflowError:
            problem = "This run would be due, or would expire after the year 9999."
            raise InvalidFieldsError({"eta": problem}) from None

    def _with_arguments(self, template: RunRecord, args: Any, kwargs: Any) -> RunRecord:
        args, kwargs = clean_arguments(self._job, template.policy, args, kwargs)
        return template.but(args=args, kwargs=kwargs)
