"""The jobs that may run. A name from the database is only ever looked up here."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from operator import attrgetter
from typing import Any

from asgiref.sync import iscoroutinefunction

from django_periodic.core.backends import ISOLATED, PROCESS, THREAD, platform_problem
from django_periodic.core.policies import DEFAULT_POLICY, EMPTY, POLICY_FIELDS, Overlap, Policy
from django_periodic.core.wording import show

#: The policies of an entry that leaves them all to its job, as most do.
_NONE_GIVEN = tuple(
    type(default)() if isinstance(default, str | dict) else None
    for default in attrgetter(*POLICY_FIELDS)(DEFAULT_POLICY)
)


@dataclass(frozen=True, kw_only=True, eq=False)
class JobDefinition:
    """A job as the scheduler knows it, whichever way it was registered."""

    name: str
    #: Runs the job in this process; None for a task that lives in another codebase.
    call: Callable[..., Any] | None
    #: What the job's author wrote, for its signature, docstring and module.
    function: Callable[..., Any] | None = None
    #: The backend that the job is native to, and the Celery or django.tasks task if any.
    kind: str = THREAD
    task: Any = None
    defaults: Mapping[str, Any] = field(default_factory=dict)
    #: The least time between two starts, from the rate limit.
    min_start_interval: timedelta | None = None
    #: Raises TypeError for arguments that the job cannot take, where a signature cannot tell.
    check_arguments: Callable[[list[Any], dict[str, Any]], None] | None = None
    #: Leading parameters that the job's framework fills in.
    implicit_parameters: int = 0
    summary: str = ""
    #: The module of a management command, which has no `function`.
    command_module: str = ""
    #: Its former names, under which entries and calls may still be stored.
    aliases: tuple[str, ...] = ()

    @property
    def module(self) -> str:
        """The name of the module that its code is in."""
        return self.command_module or getattr(self.function, "__module__", None) or "__main__"

    @property
    def is_async(self) -> bool:
        """Whether it is an `async def` function, also beneath decorators that are not."""
        if self.function is None:
            return False
        return iscoroutinefunction(inspect.unwrap(self.function, stop=iscoroutinefunction))

    @property
    def proposed_backend(self) -> str:
        """The backend that suits a new entry better than the default does, if there is one."""
        return ISOLATED if self.command_module and not platform_problem(ISOLATED) else ""

    @cached_property
    def signature(self) -> inspect.Signature | None:
        if self.function is None:
            return None
        try:
            signature = inspect.signature(self.function)
        except (TypeError, ValueError, NameError):
            return None
        parameters = list(signature.parameters.values())[self.implicit_parameters :]
        return signature.replace(parameters=parameters, return_annotation=signature.empty)

    @property
    def doc(self) -> str:
        return (inspect.getdoc(self.function) if self.function else None) or self.summary

    @cached_property
    def default_policy(self) -> Policy:
        return self._fill_in({})

    def policy(self, values: Mapping[str, Any]) -> Policy:
        """Return the policy of an entry or call with these values."""
        if (found := tuple(map(values.get, POLICY_FIELDS))) == _NONE_GIVEN:
            return self.default_policy
        named = zip(POLICY_FIELDS, found, strict=True)
        given = {name: value for name, value in named if value is not None and value not in EMPTY}
        return self._fill_in(given) if given else self.default_policy

    def _fill_in(self, given: Mapping[str, Any]) -> Policy:
        values = {**self.defaults, **given}
        if "backend" not in values:
            must_be_killable = "timeout" in values or values.get("overlap") == Overlap.REPLACE
            is_local = self.kind == THREAD
            values["backend"] = PROCESS if is_local and must_be_killable else self.kind
        return Policy(**values)


@dataclass(frozen=True)
class Declaration:
    """An entry that code asks for, not yet validated."""

    fields: Mapping[str, Any]
    #: Where it was written, for error messages.
    source: str
    #: What `@periodic` decorated; its name is only asked for once everything is imported.
    target: Any = None


def job_name(target: Any) -> Any:
    """Return the name of a job, a django.tasks task or a Celery task. A name is left as it is."""
    return getattr(target, "module_path", None) or getattr(target, "name", target)


def parse_aliases(value: Any) -> tuple[str, ...]:
    is_list = isinstance(value, list | tuple)
    if not is_list or not all(isinstance(name, str) and name.strip() for name in value):
        raise ValueError(f'{show(value)} is not a list of names, such as ["shop.jobs.old_name"].')
    return tuple(value)


#: Filled by the decorators. Keys are where each was written, so a reloaded module replaces its own.
decorated_jobs: dict[object, JobDefinition] = {}
decorated_entries: dict[object, Declaration] = {}
