"""Makes Celery workers run our jobs and report on our runs.

It is imported in any process that uses Celery. A worker has a main process, which receives messages
and learns of kills, and a pool, which runs the tasks. docs/reference/backends.md lists
every ending.
"""

import sys
from typing import Any

from celery import shared_task, signals, states
from celery.exceptions import WorkerShutdown, WorkerTerminate
from django.db.models import Q

from django_periodic.core.discovery import CARRIER_TASK, RUN_HEADER, names_of_job
from django_periodic.core.statuses import Status
from django_periodic.engine.runs import EXPIRED, RunRecord
from django_periodic.remote import reporting, supervising
from django_periodic.store.database import reports

_IGNORED = "The task raised Ignore or was replaced by another, so Celery has no result for it."


def _run(task: Any, run_id: int) -> Any:
    request = task.request
    if (request.delivery_info or {}).get("redelivered"):
        reporting.note_redelivery(run_id)
    return reporting.run_carried(run_id, request.id, _is_worker_stopping)


shared_task(name=CARRIER_TASK, bind=True)(_run)


def _is_worker_stopping(exception: BaseException | None) -> bool:
    """Whether the worker raised this inside the job. Its signal handler raises SystemExit."""
    was_signalled = getattr(sys.modules.get("billiard.common"), "_should_have_exited", [False])[0]
    is_exit = isinstance(exception, SystemExit) and was_signalled
    return is_exit or isinstance(exception, WorkerShutdown | WorkerTerminate)


def _run_id(request: Any) -> int | None:
    run_id = (request.get("headers") or {}).get(RUN_HEADER) or request.get(RUN_HEADER)
    return run_id if type(run_id) is int else None


# These two run in the pool, beside the task.


def _started(task: Any, task_id: str, **kwargs: Any) -> None:
    if task.name != CARRIER_TASK and (run_id := _run_id(task.request)):
        reporting.watch(Q(id=run_id, job__in=names_of_job(task.name)), task_id)


def _ended(task_id: str, retval: Any, state: str | None, **kwargs: Any) -> None:
    if state == states.SUCCESS:
        reporting.finish_watching(task_id, retval, None)
    elif state == states.RETRY or (state == states.REJECTED and retval.requeue):
        reporting.pause_watching(task_id)
    elif state == states.IGNORED:
        reporting.finish_watching(task_id, None, None, (Status.SENT, _IGNORED))
    elif state in (states.FAILURE, states.REJECTED):
        error = getattr(retval, "exception", retval)  # an eager task's failure comes wrapped
        reporting.finish_watching(task_id, None, getattr(error, "exc", error))
    else:  # it has no state if an exception such as SystemExit is ending its process
        error = sys.exception() or RuntimeError(f"Celery gave it the state {state}.")
        ending = None if isinstance(error, Exception) else reporting.WORKER_STOPPED
        reporting.finish_watching(task_id, None, error, ending)


# The rest run in the main process.


def _received(request: Any, **kwargs: Any) -> None:
    """Revoke a task that a worker has just received, if its run has been called off.

    Celery's own revocation is not enough, because it is lost if no worker is up to receive it.
    """
    from celery.worker.state import revoked

    is_own_task = request.type != CARRIER_TASK and RUN_HEADER in request.request_dict
    if is_own_task and supervising.query_or_none(lambda: reports.is_called_off(request.id)):
        revoked.add(request.id)


def _revoked(request: Any, terminated: bool, expired: bool, **kwargs: Any) -> None:
    def ending(run: RunRecord) -> tuple[Status, str]:
        if expired and run.started_at:
            return Status.FAILED, "Celery's own retry of it came after its expiry."
        if expired:
            return Status.EXPIRED, EXPIRED
        return Status.REVOKED, f"It was {'terminated' if terminated else 'revoked'} in Celery."

    if run_id := _run_id(request):
        # A second copy of our job's message says nothing about the run that the first has started.
        is_copy = request.get("task") == CARRIER_TASK and not terminated
        supervising.end_run(Q(id=run_id) & (Q(started_at=None) if is_copy else Q()), ending)


def _failed(sender: Any, task_id: str, exception: BaseException, **kwargs: Any) -> None:
    """End a run whose process was killed, or that Celery could not even begin."""
    if sender.request.id != task_id:  # otherwise this is the pool, and `_ended` comes next
        is_timeout = type(getattr(exception, "exc", exception)).__name__ == "TimeLimitExceeded"
        ending = Status.TIMED_OUT if is_timeout else Status.FAILED, f"Celery says: {exception!r}"
        supervising.end_run(Q(remote_id=task_id), lambda run: ending)


def _discarded(message: Any, exc: BaseException | None, **kwargs: Any) -> None:
    """End a run whose message the worker has thrown away, as it does with an unknown task."""
    if run_id := _run_id(message.headers or {}):
        cause = f"has no task named {kwargs['name']!r}" if "name" in kwargs else f"says: {exc!r}"
        ending = Status.FAILED, f"The Celery worker that got it {cause}."
        supervising.end_run(Q(id=run_id, started_at=None), lambda run: ending)


signals.task_prerun.connect(_started)
signals.task_postrun.connect(_ended)
signals.task_received.connect(_received)
signals.task_revoked.connect(_revoked)
signals.task_failure.connect(_failed)
signals.task_unknown.connect(_discarded)
signals.task_rejected.connect(_discarded)
