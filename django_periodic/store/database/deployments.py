"""Decides whose declarations rule, and brings the declared entries in line with them."""

import json
import logging
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from django_periodic.core.declarations import fields_from_json, fields_to_json
from django_periodic.core.validation import ENTRY_FIELDS, TIMING_FIELDS, empty_entry
from django_periodic.engine.planning import stable_number
from django_periodic.models import Deployment, Entry
from django_periodic.store.base import Declarations
from django_periodic.store.database.batches import isolate
from django_periodic.store.database.sql import lock_ids, locking, rows, transaction

logger = logging.getLogger("django_periodic")

_COLUMNS = ("id", "declared_name", "declared", "retired", *ENTRY_FIELDS)


class DeploymentRecord(NamedTuple):
    rank: int
    is_applied: bool
    last_seen_at: datetime


class DeployedCode:
    """The set of declarations that this node carries."""

    def __init__(self, declared: Declarations) -> None:
        self._declared, self._has_reconciled = declared, False
        code = {name: fields_to_json(values) for name, values in declared.items()}
        self.id = stable_number(json.dumps(code, sort_keys=True))

    def read_all(self) -> dict[int, DeploymentRecord]:
        """Return every set that some node has carried. A spoiled rank counts as the lowest."""
        return {
            pk: DeploymentRecord(rank if type(rank) is int and 0 < rank < 2**62 else 0, *rest)
            for pk, rank, *rest in rows(Deployment).values_list("id", *DeploymentRecord._fields)
        }

    def register(self, now: datetime) -> None:
        """Rank this set above all others, unless it has been seen before."""
        rank = max((record.rank for record in self.read_all().values()), default=0) + 1
        new = Deployment(id=self.id, rank=rank, last_seen_at=now)
        rows(Deployment).bulk_create([new], ignore_conflicts=True)

    def apply_if_ruling(
        self, carried: Collection[int], records: Mapping[int, DeploymentRecord], now: datetime
    ) -> None:
        """Of the sets that live nodes carry, the one that was first seen most recently rules."""
        if (own := records.get(self.id)) is None:  # the table was emptied
            self.register(now)
            return
        ranks = [(records[pk].rank, pk) for pk in records if pk in carried]
        is_outranked = any(rank > (own.rank, self.id) for rank in ranks)
        if is_outranked or (own.is_applied and self._has_reconciled):
            return
        with transaction():  # if somebody holds a row, the next heartbeat tries again
            is_alone = len(lock_ids(rows(Deployment))) == rows(Deployment).count()
            if not (is_alone and _reconcile(self._declared, now)):
                return
            rows(Deployment).filter(is_applied=True).update(is_applied=False)
            rows(Deployment, [self.id]).update(is_applied=True)
        self._has_reconciled = True


def _reconcile(declared: Declarations, now: datetime) -> bool:
    """Return False, with nothing written, if somebody holds one of the rows."""
    ours = rows(Entry).filter(declared_name__isnull=False)
    stored = {row["declared_name"]: row for row in locking(ours).values(*_COLUMNS)}
    if len(stored) < ours.values("declared_name").distinct().count():
        return False
    dropped = [row["id"] for name, row in stored.items() if name not in declared]
    rows(Entry, dropped).filter(retired=False).update(retired=True, changed_at=now)

    def follow_code(names: Sequence[str]) -> None:
        new = []
        for name in names:
            row, values = stored.get(name) or _namesake(name), declared[name]
            if row is None:
                code = {"declared_name": name, "declared": fields_to_json(values)}
                new.append(Entry(**values, **code, changed_at=now))
            elif row["declared_name"] != name and row["declared_name"] in declared:
                logger.error("Entry %r is not created: another was renamed to that name.", name)
            elif changes := _changes(row, name, values, now):
                rows(Entry, [row["id"]]).update(**changes)
        rows(Entry).bulk_create(new, batch_size=100)

    isolate(list(declared), follow_code, partial(logger.error, "Entry %r cannot follow code: %s"))
    return True


def _namesake(name: str) -> dict[str, Any] | None:
    """Return the entry of this name that somebody made before code declared it."""
    found = list(rows(Entry).filter(name=name).select_for_update().values(*_COLUMNS))
    return found[0] if found else None


def _changes(
    row: Mapping[str, Any], name: str, values: Mapping[str, Any], now: datetime
) -> dict[str, Any]:
    """Return what to write. A field follows code for as long as it equals what code said last."""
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
