"""Brings declared entries in line with code, leaving alone what people have changed."""

import logging
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from django_periodic.core.declarations import fields_from_json, fields_to_json
from django_periodic.core.validation import ENTRY_FIELDS, TIMING_FIELDS, empty_entry
from django_periodic.models import Entry
from django_periodic.store.sessions import Among, locking, rows

logger = logging.getLogger("django_periodic")

_COLUMNS = ("id", "declared_name", "declared", "retired", *ENTRY_FIELDS)


def reconcile(declared: Mapping[str, Mapping[str, Any]], now: datetime) -> bool:
    """Within a transaction. False, with nothing written, if somebody holds one of the rows."""
    ours = rows(Entry).filter(declared_name__isnull=False)
    stored = {row["declared_name"]: row for row in locking(ours).values(*_COLUMNS)}
    if len(stored) < ours.values("declared_name").distinct().count():
        return False
    dropped = [row["id"] for name, row in stored.items() if name not in declared]
    rows(Entry).filter(Among("id", dropped), retired=False).update(retired=True, changed_at=now)
    new = []
    for name, values in declared.items():
        row = stored.get(name) or _namesake(name)
        if row is None:
            code = {"declared_name": name, "declared": fields_to_json(values)}
            new.append(Entry(**values, **code, changed_at=now))
        elif row["declared_name"] != name and row["declared_name"] in declared:
            logger.error("Entry %r is not created: another was renamed to that name.", name)
        elif changes := _changes(row, name, values, now):
            rows(Entry).filter(id=row["id"]).update(**changes)
    rows(Entry).bulk_create(new, batch_size=100)
    return True


def _namesake(name: str) -> dict[str, Any] | None:
    """An entry of this name that somebody made before code declared it."""
    found = list(rows(Entry).filter(name=name).select_for_update().values(*_COLUMNS))
    return found[0] if found else None


def _changes(
    row: Mapping[str, Any], name: str, values: Mapping[str, Any], now: datetime
) -> dict[str, Any]:
    """A field follows code for as long as it equals what code said last."""
    before = fields_from_json(row["declared"]) if row["declared"] else empty_entry()
    changes = {
        field: values[field]
        for field in ENTRY_FIELDS
        if before[field] == row[field] != values[field]
    }
    if not row["declared"]:
        logger.warning("Entry %r is now declared in code; where it differs, it overrides.", name)
    if row["retired"] or changes.keys() & TIMING_FIELDS:
        changes |= {"retired": False, "changed_at": now}
    if row["declared"] != (code := fields_to_json(values)):
        changes |= {"declared_name": name, "declared": code}
    return changes
