"""Finds the runs that nobody is seeing to any more."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from django_periodic.core.logs import log_outcome
from django_periodic.core.statuses import Status
from django_periodic.core.tuning import BATCH_BYTES, BATCH_ROWS
from django_periodic.engine.runs import ENTRY_DELETED, EXPIRED, Outcome, RunRecord
from django_periodic.models import Entry, Run
from django_periodic.models.records import BLOCKED_LANE
from django_periodic.store.database import outcomes, runs, sql
from django_periodic.store.database.membership import Membership, live_node_ids
from django_periodic.store.database.sql import Among, rows


class Recovery(NamedTuple):
    #: Whether some run may now start.
    made_work: bool
    #: Whether runs of nodes that look dead were left alone, because those may yet come back.
    is_waiting: bool


def recover(node: Membership, in_hand: Collection[int], now: datetime) -> Recovery:
    """Recover what can be. `in_hand` are the runs that this node is working on."""
    # Runs before nodes: a node that joins between the two reads then owns none of these runs.
    with sql.on_indexes():
        owned = rows(Run).filter(owner__isnull=False, finished_at=None).order_by("owner")
        owners = {pk: owner for pk, owner in owned.values_list("id", "owner") if pk not in in_hand}
        silent = rows(Run).filter(report_by__lt=now).order_by("report_by")
        has_silent_workers = bool(silent.values("id")[:1])
        deleted, stalled = _deleted_entries_with_pending_runs(), _entries_with_only_blocked_runs()
    others = set(owners.values()) - {node.id}
    dead = others - live_node_ids(now) if others else set()
    judged = {node.id, *(dead if node.may_judge_others else ())}
    orphans = runs.load([pk for pk, owner in owners.items() if owner in judged])
    found = [_orphaned(r, node, now) for r in orphans if r.owner in judged and not r.finished_at]
    made_work = _store(found, now)
    if has_silent_workers:
        with sql.transaction():
            unreported = runs.load(sql.lock_ids(silent, BATCH_ROWS))
            made_work |= _store([_unreported(run, now) for run in unreported], now)
    if deleted:
        strays = rows(Run).filter(Among("entry", deleted)).order_by("entry_id")
        runs.end_pending(strays, Status.REVOKED, ENTRY_DELETED, now)
    if stalled:  # the run before them was revoked or deleted, so no outcome released them
        with sql.transaction():
            made_work |= runs.unblock(stalled - sql.lock_by_id(Entry, stalled, ())[1])
    return Recovery(made_work, is_waiting=bool(dead - judged))


def _orphaned(run: RunRecord, node: Membership, now: datetime) -> Outcome:
    if run.owner == node.id:  # its commit went through but was never answered, so it did not begin
        return run.handed_back()
    return run.abandoned(now, f"Its node, {run.node}, stopped answering before it ended.")


def _unreported(run: RunRecord, now: datetime) -> Outcome:
    if run.status == Status.QUEUED and run.expires_at and run.expires_at < now:
        return run.ended(Status.EXPIRED, now, EXPIRED)
    reason = f"No report came from the {run.policy.backend} worker in time."
    return run.ended(Status.LOST, now, reason)


def _store(found: list[Outcome], now: datetime) -> bool:
    made_work = False
    while batch := outcomes.first_batch(found, BATCH_BYTES):
        receipt, found = outcomes.store(batch, now), found[len(batch) :]
        made_work |= receipt.made_work
        for outcome in receipt.stored:
            log_outcome(outcome)
    return made_work


def _deleted_entries_with_pending_runs() -> set[int]:
    """Look at a sample of the pending runs. Admission catches any that lie beyond it."""
    sample = runs.pending().order_by("lane", "due_at").values_list("entry", flat=True)[:BATCH_ROWS]
    ids = set(sample) - {None}
    return ids - set(rows(Entry, ids).values_list("id", flat=True)) if ids else ids


def _entries_with_only_blocked_runs() -> set[int]:
    blocked = runs.pending().filter(lane=BLOCKED_LANE, entry__isnull=False)
    ids = set(blocked.values_list("entry", flat=True).distinct())
    return ids - runs.unfinished(ids).keys()
