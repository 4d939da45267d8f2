"""Reads and writes runs that have not started."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import Any

from django.db.models import Min, QuerySet

from django_periodic.core.policies import Policy
from django_periodic.core.statuses import UNFINISHED, Status
from django_periodic.core.tickets import ENTRY_DELETED, HELD, TICKET_COLUMNS, Rival, Ticket, lane_of
from django_periodic.models import Entry, Run
from django_periodic.store.dialects import dialect
from django_periodic.store.sessions import (
    Among,
    lock_ids,
    locking,
    rows,
    transaction,
    update_each,
)

BATCH = 500
_SET_BY_GATE = (
    *("id", "status", "lane", "reason", "started_at", "finished_at"),
    *("owner", "node", "is_patient", "is_resendable"),
)


def pending() -> QuerySet[Any]:
    return rows(Run).filter(status=Status.PENDING)


def load(runs: QuerySet[Any]) -> list[Ticket]:
    return [
        Ticket(**{**row, "policy": Policy.from_json(row["policy"])})
        for row in runs.values(*TICKET_COLUMNS)
    ]


def lock_front(lane: int, until: datetime, limit: int) -> list[Ticket]:
    front = pending().filter(lane=lane, due_at__lte=until).order_by("due_at")
    return load(locking(front)[:limit])


def rivals(entry_ids: Collection[int]) -> dict[int, list[Rival]]:
    """The unfinished runs of these entries. Of the held ones, only the oldest of each kind."""
    found: dict[int, list[Rival]] = defaultdict(list)
    if not entry_ids:
        return found
    unheld = rows(Run).filter(Among("entry", entry_ids), status__in=UNFINISHED, lane__gt=HELD)
    for entry_id, *rival in unheld.values_list("entry", *Rival._fields):
        found[entry_id].append(Rival(*rival))
    if found:
        held = pending().filter(Among("entry", found), lane=HELD)
        for entry_id, is_patient, pk in held.values_list("entry", "is_patient").annotate(Min("id")):
            found[entry_id].append(Rival(pk, Status.PENDING, HELD, 1, is_patient))
    return found


def without_repeats(tickets: list[Ticket]) -> list[Ticket]:
    """Leave out scheduled runs that exist already, as they may once a clock has been set back."""
    if not (claims := [ticket for ticket in tickets if ticket.is_claim]):
        return tickets
    existing = rows(Run).filter(
        Among("entry", {claim.entry_id for claim in claims if claim.entry_id}),
        scheduled_for__gte=min(claim.scheduled_for for claim in claims),
        is_claim__isnull=False,
    )
    keys = set(existing.values_list("entry", "scheduled_for", "attempt"))
    return [
        ticket
        for ticket in tickets
        if not ticket.is_claim
        or (ticket.entry_id, ticket.scheduled_for, ticket.attempt) not in keys
    ]


def insert(tickets: Sequence[Ticket]) -> None:
    if tickets:
        ids = dialect().insert(Run, [ticket.columns() for ticket in tickets])
        for ticket, pk in zip(tickets, ids, strict=True):
            ticket.id = pk


def save_verdicts(tickets: Iterable[Ticket]) -> None:
    """Write what the gate decided for runs that this transaction has locked."""
    update_each(Run, [{name: getattr(t, name) for name in _SET_BY_GATE} for t in tickets])


def replace(ids: Collection[int], now: datetime, reason: str) -> None:
    if ids and (free := lock_ids(rows(Run).filter(Among("id", ids)))):
        runs = rows(Run).filter(Among("id", free))
        runs.filter(status=Status.PENDING).update(
            status=Status.REVOKED, finished_at=now, reason=reason
        )
        runs.filter(status=Status.RUNNING).update(cancel_requested=True, reason=reason)


def release_held(entry_ids: Collection[int]) -> bool:
    """Let the oldest held run go, for each of these locked entries that has nothing under way."""
    if not entry_ids:
        return False
    held = pending().filter(Among("entry", entry_ids), lane=HELD)
    oldest = dict(held.values_list("entry").annotate(Min("id")))
    busy = rivals(oldest)
    if not (free := [pk for entry_id, pk in oldest.items() if entry_id not in busy]):
        return False
    released = locking(pending().filter(Among("id", free)))
    changes = [
        {"id": pk, "lane": lane_of(*kind), "reason": ""}
        for pk, *kind in released.values_list("id", "job", "backend", "priority")
    ]
    update_each(Run, changes)
    return bool(changes)


def entries_with_held_runs() -> set[int]:
    held = pending().filter(lane=HELD, entry__isnull=False)
    return set(held.values_list("entry", flat=True).distinct())


def lock_expired(now: datetime) -> list[Ticket]:
    return load(locking(pending().filter(expires_at__lt=now).order_by("expires_at"))[:BATCH])


def revoke_strays(now: datetime) -> None:
    """Revoke pending runs whose entry raw SQL deleted. The gate catches any beyond this sample."""
    sample = list(pending().order_by("lane", "due_at").values_list("id", "entry", "lane")[:BATCH])
    if not (entry_ids := {entry_id for _, entry_id, _ in sample if entry_id}):
        return
    alive = set(rows(Entry).filter(Among("id", entry_ids)).values_list("id", flat=True))
    if deleted := entry_ids - alive:
        with transaction():
            strays = lock_ids(pending().filter(Among("entry", deleted)), 10 * BATCH)
            rows(Run).filter(Among("id", strays)).update(
                status=Status.REVOKED, finished_at=now, reason=ENTRY_DELETED
            )


def explain_wait(lane: int, now: datetime, reason: str) -> None:
    """Say on the first runs of a lane why they are not starting."""
    front = pending().filter(lane=lane, due_at__lte=now).order_by("due_at")
    if unaware := [pk for pk, said in front.values_list("id", "reason")[:100] if said != reason]:
        with transaction():
            ids = lock_ids(pending().filter(Among("id", unaware)))
            rows(Run).filter(Among("id", ids)).update(reason=reason)


def cancellations(node: int) -> dict[int, str]:
    """This node's runs that are to be stopped, each with the reason if one was given."""
    asked = rows(Run).filter(owner=node, cancel_requested=True, finished_at=None)
    return dict(asked.values_list("id", "reason"))
