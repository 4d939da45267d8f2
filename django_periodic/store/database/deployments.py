"""Decides whose declarations rule."""

import json
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import NamedTuple

from django_periodic.core.declarations import Declarations, fields_to_json
from django_periodic.engine.planning import stable_number
from django_periodic.models import Deployment
from django_periodic.store.database.reconciling import reconcile
from django_periodic.store.database.sql import ALL_ROWS, lock_ids, rows, select, transaction


class DeploymentRecord(NamedTuple):
    rank: int
    is_applied: bool
    last_seen_at: datetime


class DeployedCode:
    """The set of declarations that this node carries."""

    def __init__(self, declared: Declarations) -> None:
        self._declared, self._has_reconciled = declared, False
        code = {name: fields_to_json(values) for name, values in declared.items()}
        code |= {name: code[name] | {"aliases": old} for name, old in declared.aliases.items()}
        for name, family in declared.families.items():
            code[name] = fields_to_json(family.template) | {"for_each": family.aliases}
        #: Whether this set ruled at the last heartbeat.
        self.is_ruling = False
        self.id = stable_number(json.dumps(code, sort_keys=True))

    def read_all(self) -> dict[int, DeploymentRecord]:
        """Return every set that some node has carried. A spoiled rank counts as the lowest."""
        return {
            pk: DeploymentRecord(rank if type(rank) is int and 0 < rank < 2**62 else 0, *rest)
            for pk, rank, *rest in select(Deployment, ("id", *DeploymentRecord._fields), ALL_ROWS)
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
        self.is_ruling = not is_outranked and own.is_applied and self._has_reconciled
        if is_outranked or self.is_ruling:
            return
        with transaction():  # if somebody holds a row, the next heartbeat tries again
            is_alone = len(lock_ids(rows(Deployment))) == rows(Deployment).count()
            is_disputed = any(
                records[pk].is_applied for pk in (records.keys() & set(carried)) - {self.id}
            )
            if not (is_alone and reconcile(self._declared, is_disputed, now)):
                return
            rows(Deployment).filter(is_applied=True).update(is_applied=False)
            rows(Deployment, [self.id]).update(is_applied=True)
        self._has_reconciled = self.is_ruling = True
