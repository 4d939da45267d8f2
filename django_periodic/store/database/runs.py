"""Reads and writes runs that have not started."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from operator import attrgetter, itemgetter
from typing import Any

from django.db.models import QuerySet

from django_periodic.core.logs import log_outcome
from django_periodic.core.policies import Policy
from django_periodic.core.statuses import Status
from django_periodic.core.tuning import BATCH_BYTES, BATCH_ROWS
from django_periodic.engine.runs import REPLACED, RunRecord
from django_periodic.models import Entry, Run, records
from django_periodic.models.guards import unindexed
from django_periodic.models.records import ROW_COLUMNS, row_of
from django_periodic.models.retries import count_failures
from django_periodic.store.database import incidents, overlaps, sql
from django_periodic.store.database.batches import LEAST_ROW_BYTES, in_ascii
from django_periodic.store.database.dialect import Columns
from django_periodic.store.database.pipeline import Later
from django_periodic.store.database.sql import Clause, rows

_DECIDED = (
    *("id", "status", "lane", "reason", "due_at", "started_at", "finished_at"),
    *("owner", "node", "is_patient", "is_resendable", "blocked_by", "concurrency_key"),
)
_decided = itemgetter(*map(ROW_COLUMNS.index, _DECIDED))


def pending() -> QuerySet[Any]:
    return rows(Run).filter(status=Status.PENDING)


def select(*clauses: Clause, lock: bool = False) -> list[RunRecord]:
    return select_later(*clauses, lock=lock)()


def select_later(*clauses: Clause, lock: bool = False) -> Later[list[RunRecord]]:
    found = sql.select_later(Run, records.RECORD_COLUMNS, *clauses, lock=lock)
    return lambda: _records(found())


def _records(found: list[Any]) -> list[RunRecord]:
    stored = {id(row[-2]): row[-2] for row in found}  # equal policies are one object
    policies = {key: Policy.from_json(policy) for key, policy in stored.items()}
    return [records.record_of(row, policies[id(row[-2])]) for row in found]


def load(ids: Collection[int], *, lock: bool = False) -> list[RunRecord]:
    return select(*sql.where_in("id", ids), lock=lock)


def insert(runs: Sequence[RunRecord]) -> list[RunRecord]:
    """Store new runs, and return them with their ids."""
    ids = sql.dialect().insert(Columns(Run, ROW_COLUMNS, map(row_of, runs))) if runs else []
    return [run.but(id=pk) for run, pk in zip(runs, ids, strict=True)]


def insert_all(runs: Iterable[RunRecord]) -> Iterator[RunRecord]:
    """Do as `insert` does for any number of runs, holding one batch of them at a time."""
    batch, room = [], BATCH_BYTES
    for run in runs:
        batch.append(run)
        if (room := room - max(len(f"{run.args}{run.kwargs}"), LEAST_ROW_BYTES)) <= 0:
            yield from insert(batch)
            batch, room = [], BATCH_BYTES
    yield from insert(batch)


def save_decisions(runs: Iterable[RunRecord]) -> None:
    """Write what has been decided for pending runs that this transaction has locked."""
    sql.update_each(Run, _DECIDED, map(_decided, map(row_of, runs)))


def without_repeats_later(runs: list[RunRecord]) -> Later[list[RunRecord]]:
    """Leave out scheduled runs that exist already, as they may once a clock has been set back."""
    if not (scheduled := [run for run in runs if run.is_scheduled]):
        return lambda: runs
    since = sql.parameter(min(run.scheduled_for for run in scheduled))
    ids, rest = {run.entry_id for run in scheduled}, "AND is_claim IS NOT NULL"
    clauses = sql.where_in("entry_id", ids, f"{rest} AND scheduled_for >= %s", since)
    found = sql.select_later(Run, ("entry", "scheduled_for", "attempt"), *clauses)

    def result() -> list[RunRecord]:
        known, key = set(found()), attrgetter("entry_id", "scheduled_for", "attempt")
        return [run for run in runs if not (known and run.is_scheduled and key(run) in known)]

    return result


def unblock(entry_ids: Collection[Any]) -> bool:
    """Release the oldest blocked run of each of these locked entries that has nothing under way."""
    return release_next_in_line(overlaps.with_blocked_runs_later(entry_ids)())


def release_next_in_line(entry_ids: Collection[Any]) -> bool:
    """Do as `unblock` does, for entries that are known to have a blocked run.

    It reads their other unfinished runs, of which an entry that allows overlap may have any number.
    """
    free = load(overlaps.next_in_line(entry_ids).values(), lock=True)
    save_decisions(released := [run.unblocked() for run in free if run.status == Status.PENDING])
    return bool(released)


def end_pending(runs: QuerySet[Any], status: Status, reason: str, now: datetime) -> bool:
    """End a batch of these runs, those that are pending and free, and release their successors.

    To be found by an index of statuses, the runs must come from `pending()`.
    """
    with sql.transaction():
        found = load(sql.lock_ids(runs.filter(unindexed(status=Status.PENDING)), BATCH_ROWS))
        ended = [run.with_status(status, finished_at=now, reason=reason) for run in found]
        changes = ((run.id, run.status, now, reason) for run in ended)
        sql.update_each(Run, ("id", "status", "finished_at", "reason"), changes)
        if status == Status.FAILED:
            incidents.note_failed_calls([run for run in ended if not run.needs_entry], now)
        locked, _ = sql.lock_by_id(Entry, {run.entry_id for run in ended} - {None}, ())
        count_failures([run.retry_of for run in ended if run.entry_id in locked], now)
        unblock(locked)
    for run in ended:
        log_outcome(run.as_outcome())
    return bool(ended)


def replace(ids: Collection[int], now: datetime) -> None:
    """Revoke these runs, or ask them to stop if they have started."""
    if ids:
        end_pending(rows(Run, ids), Status.REVOKED, REPLACED, now)
        running = rows(Run, ids).filter(unindexed(status=Status.RUNNING))
        sql.update_free_rows(running, cancel_requested=True, reason=REPLACED)


def explain_wait(lane: int, now: datetime, reason: str, instead_of: str = "") -> None:
    """Say on the first runs of a lane why they are not starting, or replace only one reason."""
    reason = in_ascii(reason)
    front = "status = 'pending' AND lane = %s AND due_at <= %s ORDER BY due_at LIMIT 100"
    found = sql.select(Run, ("id", "reason"), (front, [lane, sql.parameter(now)]))
    if ids := [pk for pk, said in found if said != reason and instead_of in ("", said)]:
        waiting = rows(Run, ids).filter(unindexed(status=Status.PENDING))
        sql.update_free_rows(waiting, reason=reason)
