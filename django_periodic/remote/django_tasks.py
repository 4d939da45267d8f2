"""Makes a django.tasks worker report on the tasks that we enqueued."""

import importlib
import sys
import time
from typing import Any

from django.db.models import Q

from django_periodic.core.discovery import is_our_tasks_backend, names_of_job, tasks_packages
from django_periodic.errors import PeriodicError
from django_periodic.remote import reporting
from django_periodic.store.database import reports

#: Seconds to wait for a node to record the id that the queue gave its task.
_TIME_TO_RECORD = 2


def _started(sender: Any, task_result: Any, **kwargs: Any) -> None:
    job, remote_id = task_result.task.module_path, str(task_result.id)
    backend = task_result.task.get_backend()
    is_inline = is_our_tasks_backend(backend) or type(backend).__name__ == "ImmediateBackend"
    if is_inline or job.startswith("django_periodic."):
        return
    if reporting.with_retries(lambda: reports.is_called_off(remote_id)):
        raise PeriodicError("Its run was revoked, or has expired.")  # the only way to stop it
    names = names_of_job(job)
    run = Q(remote_id=remote_id, job__in=names)
    deadline = time.monotonic() + _TIME_TO_RECORD
    while not reporting.watch(run, remote_id):
        if time.monotonic() > deadline or not reports.is_being_sent(names):
            reporting.watch(run, remote_id)
            return
        time.sleep(0.02)


def _finished(task_result: Any, **kwargs: Any) -> None:
    if task_result.status == "SUCCESSFUL":
        reporting.finish_watching(str(task_result.id), task_result.return_value, None)
    else:
        # Workers send this signal while they handle the exception.
        described = task_result.errors[-1].traceback if task_result.errors else "The task failed."
        error = sys.exception() or RuntimeError(described)
        ending = None if isinstance(error, Exception) else reporting.WORKER_STOPPED
        reporting.finish_watching(str(task_result.id), None, error, ending)


def connect() -> None:
    for package in tasks_packages():
        signals = importlib.import_module(f"{package.__name__}.signals")
        signals.task_started.connect(_started)
        signals.task_finished.connect(_finished)
