"""Makes Celery workers run our jobs and report on our runs.

It is imported in any process that uses Celery.
"""

from typing import Any

from celery import shared_task, signals, states
from django.db import Error
from django.db.models import Q

from django_periodic.core.discovery import CARRIER_TASK, RUN_HEADER
from django_periodic.core.statuses import Status
from django_periodic.remote import reporting
from django_periodic.store.database import reports, sql

_FAILED = (states.FAILURE, states.REJECTED)


def _run(task: Any, run_id: int) -> Any:
    return reporting.run_carried(run_id, task.request.id)


shared_task(name=CARRIER_TASK, bind=True)(_run)


def _run_id(request: Any) -> int | None:
    run_id = (request.headers or {}).get(RUN_HEADER) or request.get(RUN_HEADER)
    return run_id if type(run_id) is int else None


def _received(request: Any, **kwargs: Any) -> None:
    """Revoke a task that a worker has just received, if its run has been called off.

    Celery's own revocation is not enough, because it is lost if no worker is up to receive it.
    """
    from celery.worker.state import revoked

    if request.type != CARRIER_TASK and RUN_HEADER in request.request_dict:
        try:
            if reports.is_called_off(request.id):
                revoked.add(request.id)
        except Error:
            sql.drop_connection()


def _started(task: Any, task_id: str, **kwargs: Any) -> None:
    if task.name != CARRIER_TASK and (run_id := _run_id(task.request)):
        reporting.watch(Q(id=run_id, job=task.name), task_id)


def _ended(task_id: str, retval: Any, state: str, **kwargs: Any) -> None:
    if state == states.RETRY or (state == states.REJECTED and retval.requeue):
        reporting.pause_watching(task_id)
    else:
        # An eager task's failure comes wrapped.
        error = getattr(retval, "exception", retval) if state in _FAILED else None
        error = getattr(error, "exc", error)
        reporting.finish_watching(task_id, None if state != states.SUCCESS else retval, error)


def _failed(task_id: str, exception: BaseException, **kwargs: Any) -> None:
    kind = type(getattr(exception, "exc", exception)).__name__
    if kind in ("WorkerLostError", "TimeLimitExceeded"):
        status = Status.FAILED if kind == "WorkerLostError" else Status.TIMED_OUT
        reporting.report_killed(task_id, status, f"Celery says: {exception}")


signals.task_received.connect(_received)
signals.task_prerun.connect(_started)
signals.task_postrun.connect(_ended)
signals.task_failure.connect(_failed)
