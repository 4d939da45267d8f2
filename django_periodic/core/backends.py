"""The registry of backends, each with what it can do.

The validator, the models and the checks ask these descriptions. The classes that do the work are
named by path, so that asking does not import Celery.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.utils.translation import gettext_lazy as _

THREAD, PROCESS, ISOLATED, ASYNCIO = "thread", "process", "isolated", "asyncio"
CELERY, TASKS = "celery", "tasks"


@dataclass(frozen=True, kw_only=True)
class BackendSpec:
    """What a backend can do, and where its code is."""

    name: str
    label: Any
    #: The path of its subclass of `backends.base.Backend`.
    implementation: str
    #: The path of a function that takes a job, and raises if the backend is not set up for it.
    setup_check: str = ""
    #: Why it cannot enforce a `timeout`; empty if it can.
    timeout_refusal: str = ""
    #: Whether it can stop a job that does not ask whether to, as `overlap="replace"` requires.
    can_kill: bool = False
    #: Whether it hands runs to another system, whose workers report into the tables.
    is_remote: bool = False
    #: Whether it is slow to start, and is therefore started before its first run is due.
    needs_warming_up: bool = False
    needs_posix: bool = False
    #: Whether it runs an event loop. It then takes only `async def` jobs, and cannot bear gevent.
    is_async: bool = False
    #: The types beyond JSON that its messages can carry to the other system's own tasks.
    message_types: tuple[type, ...] = ()
    #: The keys that it takes in `options`, with their types.
    options: Mapping[str, type] = field(default_factory=dict)


BACKENDS = {
    spec.name: spec
    for spec in (
        BackendSpec(
            name=THREAD,
            label=_("thread"),
            implementation="django_periodic.backends.thread.ThreadBackend",
            timeout_refusal='A thread cannot be killed; use the "process" backend for a timeout.',
        ),
        BackendSpec(
            name=PROCESS,
            label=_("process"),
            implementation="django_periodic.backends.process.ProcessBackend",
            can_kill=True,
            needs_warming_up=True,
            needs_posix=True,
        ),
        BackendSpec(
            name=ISOLATED,
            label=_("isolated"),
            implementation="django_periodic.backends.isolated.IsolatedBackend",
            can_kill=True,
            needs_warming_up=True,
            needs_posix=True,
        ),
        BackendSpec(
            name=ASYNCIO,
            label=_("asyncio"),
            implementation="django_periodic.backends.event_loop.AsyncioBackend",
            can_kill=True,
            is_async=True,
        ),
        BackendSpec(
            name=CELERY,
            label=_("Celery"),
            implementation="django_periodic.backends.celery.CeleryBackend",
            setup_check="django_periodic.core.discovery.check_celery",
            is_remote=True,
            message_types=(date, time, UUID, Decimal),
            options={
                "queue": str,
                "exchange": str,
                "routing_key": str,
                "priority": int,
                "headers": dict,
            },
        ),
        BackendSpec(
            name=TASKS,
            label=_("django.tasks"),
            implementation="django_periodic.backends.tasks.TasksBackend",
            setup_check="django_periodic.core.discovery.tasks_backend",
            timeout_refusal='django.tasks cannot enforce a timeout; use "process" or "celery".',
            is_remote=True,
            options={"queue": str, "priority": int},
        ),
    )
}


def backend_choices() -> list[tuple[str, Any]]:
    return [(spec.name, spec.label) for spec in BACKENDS.values()]


def platform_problem(backend: str) -> str:
    """Say why this machine cannot run the backend, or nothing if it can."""
    if BACKENDS[backend].needs_posix and sys.platform == "win32":
        needed = ", which a timeout needs," if backend == PROCESS else ""
        return f'The "{backend}" backend{needed} does not work on Windows.'
    gevent = sys.modules.get("gevent.monkey")
    if BACKENDS[backend].is_async and gevent and gevent.is_module_patched("threading"):
        return f'The "{backend}" backend needs a real thread, and gevent has patched threading.'
    return ""
