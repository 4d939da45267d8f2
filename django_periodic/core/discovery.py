"""Finds every job: decorated functions, allowed commands, Celery and django.tasks tasks."""

import importlib
import importlib.util
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management import get_commands
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils.module_loading import autodiscover_modules, import_string

from django_periodic.core import registry
from django_periodic.core.backends import CELERY, TASKS
from django_periodic.core.commands import COMMAND_PREFIX, command_job
from django_periodic.core.conf import get_settings
from django_periodic.core.context import active_run
from django_periodic.core.queues import DEFAULT_QUEUE, QueueSet
from django_periodic.core.registry import JobDefinition
from django_periodic.core.wording import install_hint, show, suggest
from django_periodic.errors import ConfigurationError, UnknownJobError

#: The Celery task that carries one of our own jobs to a worker.
CARRIER_TASK = "django_periodic.run"
#: The header by which a Celery worker knows which run a message is for.
RUN_HEADER = "periodic_run_id"

_lock = threading.RLock()
_jobs: dict[str, JobDefinition] | None = None


def all_jobs() -> Mapping[str, JobDefinition]:
    """Return every job under its name and its aliases. It is cached until `forget_jobs`."""
    global _jobs
    if (jobs := _jobs) is None:
        # Outside the lock: an importing thread may be about to ask for it.
        autodiscover_modules("jobs", "tasks")
        with _lock:
            found = [*_django_tasks(), *_celery_tasks(), *_commands()]
            found += registry.decorated_jobs.values()
            named = {job.name: job for job in _with_aliases_of_entries(found)}
            jobs = _jobs = {alias: job for job in named.values() for alias in job.aliases} | named
    return jobs


def distinct_jobs() -> list[JobDefinition]:
    """Return each job once, in the order of their names."""
    return sorted(set(all_jobs().values()), key=lambda job: str(job.name))


def _with_aliases_of_entries(jobs: list[JobDefinition]) -> Iterator[JobDefinition]:
    """Give each job the aliases of the entry that is named after it."""
    aliases = {
        registry.job_name(declaration.target): declaration.fields["aliases"]
        for declaration in registry.decorated_entries.values()
        if "aliases" in declaration.fields and "name" not in declaration.fields
    }
    for job in jobs:
        more = aliases.get(job.name)
        yield replace(job, aliases=tuple(dict.fromkeys((*job.aliases, *more)))) if more else job


def get_job(name: str) -> JobDefinition:
    if job := all_jobs().get(name):
        return job
    command = name.removeprefix(COMMAND_PREFIX)
    if command in get_commands() and command not in get_settings().commands:
        advice = f' To run that command, list it in PERIODIC["COMMANDS"] as "{command}".'
    else:
        advice = suggest(name, all_jobs())
    raise UnknownJobError(f"No job is named {show(name)}.{advice}")


def names_of_job(name: str) -> tuple[str, ...]:
    """Return every name under which runs of this job may be stored."""
    return (job.name, *job.aliases) if (job := all_jobs().get(name)) else (name,)


def jobs_unlike_default(queues: QueueSet) -> list[str]:
    """Return the jobs whose own queue is in the set while the default one is not, or vice versa."""
    has_default, jobs = queues.has(DEFAULT_QUEUE), all_jobs().items()
    return [name for name, job in jobs if queues.has(job.default_policy.queue) != has_default]


def queue_of(job: str, queue: str) -> str:
    """Return the queue of an entry with these two fields."""
    known = all_jobs().get(job)
    return queue or (known.default_policy.queue if known else DEFAULT_QUEUE)


def import_job(modules: Iterable[str], name: str) -> JobDefinition:
    """Import these modules, and return a job that the node knows, importing no others if it can."""
    for module in modules:
        importlib.import_module(module)
    named = [job for job in registry.decorated_jobs.values() if name == job.name]
    if not named and (command := name.removeprefix(COMMAND_PREFIX)) in get_settings().commands:
        named = [command_job(command)] if command != name else []
    if not named and name not in all_jobs():
        import_urlconf()
    return named[-1] if named else get_job(name)


def import_urlconf() -> None:
    """Import the URLconf, so that the jobs and entries that views declare are registered.

    The system checks import it too, but the declarations must not depend on their having run.
    """
    if urlconf := getattr(settings, "ROOT_URLCONF", None):
        importlib.import_module(urlconf)


def forget_jobs() -> None:
    global _jobs
    _jobs = None


@receiver(setting_changed)
def _forget_jobs_with_settings(setting: str, **kwargs: Any) -> None:
    if setting in ("PERIODIC", "INSTALLED_APPS", "TASKS"):
        forget_jobs()


def _commands() -> Iterator[JobDefinition]:
    return (command_job(name) for name in get_settings().commands if name in get_commands())


