"""Finds the runs that nobody is seeing to any more."""

from collections.abc import Collection
from contextlib import nullcontext
from datetime import datetime
from typing import NamedTuple

from django_periodic.core.logs import log_outcome
from django_periodic.core.statuses import Status
from django_periodic.core.tuning import BATCH_BYTES, BATCH_ROWS, SAMPLED_RUNS
from django_periodic.engine.runs import ENTRY_DELETED, EXPIRED, Outcome, RunRecord
from django_periodic.models import Entry, Run
from django_periodic.store.database import outcomes, overlaps, runs, sql
from django_periodic.store.database.membership import Membership, live_node_ids
from django_periodic.store.database.pipeline import Later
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
        owned = "owner IS NOT NULL AND finished_at IS NULL ORDER BY owner", ()
        owned_rows = sql.select_later(Run, ("id", "owner"), owned)
        silent_rows = sql.select_later(Run, ("id",), _unreported_by(now, most=1))
        deleted_entries = _deleted_entries_with_pending_runs_later()
        blocking = overlaps.all_with_blocked_runs_later()
    owners = {pk: owner for pk, owner in owned_rows() if pk not in in_hand}
    others = set(owners.values()) - {node.id}
    dead = others - live_node_ids(now) if others else set()
    judged = {node.id, *(dead if node.may_judge_others else ())}
    orphans = runs.load([pk for pk, owner in owners.items() if owner in judged])
    found = [_orphaned(r, node, now) for r in orphans if r.owner in judged and not r.finished_at]
    made_work = _store(found, now)
    if silent_rows():
        with sql.transaction():
            unreported = runs.select(_unreported_by(now, most=BATCH_ROWS), lock=True)
            made_work |= _store([_unreported(run, now) for run in unreported], now)
    if deleted := deleted_entries():
        strays = runs.pending().filter(Among("entry", deleted)).order_by("entry_id")
        runs.end_pending(strays, Status.REVOKED, ENTRY_DELETED, now)
    # The run before these was revoked or deleted, so no outcome has released them.
    if stalled := _with_only_blocked_runs(blocking()):
        with sql.transaction():
            _, held = sql.lock_by_id(Entry, stalled, ())
            made_work |= runs.release_next_in_line(stalled - held)
    return Recovery(made_work, is_waiting=bool(dead - judged))


def _orphaned(run: RunRecord, node: Membership, now: datetime) -> Outcome:
    if run.owner == node.id:  # its commit went through but was never answered, so it did not begin
        return run.handed_back()
    return run.abandoned(now, f"Its node, {run.node}, stopped answering before it ended.")


def _unreported_by(now: datetime, most: int) -> sql.Clause:
    """Return a clause for the runs whose remote workers should have reported by now."""
    return f"report_by < %s ORDER BY report_by LIMIT {most}", [sql.parameter(now)]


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


def _deleted_entries_with_pending_runs_later() -> Later[set[int]]:
    """Look at a sample of the pending runs. Admission catches any that lie beyond it."""
    # Asked for a column that is not in the index, MariaDB would sort all the pending runs.
    first = f"status = 'pending' ORDER BY lane, due_at LIMIT {SAMPLED_RUNS}", ()
    found = sql.select_later(Run, ("id",), first)

    def result() -> set[int]:
        sample = sql.select(Run, ("entry",), *sql.where_in("id", [pk for (pk,) in found()]))
        ids = {pk for (pk,) in sample if pk is not None}
        return ids - set(rows(Entry, ids).values_list("id", flat=True)) if ids else ids

    return result


def _with_only_blocked_runs(entry_ids: set[int]) -> set[int]:
    with sql.on_indexes() if entry_ids else nullcontext():
        return set(overlaps.next_in_line(entry_ids))
