"""Reads and writes runs that have not started."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from operator import attrgetter, itemgetter
from typing import Any

from django.db.models import QuerySet

from django_periodic.core.logs import log_outcome
from django_periodic.core.policies import Policy
from django_periodic.core.statuses import UNFINISHED, Status
from django_periodic.core.tuning import BATCH_ROWS
from django_periodic.engine.admission import UnfinishedRun
from django_periodic.engine.runs import REPLACED, RunRecord, Stage
from django_periodic.models import Entry, Run, records
from django_periodic.models.records import BLOCKED_LANE, ROW_COLUMNS, row_of
from django_periodic.store.database import incidents, sql
from django_periodic.store.database.batches import in_ascii
from django_periodic.store.database.dialect import Columns
from django_periodic.store.database.sql import Clause, numbers, rows

RUN = Run._meta.db_table
_UNFINISHED = str(tuple(map(str, UNFINISHED)))
_DECIDED = (
    *("id", "status", "lane", "reason", "due_at", "started_at", "finished_at"),
    *("owner", "node", "is_patient", "is_resendable", "blocked_by"),
)
_decided = itemgetter(*map(ROW_COLUMNS.index, _DECIDED))


def pending() -> QuerySet[Any]:
    return rows(Run).filter(status=Status.PENDING)


def select(*clauses: Clause, lock: bool = False) -> list[RunRecord]:
    found = sql.select(Run, records.RECORD_COLUMNS, *clauses, lock=lock)
    stored = {id(row[-2]): row[-2] for row in found}  # equal policies are one object
    policies = {key: Policy.from_json(policy) for key, policy in stored.items()}
    return [records.record_of(row, policies[id(row[-2])]) for row in found]


def load(ids: Collection[int], *, lock: bool = False) -> list[RunRecord]:
    return select((f"id IN {numbers(ids)}", ()), lock=lock) if ids else []


def insert(runs: Sequence[RunRecord]) -> list[RunRecord]:
    """Store new runs, and return them with their ids."""
    ids = sql.dialect().insert(Columns(Run, ROW_COLUMNS, map(row_of, runs))) if runs else []
    return [run.but(id=pk) for run, pk in zip(runs, ids, strict=True)]


def save_decisions(runs: Iterable[RunRecord]) -> None:
    """Write what has been decided for pending runs that this transaction has locked."""
    sql.update_each(Run, _DECIDED, map(_decided, map(row_of, runs)))


def without_repeats(runs: list[RunRecord]) -> list[RunRecord]:
    """Leave out scheduled runs that exist already, as they may once a clock has been set back."""
    if not (scheduled := [run for run in runs if run.is_scheduled]):
        return runs
    where = f"entry_id IN {numbers({run.entry_id for run in scheduled})} AND is_claim IS NOT NULL"
    since = sql.parameter(min(run.scheduled_for for run in scheduled))
    names = ("entry", "scheduled_for", "attempt")
    known = set(sql.select(Run, names, (f"{where} AND scheduled_for >= %s", [since])))
    key = attrgetter("entry_id", "scheduled_for", "attempt")
    return [run for run in runs if not (known and run.is_scheduled and key(run) in known)]


def unfinished(entry_ids: Collection[int], but: Collection[int] = ()) -> dict[int, list[Any]]:
    """Return these entries' unfinished runs. Of the blocked ones, only the oldest of each kind."""
    found: dict[int, list[UnfinishedRun]] = defaultdict(list)
    # The order keeps the planner off the index of lanes, where a million calls may be pending.
    where = f"status IN {_UNFINISHED} AND lane > {BLOCKED_LANE} ORDER BY entry_id"
    names = ("entry", "id", "status", "retry_of", "is_patient")
    clause = f"entry_id IN {numbers(entry_ids)} AND {where}", ()
    for entry_id, *run in sql.select(Run, names, clause) if entry_ids else ():
        if run[0] not in but:
            found[entry_id].append(UnfinishedRun(*run))
    for entry_id, waits, pk in _oldest_blocked(found):
        found[entry_id].append(UnfinishedRun(pk, Status.PENDING, None, bool(waits), Stage.BLOCKED))
    return found


def _oldest_blocked(entry_ids: Collection[Any]) -> list[Any]:
    if not entry_ids:
        return []
    return sql.dialect().query(
        f"SELECT entry_id, is_patient, MIN(id) FROM {RUN} WHERE entry_id IN {numbers(entry_ids)}"
        f" AND status = 'pending' AND lane = {BLOCKED_LANE} GROUP BY entry_id, is_patient"
    )


def unblock(entry_ids: Collection[Any]) -> bool:
    """Release the oldest blocked run of each of these locked entries that has nothing under way."""
    blocked = sorted(_oldest_blocked(entry_ids), key=itemgetter(2), reverse=True)
    oldest = {entry_id: pk for entry_id, _, pk in blocked}
    busy = unfinished(oldest)
    free = load([pk for entry_id, pk in oldest.items() if entry_id not in busy], lock=True)
    save_decisions(released := [run.unblocked() for run in free if run.status == Status.PENDING])
    return bool(released)


def end_pending(runs: QuerySet[Any], status: Status, reason: str, now: datetime) -> bool:
    """End a batch of these runs, those that are pending and free, and release their successors."""
    with sql.transaction():
        found = load(sql.lock_ids(runs.filter(status=Status.PENDING), BATCH_ROWS))
        ended = [run.with_status(status, finished_at=now, reason=reason) for run in found]
        changes = ((run.id, run.status, now, reason) for run in ended)
        sql.update_each(Run, ("id", "status", "finished_at", "reason"), changes)
        if status == Status.FAILED:
            incidents.note_failed_calls([run for run in ended if not run.needs_entry], now)
        unblock(sql.lock_by_id(Entry, {run.entry_id for run in ended} - {None}, ())[0])
    for run in ended:
        log_outcome(run.as_outcome())
    return bool(ended)


def replace(ids: Collection[int], now: datetime) -> None:
    """Revoke these runs, or ask them to stop if they have started."""
    if ids:
        end_pending(rows(Run, ids), Status.REVOKED, REPLACED, now)
        running = rows(Run, ids).filter(status=Status.RUNNING)
        sql.update_free_rows(running, cancel_requested=True, reason=REPLACED)


def explain_wait(lane: int, now: datetime, reason: str, instead_of: str = "") -> None:
    """Say on the first runs of a lane why they are not starting, or replace only one reason."""
    reason = in_ascii(reason)
    front = "status = 'pending' AND lane = %s AND due_at <= %s ORDER BY due_at LIMIT 100"
    found = sql.select(Run, ("id", "reason"), (front, [lane, sql.parameter(now)]))
    if ids := [pk for pk, said in found if said != reason and instead_of in ("", said)]:
        sql.update_free_rows(rows(Run, ids).filter(status=Status.PENDING), reason=reason)
