"""Publishes runs to Celery."""

import threading
import uuid
from contextlib import suppress
from typing import Any

from celery.signals import after_task_publish
from kombu.exceptions import OperationalError

from django_periodic.backends.base import BackendContext
from django_periodic.backends.sender import Sender
from django_periodic.core.backends import CELERY
from django_periodic.core.discovery import CARRIER_TASK, RUN_HEADER, celery_app
from django_periodic.core.registry import JobDefinition
from django_periodic.core.statuses import Status
from django_periodic.core.tuning import BROKER_TIMEOUT
from django_periodic.engine.runs import Outcome, RunRecord

_REPR_LENGTH = 1024
#: For each kind of transport. Left alone, a publish blocks for most of a minute on a frozen broker.
_SHORT_TIMEOUTS = {
    "redis": {
        "max_retries": 0,
        "socket_timeout": BROKER_TIMEOUT,
        "socket_connect_timeout": BROKER_TIMEOUT,
    },
    "amqp": {
        "max_retries": 0,
        "read_timeout": BROKER_TIMEOUT,
        "write_timeout": BROKER_TIMEOUT,
        "confirm_publish": True,
    },
}
_NOT_PUBLISHED = "The task's class did not publish it, as one that allows a single instance does."


class CeleryBackend(Sender):
    name = "celery"

    def __init__(self, context: BackendContext, variant: str = "") -> None:
        super().__init__(context)
        self._app = celery_app()
        self._connection: Any = None
        self._producer: Any = None
        self._published = 0
        after_task_publish.connect(self._note_publish)

    def connect(self) -> None:
        if (self._producer and self.has_just_sent) or self._app.conf.task_always_eager:
            return
        self.disconnect()
        # The object is kept, because it remembers which of several brokers answered last.
        if self._connection is None:
            self._connection = self._app.connection_for_write(connect_timeout=BROKER_TIMEOUT)
            kind = self._connection.get_transport_cls().driver_type
            # A new dict, since this one may be the app's own.
            own = self._connection.transport_options
            self._connection.transport_options = {**own, **_SHORT_TIMEOUTS.get(kind, {})}
        others = max(len(self._connection.alt) - 1, 0)  # each broker is tried once
        self._connection.ensure_connection(max_retries=others, interval_start=0, interval_max=0)
        self._producer = self._app.amqp.Producer(self._connection.channel(), auto_declare=False)
        if not self._app.conf.get("result_backend_thread_safe"):
            # This thread reads no results, and subscribing to them blocks on a dead backend.
            self._app.backend.on_task_call = lambda producer, task_id: None

    def disconnect(self) -> None:
        self._producer = None
        if self._connection is not None:
            with suppress(Exception):  # a broken connection may fail to close in any way
                self._connection.release()

    def close(self) -> None:
        super().close()
        if not self._under_way:
            self.disconnect()

    def new_remote_id(self) -> str:
        return str(uuid.uuid4())

    def send(self, run: RunRecord, job: JobDefinition) -> Outcome:
        options, name, args, kwargs = self._options(run), job.name, run.args, run.kwargs
        if job.kind != CELERY:
            options |= {"shadow": job.name, "route_name": job.name}
            name, args, kwargs = CARRIER_TASK, [run.id], {}
        # Celery's own way to abridge arguments is slow, and these are small.
        options |= {
            "argsrepr": repr(args)[:_REPR_LENGTH],
            "kwargsrepr": repr(kwargs)[:_REPR_LENGTH],
        }
        if name in self._app.tasks and job.call:
            published = self._published
            result = self._app.tasks[name].apply_async(args, kwargs, **options)
            if self._published == published and getattr(result, "id", None) != run.remote_id:
                return run.ended(Status.SKIPPED, self._clock.now(), _NOT_PUBLISHED)
        else:
            self._app.send_task(name, args, kwargs, **options)
        return self.sent(run, will_report=job.call is not None)

    def _note_publish(self, **kwargs: Any) -> None:
        self._published += threading.current_thread() in self._threads

    def _options(self, run: RunRecord) -> dict[str, Any]:
        options = dict(run.policy.options)
        options["headers"] = {**options.get("headers", {}), "periodic_task_name": run.name}
        if self.context.keeps_history:
            options["headers"][RUN_HEADER] = run.id
        if run.expires_at:
            options["expires"] = run.expires_at
        if timeout := run.policy.timeout:
            options["soft_time_limit"] = timeout.total_seconds()
            options["time_limit"] = (timeout + self.context.settings.kill_grace).total_seconds()
        return options | {
            "task_id": run.remote_id,
            "producer": self._producer,
            "retry": False,
            "add_to_parent": False,
            "confirm_timeout": BROKER_TIMEOUT,
        }

    def is_outage(self, error: Exception) -> bool:
        if self._connection is None:
            return False
        kinds = (*self._connection.connection_errors, *self._connection.channel_errors)
        return isinstance(error, (OperationalError, OSError, *kinds))

    def can_resend(self, job: JobDefinition) -> bool:
        return job.kind != CELERY
