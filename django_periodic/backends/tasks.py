"""Enqueues runs with django.tasks."""

import importlib
import sys
import uuid
from contextlib import suppress
from typing import Any

from django.db import DataError, Error, connections, router, transaction
from django.utils.module_loading import import_string

from django_periodic.backends.base import BackendContext
from django_periodic.backends.sender import Sender
from django_periodic.core.backends import TASKS, THREAD
from django_periodic.core.discovery import is_our_tasks_backend, tasks_backend, tasks_package
from django_periodic.core.registry import JobDefinition
from django_periodic.core.statuses import Status
from django_periodic.engine.runs import Outcome, RunRecord
from django_periodic.models import Run
from django_periodic.models.guards import unindexed
from django_periodic.models.routing import primary

#: The task that carries one of our own jobs. django.tasks knows a task by its import path.
_CARRIER = "django_periodic.remote.carrier.run"


def _is_kind(alias: str, path: str) -> bool:
    package = tasks_package(alias)
    kind = import_string(f"{package.__name__}.backends.{path}")
    return isinstance(package.task_backends[alias], kind)


class TasksBackend(Sender):
    name = "tasks"

    @classmethod
    def destination(cls, job: JobDefinition) -> tuple[str, str]:
        """Give each alias in TASKS a sender. If it has no worker of its own, our threads serve."""
        queue = tasks_backend(job)
        is_local = is_our_tasks_backend(queue) or _is_kind(
            queue.alias, "immediate.ImmediateBackend"
        )
        return (THREAD, "") if is_local else (TASKS, queue.alias)

    def __init__(self, context: BackendContext, alias: str) -> None:
        super().__init__(context)
        self._is_dummy = _is_kind(alias, "dummy.DummyBackend")
        self._alias, self._database = alias, None
        queue, stock = (
            tasks_package(alias).task_backends[alias],
            sys.modules.get("django_tasks_db.backend"),
        )
        if stock and isinstance(queue, stock.DatabaseBackend):
            self._database = router.db_for_write(
                import_string("django_tasks_db.models.DBTaskResult")
            )
        #: With the queue in our own database, sending and recording it are one transaction.
        self._is_atomic = context.keeps_history and self._database == primary()

    def connect(self) -> None:
        if self._database:
            connection = connections[self._database]
            connection.queries_log.clear()
            if connection.connection is not None and not connection.is_usable():
                self.disconnect()
            connection.ensure_connection()
        elif not self.has_just_sent and (queue := self._queue()).supports_get_result:
            # There is no ping, but a queue that can say "no such result" is answering.
            errors = importlib.import_module(f"{tasks_package(self._alias).__name__}.exceptions")
            with suppress(errors.TaskResultDoesNotExist, ValueError):
                queue.get_result(str(uuid.uuid4()))

    def _queue(self) -> Any:
        return tasks_package(self._alias).task_backends[self._alias]

    def disconnect(self) -> None:
        connections.close_all()

    def send(self, run: RunRecord, job: JobDefinition) -> Outcome:
        task, args, kwargs = job.task, run.args, run.kwargs
        if job.kind != TASKS:
            task, args, kwargs = import_string(_CARRIER), [run.id], {}
        options = run.policy.options
        task = task.using(queue_name=options.get("queue"), priority=options.get("priority"))
        outcome = self.sent(run, will_report=not self._is_dummy)
        if not self._is_atomic:
            return outcome._replace(remote_id=str(task.enqueue(*args, **kwargs).id))
        row = Run._base_manager.using(primary()).filter(pk=run.id)
        with transaction.atomic(primary()):
            # It may have been revoked, or taken over, since it was admitted.
            ours = row.filter(unindexed(status=Status.QUEUED, owner=run.owner))
            if ours.update(owner=None, report_by=outcome.report_by):
                outcome = outcome._replace(remote_id=str(task.enqueue(*args, **kwargs).id))
                row.update(remote_id=outcome.remote_id)
        return outcome

    def is_outage(self, error: Exception) -> bool:
        is_about_the_task = type(error).__name__.startswith("InvalidTask")
        if is_about_the_task or isinstance(error, TypeError | ValueError | DataError):
            return False
        return isinstance(error, Error) or self._database is None

    def can_resend(self, job: JobDefinition) -> bool:
        return self._is_atomic or job.kind != TASKS
