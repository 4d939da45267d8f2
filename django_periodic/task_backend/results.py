"""Describes runs as the `TaskResult` of django.tasks."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import reduce
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.utils import timezone

from django_periodic.core.statuses import FAILURES, Status
from django_periodic.core.validation import to_instant
from django_periodic.task_backend.package import InvalidTask, base

if TYPE_CHECKING:
    from django_periodic.models import Run

_STATUSES: dict[str, str] = {
    **dict.fromkeys((Status.PENDING, Status.QUEUED, Status.SUSPENDED), "READY"),
    Status.RUNNING: "RUNNING",
    Status.SUCCEEDED: "SUCCESSFUL",
}
#: Stands for the exception of a run that ended without one, as on a timeout.
_NO_EXCEPTION = "django_periodic.errors.PeriodicError"


class TaskError(base.TaskError):  # type: ignore[name-defined, misc]
    @property
    def exception_class(self) -> type[BaseException]:
        """The class, from the modules that are loaded. A path from the database is not imported."""
        parts = self.exception_class_path.split(".")
        for split in range(len(parts) - 1, 0, -1):
            module = sys.modules.get(".".join(parts[:split]))
            found: Any = reduce(_member, parts[split:], module)
            if isinstance(found, type) and issubclass(found, BaseException):
                return found
        raise ValueError(f"{self.exception_class_path!r} is no exception that has been imported.")


def _member(owner: Any, name: str) -> Any:
    return getattr(owner, "__dict__", {}).get(name)


def details_of(task: Any, now: datetime) -> dict[str, Any]:
    """Return what a run stores in `task`, which is all that its other columns do not say."""
    return {
        "backend": task.backend,
        "queue_name": task.queue_name,
        "run_after": task.run_after and to_instant(task.run_after).isoformat(),
        "enqueued_at": now.isoformat(),
    }


def as_enqueued(task: Any, details: Any, priority: int) -> Any:
    """Return the task with what `using()` was given. The settings may since have ruled that out."""
    with suppress(InvalidTask, LookupError, TypeError, ValueError):
        given = {name: details[name] for name in ("backend", "queue_name")}
        if given["backend"] in settings.TASKS:
            return task.using(
                **given, priority=priority, run_after=_stored_time(details, "run_after")
            )
    return task


def in_project_time(instant: datetime | None) -> datetime | None:
    """Return a time as `timezone.now()` would give it."""
    return timezone.make_naive(instant) if instant and not settings.USE_TZ else instant


def new_result(task: Any, details: Any, status: str, **fields: Any) -> Any:
    times = ("started_at", "last_attempted_at", "finished_at")
    fields |= {name: in_project_time(fields.get(name)) for name in times}
    return base.TaskResult(
        task=task,
        backend=task.backend,
        status=base.TaskResultStatus(status),
        enqueued_at=_stored_time(details, "enqueued_at"),
        **{"errors": [], "worker_ids": []} | fields,
    )


def change(result: Any, **fields: Any) -> Any:
    """Set fields of a result, which is frozen, as the backends of django.tasks do."""
    for name, value in fields.items():
        object.__setattr__(result, name, value)
    return result


def result_of(task: Any, runs: Sequence["Run"]) -> Any:
    """Return the result of a call, given its runs with the oldest first."""
    # A lost attempt may turn out to have succeeded, and its retry is then called off.
    last = next((run for run in runs if run.status == Status.SUCCEEDED), runs[-1])
    is_skipped_by_job = last.status == Status.SKIPPED and last.started_at
    status = "SUCCESSFUL" if is_skipped_by_job else _STATUSES.get(last.status, "FAILED")
    attempts = {run.attempt: run for run in runs if run.started_at}
    failed = [run for run in runs if run.status in FAILURES or (run is last and status == "FAILED")]
    result = new_result(
        as_enqueued(task, last.task, last.priority),
        last.task,
        status,
        id=last.key,
        args=last.args,
        kwargs=last.kwargs,
        started_at=min((run.started_at for run in runs if run.started_at), default=None),
        last_attempted_at=max((run.started_at for run in runs if run.started_at), default=None),
        finished_at=None if status in ("READY", "RUNNING") else last.finished_at,
        errors=[_error(run) for run in failed],
        worker_ids=[run.node for run in attempts.values()],
    )
    return change(result, _return_value=last.result)


def _error(run: "Run") -> TaskError:
    if run.status == Status.FAILED and run.error_class:
        return TaskError(exception_class_path=run.error_class, traceback=run.error)
    text = f"{run.error}{_NO_EXCEPTION}: Run {run.pk} ended {run.status}. {run.reason}"
    return TaskError(exception_class_path=_NO_EXCEPTION, traceback=text.strip())


def _stored_time(details: Any, name: str) -> datetime | None:
    with suppress(LookupError, TypeError, ValueError):
        return in_project_time(to_instant(details[name]))
    return None