def celery_app() -> Any:
    if importlib.util.find_spec("celery") is None:
        raise ConfigurationError(f"Celery is not installed. {install_hint('celery')}")
    if (path := get_settings().celery_app) is None:
        return importlib.import_module("celery").current_app._get_current_object()
    try:
        app = import_string(path.replace(":", "."))
    except ImportError as error:
        raise ConfigurationError(f"CELERY_APP is {show(path)}: {error}.") from error
    if not hasattr(app, "send_task"):
        raise ConfigurationError(f'CELERY_APP is {show(path)}, not an app like "shop.celery.app".')
    return app


def check_celery(job: JobDefinition) -> None:
    """Raise if there is no Celery app to send the job to."""
    celery_app()


def _import_celery_modules(app: Any) -> None:
    # Celery would first set Django up again, which resets logging, and then run the checks.
    fixup = importlib.import_module("celery.fixups.django").DjangoWorkerFixup
    validate_models, fixup.validate_models = fixup.validate_models, lambda self: None
    try:
        app.loader.import_default_modules()
    finally:
        fixup.validate_models = validate_models


def _celery_tasks() -> Iterator[JobDefinition]:
    if "celery" in sys.modules or get_settings().celery_app:
        app = celery_app()
        if not getattr(app, "_periodic_imported", False):
            app._periodic_imported = True
            _import_celery_modules(app)
        for name, task in app.tasks.items():
            # Celery's other built-ins run whatever task their arguments name.
            is_built_in = name.startswith("celery.") and name != "celery.backend_cleanup"
            if name != CARRIER_TASK and not is_built_in:
                yield JobDefinition(name=name, call=task, function=task.run, kind=CELERY, task=task)
    for name in get_settings().celery_tasks:
        yield JobDefinition(name=name, call=None, kind=CELERY)


def tasks_packages() -> list[ModuleType]:
    """Return Django's tasks package and its backport, or the one of them that is installed."""
    names = [name for name in ("django.tasks", "django_tasks") if importlib.util.find_spec(name)]
    if not names:
        hint = install_hint("tasks")
        raise ConfigurationError(f"django.tasks needs Django 6 or a backport. {hint}")
    return [importlib.import_module(name) for name in names]


def tasks_package(alias: str = "default") -> ModuleType:
    """Return the package on which this backend in TASKS is built. Django 6 can have both."""
    first, *others = tasks_packages()
    for package in others:
        base = import_string(f"{package.__name__}.backends.base.BaseTaskBackend")
        with suppress(ImportError, KeyError):  # `tasks_backend` reports that
            if issubclass(import_string(settings.TASKS[alias]["BACKEND"]), base):
                return package
    return first


def tasks_backend(job: JobDefinition) -> Any:
    """Return the django.tasks backend that this job's runs go to."""
    alias = job.task.backend if job.kind == TASKS else "default"
    try:
        return tasks_package(alias).task_backends[alias]
    except ImproperlyConfigured as error:
        raise ConfigurationError(f'TASKS["{alias}"] cannot be used: {error}') from error


def is_our_tasks_backend(backend: Any) -> bool:
    """Whether a backend of django.tasks is `TaskBackend`, whose worker is a node."""
    return hasattr(backend, "call_on_node")


def _call_django_task(task: Any, /, *args: Any, **kwargs: Any) -> Any:
    if record := (run := active_run.get()) and run._record:
        alias: Any = record.task.get("backend") if isinstance(record.task, dict) else None
        alias = alias if alias in list(getattr(settings, "TASKS", ())) else task.backend
        if is_our_tasks_backend(backend := tasks_package(alias).task_backends[alias]):
            return backend.call_on_node(task, record, args, kwargs)
    if not task.takes_context:
        return task.func(*args, **kwargs)
    package = tasks_package(task.backend)
    dummy = import_string(f"{package.__name__}.backends.dummy.DummyBackend")
    result = dummy(task.backend, {"QUEUES": []}).enqueue(task, args, kwargs)
    return task.func(package.TaskContext(task_result=result), *args, **kwargs)


def _defaults_of(task: Any) -> dict[str, Any]:
    """Return a task's queue if it is ours. The queues of another backend are for its workers."""
    with suppress(ImproperlyConfigured):  # `tasks_backend` reports that
        if is_our_tasks_backend(task.get_backend()):
            return {"queue": task.queue_name}
    return {}


def _django_tasks() -> Iterator[JobDefinition]:
    """Yield the django.tasks tasks by searching imported modules, since it keeps no registry."""
    bases = (sys.modules.get(f"{package}.base") for package in ("django.tasks", "django_tasks"))
    if not (classes := tuple(base.Task for base in bases if base)):
        return
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("django_periodic."):
            continue
        for task in list(getattr(module, "__dict__", {}).values()):
            # Asking the type, not the object, leaves lazy objects unevaluated.
            if issubclass(type(task), classes) and task.func.__module__ == module_name:
                yield JobDefinition(
                    name=task.module_path,
                    defaults=_defaults_of(task),
                    call=partial(_call_django_task, task),
                    function=task.func,
                    kind=TASKS,
                    task=task,
                    implicit_parameters=int(task.takes_context),
                )
