"""Brings the declared entries in line with the declarations that rule."""

import logging
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import partial
from itertools import chain, product
from typing import Any

from django_periodic.core.declarations import Declarations, fields_from_json, fields_to_json
from django_periodic.core.discovery import names_of_job
from django_periodic.core.validation import ENTRY_FIELDS, TIMING_FIELDS, empty_entry
from django_periodic.models import Entry, chains
from django_periodic.store.database import incidents
from django_periodic.store.database.batches import isolate
from django_periodic.store.database.sql import locking, rows

logger = logging.getLogger("django_periodic")

Row = dict[str, Any]
COLUMNS = ("id", "family", "declared_name", "declared", "retired", *ENTRY_FIELDS)
_BY_CODE = "its declaration in code"


def reconcile(declared: Declarations, is_disputed: bool, now: datetime) -> bool:
    """Return False, with nothing written, if somebody holds one of the rows.

    `is_disputed` says that the declarations which ruled until now are still on a live node.
    """
    ours = rows(Entry).filter(declared_name__isnull=False)
    stored = list(locking(ours).values(*COLUMNS))
    if len(stored) < ours.count():
        return False
    matched = _match(declared, stored)
    taken = {row["id"] for row in matched.values()}
    kept, keys = set(taken), {row["declared_name"] for row in stored}
    created: list[Row] = []
    renamed: dict[str, str] = {}

    def follow_code(names: Sequence[str]) -> None:
        new = []
        for name in names:
            values, aliases = declared[name], declared.aliases.get(name, ())
            if (row := matched.get(name) or _namesake(name, aliases)) is None:
                new.append(new_entry(values, now, declared_name=name))
            elif name not in matched and row["id"] in taken:
                logger.error("Entry %r is not created: another was renamed to that name.", name)
            else:
                changes = changes_to(row, values, now, aliases)
                if (key := _key(row, name, aliases, keys)) != row["declared_name"]:
                    changes["declared_name"] = key
                if changes:
                    rows(Entry, [row["id"]]).update(**changes)
                    renamed.update({row["name"]: name} if "name" in changes else {})
                kept.add(row["id"])
        rows(Entry).bulk_create(new, batch_size=100)
        created.extend(declared[entry.name] for entry in new)

    isolate(list(declared), follow_code, partial(logger.error, "Entry %r cannot follow code: %s"))
    for old, new in renamed.items():
        chains.follow_rename(old, new)
    edited = ours.filter(needs_planning__isnull=False, schedule__icontains="after")
    for pk, schedule in edited.values_list("id", "schedule"):
        chains.link_now({pk: schedule})
    dropped = [row for row in stored if row["id"] not in kept and not row["retired"]]
    rows(Entry, [row["id"] for row in dropped]).update(retired=True, changed_at=now)
    note = partial(incidents.note_retired, created=created, is_disputed=is_disputed, now=now)
    isolate(dropped, note, lambda row, cause: logger.error("Entry %r is retired.", row["name"]))
    return True


def _last_declared_name(row: Row) -> Any:
    """Return the name that code last gave the row. After a rename, `declared_name` is the alias."""
    return fields_from_json(row["declared"])["name"]


def _match(declared: Declarations, stored: Sequence[Row]) -> dict[str, Row]:
    """Return the row of each declaration that has one. Names come before aliases."""
    by_key = {row["declared_name"]: row for row in stored}
    # Of two rows with one last name, the one that has never been renamed comes last, and wins.
    ordered = sorted(stored, key=lambda row: row["declared_name"] == _last_declared_name(row))
    by_last_name = {str(_last_declared_name(row)): row for row in ordered}
    names = [(name, name) for name in declared]
    aliases = [(name, alias) for name, old in declared.aliases.items() for alias in old]
    matched: dict[str, Row] = {}
    taken = set()
    for index, (name, stored_as) in chain(
        *(product([by_last_name, by_key], each) for each in (names, aliases))
    ):
        if (row := index.get(stored_as)) is None or row["id"] in taken:
            continue
        if name not in matched:
            matched[name] = row
            taken.add(row["id"])
        elif not row["retired"]:
            logger.warning("Entry %r exists already, so it does not take over %r.", name, stored_as)
    return matched


def _namesake(name: str, aliases: Sequence[str]) -> Row | None:
    """Return the entry with this name or an alias that somebody made before code declared it."""
    named = (
        rows(Entry)
        .filter(name__in=[name, *aliases], family=None)
        .select_for_update()
        .values(*COLUMNS)
    )
    found = [row for row in named if row["name"] not in aliases or not row["declared_name"]]
    return min(found, key=lambda row: row["name"] in aliases, default=None)


def _key(row: Row, name: str, aliases: Sequence[str], in_use: Collection[str]) -> str:
    """Return the row's `declared_name`: a former name while one is listed, for a rollback."""
    former = [row["declared_name"], _last_declared_name(row)]
    if row["declared_name"] not in (name, None):
        former += [alias for alias in aliases if alias not in in_use]
    return next((each for each in former if each in aliases), name)


def new_entry(values: Mapping[str, Any], now: datetime, **origin: Any) -> Entry:
    """Return the row for fields that code declares. `origin` says which declaration it is."""
    by = "" if values["enabled"] else _BY_CODE
    return Entry(**values, **origin, declared=fields_to_json(values), paused_by=by, changed_at=now)


def changes_to(
    row: Row, values: Mapping[str, Any], now: datetime, aliases: Sequence[str] = ()
) -> dict[str, Any]:
    """Return what to write. A field follows code for as long as it equals what code said last."""
    name = values["name"]
    before = fields_from_json(row["declared"]) if row["declared"] else empty_entry()
    changes = {
        field: values[field]
        for field in ENTRY_FIELDS
        if before[field] == row[field] != values[field]
    }
    if row["name"] in aliases:
        changes["name"] = name
    if row["job"] in names_of_job(values["job"])[1:] and row["job"] != values["job"]:
        changes["job"] = values["job"]
    if "name" in changes and rows(Entry).filter(name=name).exclude(id=row["id"]).exists():
        logger.error("Entry %r keeps its name, since another entry is named %r.", row["name"], name)
        del changes["name"]
    if not row["declared"]:
        logger.warning("Entry %r is now declared in code; where it differs, it overrides.", name)
    if row["retired"] or changes.keys() & TIMING_FIELDS:
        changes |= {"retired": False, "changed_at": now}
    if changes.get("enabled") is False:
        changes["paused_by"] = _BY_CODE
    if row["declared"] != (code := fields_to_json(values)):
        changes["declared"] = code
    return changes
