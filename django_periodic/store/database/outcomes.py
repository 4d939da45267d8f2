"""Stores outcomes, with all that follows them: last-run state, retries and blocked runs."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from operator import attrgetter
from typing import Any

from django_periodic.core.activity import Activity
from django_periodic.core.actors import SCHEDULER
from django_periodic.core.policies import Overlap
from django_periodic.core.statuses import FAILURES, Status
from django_periodic.engine import followups
from django_periodic.engine.followups import FollowUp, LastRun, StoredRun
from django_periodic.engine.runs import Outcome
from django_periodic.models import Entry, Run
from django_periodic.models.guards import unindexed
from django_periodic.models.retries import count_failures
from django_periodic.store.database import chains, incidents, overlaps, runs, sql
from django_periodic.store.database.activity import activity_in_ascii
from django_periodic.store.database.batches import LEAST_ROW_BYTES, in_ascii, isolate

logger = logging.getLogger("django_periodic")

_REPORTED = Outcome._fields[1:-1]
_ACTIVITY = ("output", "progress", "cursor")
_KEPT = ("owner", "is_counted", "is_retried")
_COLUMNS = ("id", *_REPORTED, *_KEPT)
_TEXTS = ("error", "reason")
_NOT_NEEDED = "The attempt before it turned out to have succeeded."
_NO_ACTIVITY = Activity()
_kept = attrgetter(*_KEPT)


@dataclass
class Receipt:
    """What became of a batch of outcomes."""

    #: Those that were written. One that no longer applies is in neither list.
    stored: list[Outcome] = field(default_factory=list)
    #: Those whose run or entry somebody else holds, which must be offered again.
    deferred: list[Outcome] = field(default_factory=list)
    #: Whether some run has become pending or free to start, or a retry has been called off.
    made_work: bool = False


def first_batch(outcomes: Sequence[Outcome], most_bytes: int) -> Sequence[Outcome]:
    """Return as many of the outcomes as one transaction should write, and at least one."""
    for count, outcome in enumerate(outcomes, start=1):
        output, _, cursor, _ = outcome.activity or _NO_ACTIVITY
        size = len(output) + len(outcome.error) + len(f"{outcome.result}{cursor}")
        if outcome.run.policy.retries or outcome.status == Status.SUSPENDED:
            size += len(f"{outcome.run.args}{outcome.run.kwargs}{outcome.cursor}")
        if (most_bytes := most_bytes - max(size, LEAST_ROW_BYTES)) <= 0:
            return outcomes[:count]
    return outcomes


def store(outcomes: Sequence[Outcome], now: datetime) -> Receipt:
    """Write a batch. An outcome that the database refuses is written in a simpler form."""
    receipts: list[Receipt] = []

    def attempt(batch: Sequence[Outcome]) -> None:
        receipts.append(Writer(batch).write(now))

    def try_in_ascii(outcome: Outcome, cause: str) -> None:
        logger.warning("Storing the outcome of run %s in ASCII, after %s", outcome.run.id, cause)
        texts: Any = {name: in_ascii(getattr(outcome, name)) for name in _TEXTS}
        texts["activity"] = outcome.activity and activity_in_ascii(outcome.activity)
        result = outcome.result if str(outcome.result).isascii() else ascii(outcome.result)
        isolate([outcome._replace(result=result, **texts)], attempt, store_status_alone)

    def store_status_alone(outcome: Outcome, cause: str) -> None:
        is_over = outcome.has_ended and outcome.status != Status.SUSPENDED
        run, status = outcome.run, outcome.status if is_over else Status.LOST
        logger.error("Run %s ended %s, and only that is stored: %s", run.id, status, cause)
        ours = sql.rows(Run, [run.id]).filter(unindexed(owner=run.owner, status=run.status))
        reason = f"Its outcome could not be stored: {cause}"
        with sql.transaction():
            if ours.update(
                status=status, finished_at=now, reason=reason, owner=None, report_by=None
            ):
                if status in FAILURES and not run.needs_entry:
                    incidents.note_failed_calls([run], now)
                isolate(
                    [run.ended(status, now, reason)] if run.entry_id else [],
                    partial(chains.start_dependents, now=now),
                    lambda _, why: logger.error("Nothing can follow run %s: %s", run.id, why),
                )

    isolate(outcomes, attempt, try_in_ascii)
    return Receipt(
        [outcome for receipt in receipts for outcome in receipt.stored],
        [outcome for receipt in receipts for outcome in receipt.deferred],
        any(receipt.made_work for receipt in receipts),
    )


class Writer:
    """Writes a batch within the caller's transaction. Writing an outcome twice changes nothing.

    Creating it asks for all that it must lock and read, so that those take one round trip.
    """

    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        self._outcomes, ended = outcomes, [outcome.run for outcome in outcomes]
        entry_ids = {run.entry_id for run in ended} - {None}
        serial = {run.entry_id for run in ended if run.policy.overlap != Overlap.ALLOW} - {None}
        self._runs = sql.lock_by_id_later(Run, {run.id for run in ended}, StoredRun._fields)
        self._entries = sql.lock_by_id_later(Entry, entry_ids, LastRun._fields)
        self._parents = chains.with_dependents_later(entry_ids)
        self._blocking = overlaps.with_blocked_runs_later(serial)

    def write(self, now: datetime) -> Receipt:
        (stored, held_runs), (found, held_entries) = self._runs(), self._entries()
        last_runs = {pk: _last_run(*row) for pk, row in found.items()}
        receipt, results = Receipt(), []
        for outcome in self._outcomes:
            run = outcome.run
            if run.id in held_runs or run.entry_id in held_entries:
                receipt.deferred.append(outcome)
                continue
            state = StoredRun(*stored.get(run.id, ["deleted"]))
            if result := followups.follow_up(outcome, state, last_runs.get(run.entry_id), now):
                results.append(result)
                receipt.stored.append(result.outcome)
                if result.last_run:
                    last_runs[run.entry_id] = result.last_run
        has_changed = _write_follow_ups(results, now)
        parents = self._parents()
        followed = (
            r for r in results if r.outcome.run.entry_id in parents and r.reaches_dependents
        )
        has_dependents = chains.start_dependents([result.outcome for result in followed], now)
        ended = {result.outcome.run.entry_id for result in results if result.last_run}
        has_unblocked = runs.release_next_in_line(self._blocking() & ended)
        receipt.made_work = has_changed or has_dependents or has_unblocked
        return receipt


def _last_run(at: Any, status: Any, count: Any, streak: Any, *rest: Any) -> LastRun:
    counts, noted = (_counter(count), _counter(streak)), _counter(rest[-1])
    return LastRun._make((at, str(status)[:10], *counts, *rest[:-1], noted))


def _counter(stored: Any) -> int:
    """Return a stored count. One that raw SQL has spoiled starts again from zero."""
    return stored if type(stored) is int and 0 <= stored < 2**62 else 0


def _row(result: FollowUp) -> tuple[Any, ...]:
    return result.outcome.run.id, *result.outcome[1:-1], *_kept(result.stored)


def _write_follow_ups(results: list[FollowUp], now: datetime) -> bool:
    seen = ((*_row(r), *r.outcome.activity[:3]) for r in results if r.outcome.activity)
    sql.update_each(Run, (*_COLUMNS, *_ACTIVITY), seen)
    sql.update_each(Run, _COLUMNS, (_row(r) for r in results if not r.outcome.activity))
    if continued := [r.outcome.run.id for r in results if r.retry and r.retry.is_resumed]:
        sql.rows(Run, continued).update(is_claim=None)  # their successors take over the unique key
    retries = runs.insert(runs.without_repeats_later([r.retry for r in results if r.retry])())
    last_runs = {r.outcome.run.entry_id: r.last_run for r in results if r.last_run}
    sql.update_each(Entry, ("id", *LastRun._fields), ((pk, *s) for pk, s in last_runs.items()))
    for result in results:
        run = result.outcome.run
        if run.retry_of and result.outcome.is_called_off and not result.stored.is_retried:
            count_failures([run.retry_of], now)
        if result.cancels_retry:
            retry = runs.pending().filter(entry=run.entry_id, retry_of=run.id)
            runs.end_pending(retry, Status.REVOKED, _NOT_NEEDED, now)
        if result.pause_reason:
            sql.rows(Entry, [run.entry_id]).filter(enabled=True).update(
                enabled=False,
                changed_at=now,
                paused_until=None,
                pause_reason=result.pause_reason,
                paused_by=SCHEDULER,
            )
    incidents.note_failed_calls([r.outcome.run for r in results if r.is_failed_call], now)
    has_handed_back = any(result.outcome.status == Status.PENDING for result in results)
    has_freed_key = any(r.outcome.run.policy.limit and r.outcome.has_ended for r in results)
    return any([retries, has_handed_back, has_freed_key, *(r.cancels_retry for r in results)])
