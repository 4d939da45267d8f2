"""Heartbeats, and which set of declarations rules."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Max

from django_periodic.models import Deployment, Node
from django_periodic.store.sessions import Among, lock_ids, rows, transaction


class Peer(NamedTuple):
    id: int
    deployment: int
    alive_until: datetime


class Sighting(NamedTuple):
    rank: int
    is_applied: bool
    last_seen_at: datetime


def renew(node: int, state: Mapping[str, Any], identity: Mapping[str, Any]) -> None:
    """Write a heartbeat; a node that the others took for dead joins again."""
    if not rows(Node).filter(id=node).update(**state):
        rows(Node).bulk_create([Node(id=node, **state, **identity)])


def peers() -> list[Peer]:
    return [Peer(*row) for row in rows(Node).values_list(*Peer._fields)]


def jobs_of(nodes: Collection[int]) -> set[str]:
    lists = rows(Node).filter(Among("id", nodes)).values_list("jobs", flat=True)
    return {job for jobs in lists for job in jobs}


def remove(nodes: Collection[int], dead_by: datetime | None = None) -> None:
    leaving = rows(Node).filter(Among("id", nodes))
    with transaction():
        ids = lock_ids(leaving.filter(alive_until__lte=dead_by) if dead_by else leaving)
        rows(Node).filter(Among("id", ids)).delete()


def cut_leases(longest: datetime, to: datetime) -> None:
    """Leases that were taken under a clock far ahead would outlive their nodes."""
    rows(Node).filter(alive_until__gt=longest).update(alive_until=to)


def sightings() -> dict[int, Sighting]:
    return {
        pk: Sighting(*row) for pk, *row in rows(Deployment).values_list("id", *Sighting._fields)
    }


def register(deployment: int, now: datetime) -> None:
    """Rank a set of declarations above all others, unless it has been seen before."""
    rank = (rows(Deployment).aggregate(top=Max("rank"))["top"] or 0) + 1
    sighting = Deployment(id=deployment, rank=rank, last_seen_at=now)
    rows(Deployment).bulk_create([sighting], ignore_conflicts=True)


def mark_seen(deployments: Collection[int], now: datetime) -> None:
    with transaction():
        free = lock_ids(rows(Deployment).filter(Among("id", deployments)))
        rows(Deployment).filter(Among("id", free)).update(last_seen_at=now)


def take_turn_to_apply(deployment: int) -> bool:
    """Within a transaction: shut out other nodes, and mark this set as the applied one."""
    if len(lock_ids(rows(Deployment))) < rows(Deployment).count():
        return False
    rows(Deployment).filter(is_applied=True).update(is_applied=False)
    rows(Deployment).filter(id=deployment).update(is_applied=True)
    return True
