"""Finds every job: decorated functions, allowed commands, Celery and django.tasks tasks."""

import importlib
import importlib.util
import sys
import threading
from collections.abc import Iterator, Mapping
from functools import partial
from types import ModuleType
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command, get_commands, load_command_class
from django.core.management.base import BaseCommand, CommandError
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils.module_loading import autodiscover_modules, import_string

from django_periodic.core import registry
from django_periodic.core.backends import CELERY, TASKS
from django_periodic.core.conf import get_settings
from django_periodic.core.registry import JobDefinition
from django_periodic.core.wording import install_hint, show, suggest
from django_periodic.errors import ConfigurationError, UnknownJobError

COMMAND_PREFIX = "command:"
#: The Celery task that carries one of our own jobs to a worker.
CARRIER_TASK = "django_periodic.run"
#: The header by which a Celery worker knows which run a message is for.
RUN_HEADER = "periodic_run_id"

_lock = threading.RLock()
_jobs: dict[str, JobDefinition] | None = None


def all_jobs() -> Mapping[str, JobDefinition]:
    """Return every job by name. The result is cached until `forget_jobs` is called."""
    global _jobs
    if (jobs := _jobs) is None:
        # Outside the lock: an importing thread may be about to ask for it.
        autodiscover_modules("jobs", "tasks")
        with _lock:
            found = [*_django_tasks(), *_celery_tasks(), *_commands()]
            found += registry.decorated_jobs.values()
            jobs = _jobs = {job.name: job for job in found}
    return jobs


def get_job(name: str) -> JobDefinition:
    if job := all_jobs().get(name):
        return job
    command = name.removeprefix(COMMAND_PREFIX)
    if command in get_commands() and command not in get_settings().commands:
        advice = f' To run that command, list it in PERIODIC["COMMANDS"] as "{command}".'
    else:
        advice = suggest(name, all_jobs())
    raise UnknownJobError(f"No job is named {show(name)}.{advice}")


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


def _load_command(name: str) -> BaseCommand:
    return load_command_class(get_commands()[name], name)


def _run_command(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return call_command(name, *map(str, args), **kwargs)


def check_command_arguments(name: str, args: list[Any], kwargs: dict[str, Any]) -> None:
    """Raise `TypeError` if the arguments do not fit a management command.

    Django parses them for a copy of the command that does nothing.
    """
    if exits := {"-h", "--help", "--version"}.intersection(map(str, args)):
        raise TypeError(f"{exits.pop()} would not run the command")
    command = _load_command(name)
    vars(command)["execute"] = lambda *args, **options: None
    try:
        call_command(command, *map(str, args), **kwargs)
    except (CommandError, SystemExit) as error:
        raise TypeError(str(error).removeprefix("Error: ")) from None
    except (
        Exception
    ) as error:  # an argument's `type=` is the command's code, and may raise anything
        raise TypeError(f"{type(error).__name__}: {error}") from error


def _commands() -> Iterator[JobDefinition]:
    for name in get_settings().commands:
        if name in get_commands():
            yield JobDefinition(
                name=COMMAND_PREFIX + name,
                call=partial(_run_command, name),
                check_arguments=partial(check_command_arguments, name),
                summary=str(_load_command(name).help),
            )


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


def tasks_package() -> ModuleType:
    """Return Django's tasks package, or else its backport."""
    for name in ("django.tasks", "django_tasks"):
        if importlib.util.find_spec(name):
            return importlib.import_module(name)
    raise ConfigurationError(f"django.tasks needs Django 6 or a backport. {install_hint('tasks')}")


def tasks_backend(job: JobDefinition) -> Any:
    """Return the django.tasks backend that this job's runs go to."""
    alias = job.task.backend if job.kind == TASKS else "default"
    try:
        return tasks_package().task_backends[alias]
    except ImproperlyConfigured as error:
        raise ConfigurationError(f'TASKS["{alias}"] cannot be used: {error}') from error


def _call_django_task(task: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not task.takes_context:
        return task.call(*args, **kwargs)
    package = tasks_package()
    dummy = import_string(f"{package.__name__}.backends.dummy.DummyBackend")
    result = dummy(task.backend, {"QUEUES": []}).enqueue(task, args, kwargs)
    return task.call(package.TaskContext(task_result=result), *args, **kwargs)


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
                    call=partial(_call_django_task, task),
                    function=task.func,
                    kind=TASKS,
                    task=task,
                    implicit_parameters=int(task.takes_context),
                )
