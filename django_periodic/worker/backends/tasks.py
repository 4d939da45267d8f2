"""Enqueues runs with django.tasks."""

import importlib
import sys
import uuid
from contextlib import nullcontext, suppress
from typing import Any

from django.db import DataError, Error, connections, router, transaction
from django.utils.module_loading import import_string

from django_periodic.core.discovery import tasks_package
from django_periodic.core.policies import Backend
from django_periodic.core.registry import JobDefinition
from django_periodic.core.statuses import Status
from django_periodic.core.tickets import Ticket
from django_periodic.models import Run
from django_periodic.models.routing import primary
from django_periodic.worker.backends.base import Host
from django_periodic.worker.backends.sender import Sender

#: The task that carries one of our own jobs. django.tasks knows a task by its import path.
_CARRIER = "django_periodic.remote.carrier.run"


def _is_kind(alias: str, path: str) -> bool:
    package = tasks_package()
    kind = import_string(f"{package.__name__}.backends.{path}")
    return isinstance(package.task_backends[alias], kind)


def runs_inline(alias: str) -> bool:
    return _is_kind(alias, "immediate.ImmediateBackend")


class TasksBackend(Sender):
    name = "tasks"

    def __init__(self, host: Host, alias: str) -> None:
        super().__init__(host)
        self._is_dummy = _is_kind(alias, "dummy.DummyBackend")
        self._alias, self._database = alias, None
        queue, stock = (
            tasks_package().task_backends[alias],
            sys.modules.get("django_tasks_db.backend"),
        )
        if stock and isinstance(queue, stock.DatabaseBackend):
            self._database = router.db_for_write(
                import_string("django_tasks_db.models.DBTaskResult")
            )
        #: With the queue in our own database, sending and recording it are one transaction.
        self._is_atomic = host.keeps_history and self._database == primary()

    def connect(self) -> None:
        if self._database:
            connection = connections[self._database]
            connection.queries_log.clear()
            if connection.connection is not None and not connection.is_usable():
                self.disconnect()
            connection.ensure_connection()
        elif not self.has_just_sent and (queue := self._queue()).supports_get_result:
            # There is no ping, but a queue that can say "no such result" is answering.
            errors = importlib.import_module(f"{tasks_package().__name__}.exceptions")
            with suppress(errors.TaskResultDoesNotExist, ValueError):
                queue.get_result(str(uuid.uuid4()))

    def _queue(self) -> Any:
        return tasks_package().task_backends[self._alias]

    def disconnect(self) -> None:
        connections.close_all()

    def send(self, ticket: Ticket, job: JobDefinition) -> None:
        task, args, kwargs = job.task, ticket.args, ticket.kwargs
        if job.kind != Backend.TASKS:
            task, args, kwargs = import_string(_CARRIER), [ticket.id], {}
        options = ticket.policy.options
        task = task.using(queue_name=options.get("queue"), priority=options.get("priority"))
        with transaction.atomic(primary()) if self._is_atomic else nullcontext():
            if self._is_atomic and not self._let_go(ticket):
                return  # revoked, or taken over, since the gate
            ticket.remote_id = str(task.enqueue(*args, **kwargs).id)
            if self._is_atomic:
                self._row(ticket).update(remote_id=ticket.remote_id)

    def _let_go(self, ticket: Ticket) -> bool:
        self._await_report(ticket, is_expected=True)
        ours = self._row(ticket).filter(status=Status.QUEUED, owner=ticket.owner)
        return bool(ours.update(owner=None, report_by=ticket.report_by))

    @staticmethod
    def _row(ticket: Ticket) -> Any:
        return Run._base_manager.using(primary()).filter(pk=ticket.id)

    def is_outage(self, error: Exception) -> bool:
        is_about_the_task = type(error).__name__.startswith("InvalidTask")
        if is_about_the_task or isinstance(error, TypeError | ValueError | DataError):
            return False
        return isinstance(error, Error) or self._database is None

    def can_resend(self, job: JobDefinition) -> bool:
        return self._is_atomic or job.kind != Backend.TASKS

    def will_report(self, job: JobDefinition) -> bool:
        return not self._is_dummy
