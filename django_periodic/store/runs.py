"""Reads and writes runs that have not started."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from operator import attrgetter, itemgetter
from typing import Any

from django.db.models import QuerySet

from django_periodic.core.policies import Policy
from django_periodic.core.statuses import UNFINISHED, Status
from django_periodic.core.tickets import (
    ENTRY_DELETED,
    HELD,
    NEW_COLUMNS,
    TICKET_COLUMNS,
    Rival,
    Ticket,
    lane_of,
    new_row,
)
from django_periodic.models import Entry, Run
from django_periodic.store.batches import Batch
from django_periodic.store.dialects import RUN, dialect
from django_periodic.store.reading import numbers, select, skip_locked
from django_periodic.store.sessions import (
    Among,
    lock_ids,
    locking,
    rows,
    to_parameter,
    transaction,
    update_each,
)

BATCH = 500
_UNFINISHED = str(tuple(map(str, UNFINISHED)))
_SET_BY_GATE = (
    *("id", "status", "lane", "reason", "started_at", "finished_at"),
    *("owner", "node", "is_patient", "is_resendable"),
)


def pending() -> QuerySet[Any]:
    return rows(Run).filter(status=Status.PENDING)


def _to_tickets(found: Iterable[Sequence[Any]]) -> list[Ticket]:
    tickets = [Ticket(*row) for row in found]
    policies: dict[int, tuple[Any, Policy]] = {}
    for ticket in tickets:
        stored: Any = ticket.policy
        if id(stored) not in policies:
            policies[id(stored)] = stored, Policy.from_json(stored)
        ticket.policy = policies[id(stored)][1]
    return tickets


def load(runs: QuerySet[Any]) -> list[Ticket]:
    return _to_tickets(runs.values_list(*TICKET_COLUMNS))


def lock_front(
    lane: int, until: datetime, limit: int, passing_over: Collection[int]
) -> list[Ticket]:
    """The first due runs of a lane, less those of the entries in `passing_over`."""
    front = f"status = 'pending' AND lane = {lane} AND due_at <= %s"
    if passing_over:
        front += f" AND COALESCE(entry_id, 0) NOT IN ({','.join(map(str, passing_over))})"
    front += f" ORDER BY due_at LIMIT {limit}"
    return _to_tickets(select(Run, TICKET_COLUMNS, f"{front} {skip_locked()}", to_parameter(until)))


def rivals(entry_ids: Collection[int]) -> dict[int, list[Rival]]:
    """The unfinished runs of these entries. Of the held ones, only the oldest of each kind."""
    found: dict[int, list[Rival]] = defaultdict(list)
    if not entry_ids:
        return found
    unheld = f"entry_id IN {numbers(entry_ids)} AND status IN {_UNFINISHED} AND lane > {HELD}"
    # The order keeps the planner off the index of lanes, where a million calls may be pending.
    for entry_id, *rival in select(Run, ("entry", *Rival._fields), f"{unheld} ORDER BY entry_id"):
        found[entry_id].append(Rival(*rival))
    for entry_id, is_patient, pk in _oldest_held(found):
        found[entry_id].append(Rival(pk, Status.PENDING, HELD, 1, bool(is_patient)))
    return found


def _oldest_held(entry_ids: Collection[int]) -> list[Any]:
    if not entry_ids:
        return []
    return dialect().query(
        f"SELECT entry_id, is_patient, MIN(id) FROM {RUN} WHERE entry_id IN {numbers(entry_ids)}"
        f" AND status = 'pending' AND lane = {HELD} GROUP BY entry_id, is_patient"
    )


def without_repeats(tickets: list[Ticket]) -> list[Ticket]:
    """Leave out scheduled runs that exist already, as they may once a clock has been set back."""
    if not (claims := [ticket for ticket in tickets if ticket.is_claim]):
        return tickets
    entry_ids = numbers({claim.entry_id for claim in claims if claim.entry_id})
    existing = select(
        Run,
        ("entry", "scheduled_for", "attempt"),
        f"entry_id IN {entry_ids} AND scheduled_for >= %s AND is_claim IS NOT NULL",
        to_parameter(min(claim.scheduled_for for claim in claims)),
    )
    if not (keys := set(existing)):
        return tickets
    return [
        ticket
        for ticket in tickets
        if not ticket.is_claim
        or (ticket.entry_id, ticket.scheduled_for, ticket.attempt) not in keys
    ]


def insert(tickets: Sequence[Ticket]) -> None:
    if tickets:
        ids = dialect().insert(Batch(Run, NEW_COLUMNS, map(new_row, tickets)))
        for ticket, pk in zip(tickets, ids, strict=True):
            ticket.id = pk


def save_verdicts(tickets: Iterable[Ticket]) -> None:
    """Write what the gate decided for runs that this transaction has locked."""
    update_each(Run, _SET_BY_GATE, map(attrgetter(*_SET_BY_GATE), tickets))


def replace(ids: Collection[int], now: datetime, reason: str) -> None:
    if ids and (free := lock_ids(rows(Run).filter(Among("id", ids)))):
        runs = rows(Run).filter(Among("id", free))
        runs.filter(status=Status.PENDING).update(
            status=Status.REVOKED, finished_at=now, reason=reason
        )
        runs.filter(status=Status.RUNNING).update(cancel_requested=True, reason=reason)


def release_held(entry_ids: Collection[int]) -> bool:
    """Let the oldest held run go, for each of these locked entries that has nothing under way."""
    held = sorted(_oldest_held(entry_ids), key=itemgetter(2), reverse=True)
    oldest = {entry_id: pk for entry_id, _, pk in held}
    busy = rivals(oldest)
    if not (free := [pk for entry_id, pk in oldest.items() if entry_id not in busy]):
        return False
    released = locking(pending().filter(Among("id", free)).order_by("id"))
    changes = [
        (pk, lane_of(*kind), "")
        for pk, *kind in released.values_list("id", "job", "backend", "priority")
    ]
    update_each(Run, ("id", "lane", "reason"), changes)
    return bool(changes)


def entries_with_held_runs() -> set[int]:
    held = pending().filter(lane=HELD, entry__isnull=False)
    return set(held.values_list("entry", flat=True).distinct())


def lock_expired(now: datetime) -> list[Ticket]:
    return load(locking(pending().filter(expires_at__lt=now).order_by("expires_at"))[:BATCH])


def deleted_entries_with_pending_runs() -> set[int]:
    """Entries that raw SQL deleted, from a sample. The gate catches the runs of any beyond it."""
    sample = pending().order_by("lane", "due_at").values_list("entry", flat=True)[:BATCH]
    if not (entry_ids := set(sample) - {None}):
        return set()
    return entry_ids - set(rows(Entry).filter(Among("id", entry_ids)).values_list("id", flat=True))


def revoke_strays(entry_ids: Collection[int], now: datetime) -> None:
    with transaction():
        strays = pending().filter(Among("entry", entry_ids)).order_by("entry_id")
        rows(Run).filter(Among("id", lock_ids(strays, 10 * BATCH))).update(
            status=Status.REVOKED, finished_at=now, reason=ENTRY_DELETED
        )


def explain_wait(lane: int, now: datetime, reason: str) -> None:
    """Say on the first runs of a lane why they are not starting."""
    front = pending().filter(lane=lane, due_at__lte=now).order_by("due_at")
    if unaware := [pk for pk, said in front.values_list("id", "reason")[:100] if said != reason]:
        with transaction():
            ids = lock_ids(pending().filter(Among("id", unaware)))
            rows(Run).filter(Among("id", ids)).update(reason=reason)


def skip_those_of_entries(lane: int, due_by: datetime, now: datetime, reason: str) -> None:
    front = pending().filter(lane=lane, due_at__lte=due_by).order_by("due_at")
    if ids := [pk for pk, entry_id in front.values_list("id", "entry")[:BATCH] if entry_id]:
        with transaction():
            free = lock_ids(pending().filter(Among("id", ids)))
            rows(Run).filter(Among("id", free)).update(
                status=Status.SKIPPED, finished_at=now, reason=reason
            )


def cancellations(under_way: Collection[int]) -> dict[int, str]:
    """Of these runs, those that are to be stopped, each with the reason if one was given."""
    asked = rows(Run).filter(Among("id", under_way), cancel_requested=True)
    return dict(asked.values_list("id", "reason"))
