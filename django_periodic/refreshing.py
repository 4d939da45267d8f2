"""`refresh`, which brings a family's entries up to date without waiting for a node."""

from typing import Any

from django_periodic.core.declarations import declared_families
from django_periodic.core.families import key_of
from django_periodic.core.schedulers import require_database_scheduler
from django_periodic.core.validation import InvalidFieldsError
from django_periodic.core.wording import show, suggest
from django_periodic.errors import PeriodicError
from django_periodic.schedules import parent_in


def refresh(name: str, obj: Any = None) -> None:
    """Create, update or retire the entry of one object or key, or with none, those of all.

    It is part of the caller's transaction, and covers the families that run after this one.
    """
    # This module is imported before the apps are loaded.
    from django_periodic.store.database.families import Refresh, note_declared

    require_database_scheduler("Families")
    families = declared_families()
    if not isinstance(name, str) or name not in families:
        problem = f"No entry named {show(name)} is declared with for_each."
        raise InvalidFieldsError({"name": problem + suggest(name, families)})
    try:
        key = None if obj is None else key_of(obj)
    except ValueError as error:
        raise InvalidFieldsError({"obj": str(error)}) from None
    done: dict[str | None, Refresh] = {}
    for family in families.values():  # parents come first
        if family.name == name or parent_in(family.template["schedule"]) in done:
            note_declared(family)
            done[family.name] = Refresh(family, families, key)
            done[family.name].follow_objects()
    for each in reversed(done.values()):
        each.departures.retire()
    for each in done.values():
        if each.errors:
            raise PeriodicError(each.problem) from each.errors[0][1]
