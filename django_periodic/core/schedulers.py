"""Finds the scheduler class that a setting or flag names."""

import functools
from typing import Any

from django.utils.module_loading import import_string

from django_periodic.core.conf import get_settings
from django_periodic.core.wording import show, suggest
from django_periodic.errors import ConfigurationError

_BUILT_IN = {
    "database": "django_periodic.beat.DatabaseScheduler",
    "shelve": "django_periodic.beat.PersistentScheduler",
    "memory": "django_periodic.beat.Scheduler",
}


def find_scheduler(name: str) -> Any:
    """Return the class for a built-in alias, an entry point or a dotted path."""
    if name in _BUILT_IN:
        return import_string(_BUILT_IN[name])
    from importlib.metadata import entry_points  # slow to import, and seldom needed

    aliases = entry_points(group="django_periodic.schedulers")
    try:
        is_alias = name in aliases.names
        found = aliases[name].load() if is_alias else import_string(name.replace(":", "."))
    except (ImportError, ValueError, TypeError) as error:
        hint = suggest(name, {*_BUILT_IN, *aliases.names})
        raise ConfigurationError(f"There is no scheduler {show(name)}: {error}.{hint}") from error
    if not (isinstance(found, type) and issubclass(found, find_scheduler("memory"))):
        raise ConfigurationError(
            f"{show(name)} is not a subclass of django_periodic.beat.Scheduler."
        )
    return found


@functools.cache
def uses_tables(name: str) -> bool:
    """Whether that scheduler reads the models. The default is answered without an import."""
    return name == "database" or find_scheduler(name).keeps_history


def require_database_scheduler(what: str = "One-off calls, manual runs and backfills") -> None:
    """Refuse to store what no scheduler would ever read."""
    if not uses_tables(name := get_settings().scheduler):
        raise ConfigurationError(f'{what} need the database scheduler, but SCHEDULER is "{name}".')
