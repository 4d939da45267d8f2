"""The parts of django.tasks that the backend needs, from Django itself or else the backport."""

from importlib import import_module

from django.utils.module_loading import import_string

from django_periodic.core.discovery import tasks_packages

_name = tasks_packages()[0].__name__
base, signals = import_module(f"{_name}.base"), import_module(f"{_name}.signals")
exceptions = import_module(f"{_name}.exceptions")
import_module(f"{_name}.checks")  # the backport does not register them by itself
BaseTaskBackend = import_string(f"{_name}.backends.base.BaseTaskBackend")
InvalidTask = getattr(exceptions, "InvalidTask", None) or exceptions.InvalidTaskError
normalize_json = base.normalize_json
