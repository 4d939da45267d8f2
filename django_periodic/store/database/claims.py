"""The transaction that moves due entries on, and admits their runs with those that wait."""

import random
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from datetime import datetime
from operator import attrgetter

from django.db.transaction import set_rollback

from django_periodic.core import tuning
from django_periodic.core.declarations import Declarations
from django_periodic.core.discovery import all_jobs
from django_periodic.core.logs import log_broken
from django_periodic.core.policies import Overlap
from django_periodic.core.statuses import UNFINISHED, Status
from django_periodic.core.stoppages import Stoppage, stoppage_during
from django_periodic.engine.admission import (
    Conditions,
    TickTime,
    admit,
    may_join_catch_up,
    take_turns,
)
from django_periodic.engine.limits import key_of
from django_periodic.engine.planning import JUST_BEFORE, EntryState
from django_periodic.engine.runs import RunRecord, Stage
from django_periodic.models import Entry, Run
from django_periodic.models.retries import count_failures
from django_periodic.models.routing import primary
from django_periodic.store.base import Claim, Poll, StoreContext
from django_periodic.store.database import (
    change_log,
    entries,
    overlaps,
    runs,
    sql,
    successes,
    tokens,
)
from django_periodic.store.database.batches import LEAST_ROW_BYTES, BatchSize, isolate, within_time
from django_periodic.store.database.keys import Keys
from django_periodic.store.database.membership import Membership
from django_periodic.store.database.pipeline import Later
from django_periodic.telemetry import with_monitor

#: A locked row: a pending run or a due entry.
Row = RunRecord | EntryState


def entry_id_of(row: Row) -> int | None:
    return row.id if isinstance(row, EntryState) else row.entry_id


class Claimer:
    """Locks and claims rows, inside the transaction that `DatabaseStore.claim` opens."""

    def __init__(
        self, context: StoreContext, node: Membership, keys: Keys, declared: Declarations
    ) -> None:
        self._queue_slots, self._keys = context.queue_slots, keys
        self._settings, self._backends, self._node = context.settings, context.backends, node
        #: The names of the entries whose runs check in with Sentry.
        self._monitored = set(declared if context.settings.sentry_monitors else ())
        self.size = BatchSize()
        #: The halts as they stood when this node was last free to start runs again.
        self.past_halts: list[Stoppage] = []
        #: Entries that somebody else holds. The next claim looks past their runs.
        self._held: set[int] = set()

    def lock_runs_later(self, poll: Poll) -> Later[list[RunRecord]]:
        """Lock the runs at the front of the open lanes."""
        lanes = list(poll.open_lanes.items())[: tuning.LANES_AT_ONCE]
        where = "status = 'pending' AND lane = %s AND due_at <= %s"
        if self._held:
            where += f" AND (entry_id IS NULL OR entry_id NOT IN {sql.numbers(self._held)})"
        horizon = sql.parameter(poll.time.horizon)
        fronts = (
            (f"{where} ORDER BY due_at LIMIT {self._share(fitting, lanes)}", [lane, horizon])
            for lane, fitting in lanes
        )
        return runs.select_later(*fronts, lock=True)

    def with_due_entries(self, waiting: list[RunRecord], poll: Poll) -> list[Row]:
        """Lock as many due entries as fit into a batch with these runs, and return both."""
        wanted = max(self.size.rows - len(waiting), round(self.size.rows * tuning.ENTRY_SHARE), 1)
        return [*waiting, *(self._lock_entries(poll, wanted) if poll.due_entries else ())]

    def claim(self, locked: Sequence[Row], time: TickTime, unsaved: Mapping[int, bool]) -> Claim:
        """Claim and admit the locked rows, and write the decisions.

        `unsaved` has the runs whose outcomes this node holds, each with whether it counts as ended.
        """
        waiting = [row for row in locked if isinstance(row, RunRecord)]
        due = [row for row in locked if isinstance(row, EntryState)]
        ids = {run.entry_id for run in waiting} - {None}
        claimed, new = self._advance(due, min(time))
        # These are asked for together, so that they take one round trip.
        own_entries = sql.lock_by_id_later(Entry, ids, ("enabled", "retired", *successes.COLUMNS))
        fresh = runs.without_repeats_later(new)
        serial = {run.entry_id for run in (*waiting, *new) if run.policy.overlap != Overlap.ALLOW}
        ended_here = {pk for pk, has_ended in unsaved.items() if has_ended}
        in_the_way = overlaps.unfinished_later(serial - {None}, but=ended_here)
        jobs = filter(None, map(all_jobs().get, {run.job for run in (*waiting, *new)}))
        own_tokens = tokens.lock_later({job.name for job in jobs if job.min_start_interval})

        (found, held), unfinished = own_entries(), in_the_way()
        is_active = {pk: enabled and not retired for pk, (enabled, retired, *_) in found.items()}
        is_active |= {entry.id: True for entry in due}
        in_hand = {*self._backends.active, *unsaved}
        waiting = [run for run in waiting if run.entry_id not in held and run.id not in in_hand]
        candidates = [*waiting, *fresh()]
        routes = {run.route for run in candidates}
        blocking = {pk for pk, own in unfinished.items() if Stage.BLOCKED in (r.stage for r in own)}
        limited = (run for run in candidates if run.policy.limit and run.status == Status.PENDING)
        conditions = Conditions(
            time=time,
            is_active=is_active,
            entry_facts=successes.facts({pk: row[2:] for pk, row in found.items()}, due),
            unfinished=unfinished,
            full_lines=overlaps.with_full_lines(
                {r.entry_id for r in candidates if may_join_catch_up(r)} & blocking
            ),
            tokens=own_tokens(),
            keys=self._keys.lock({key_of(run) for run in limited}),
            queue_slots=self._queue_slots(),
            capacities=self._backends.capacities(routes),  # last, since the pools go on draining
            last_starts=self._backends.last_starts,
            owner=self._node.id,
            node=self._node.label,
        )
        admission = admit(candidates, conditions)

        decided = admission.runs[: len(waiting)]
        # One that was locked as due and is not has a time that sorts wrongly, so it is rewritten.
        pairs = zip(decided, waiting, strict=True)
        changed = [run for run, was in pairs if run is not was or run.due_at > time.horizon]
        entries.save(claimed, time.now)
        runs.save_decisions(changed)
        inserted = runs.insert(admission.runs[len(waiting) :])
        tokens.save(admission.tokens)
        runs.replace(admission.replaced, time.now)
        written = [*changed, *inserted]
        ended = [run for run in written if run.status not in UNFINISHED]
        blocked = [run for run in written if run.stage == Stage.BLOCKED]
        count_failures([run.retry_of for run in ended if run.entry_id], time.now)
        runs.unblock({run.entry_id for run in (*ended, *blocked)} - {None})

        self._backends.note_crowded(admission.crowded)
        self._held = self._held | held if held and len(self._held) < tuning.BATCH_ROWS else set()
        broken = [entry for entry in claimed if entry.error]
        change_log.note({entry.id: _broken_since(entry, time.now) for entry in broken}, time.now)
        for entry in broken:
            log_broken(entry.fields["name"], entry.error)
        stored = [*decided, *inserted]
        return Claim(
            started=[(stored[position], at) for position, at in admission.starts.items()],
            ended=[run.as_outcome() for run in ended],
            made_progress=bool(claimed or written or self._held),
            lease_end=self._node.lease_end,
        )

    def set_aside_bad_rows(self, poll: Poll) -> bool:
        """Find the rows that made a claim fail, by trials that are rolled back."""
        bad: list[Row] = []

        def rehearse(locked: Sequence[Row]) -> None:
            self.claim([*map(copy, locked)], poll.time, {})
            sql.dialect().flush()
            set_rollback(True, primary())

        def set_aside(row: Row, cause: str) -> None:
            bad.append(row)
            if isinstance(row, EntryState):
                entries.set_aside(row, cause, poll.time.now)
            else:
                run, reason = sql.rows(Run, [row.id]), f"The row cannot be used: {cause}"
                runs.end_pending(run, Status.FAILED, reason, poll.time.now)

        isolate(self.with_due_entries(self.lock_runs_later(poll)(), poll), rehearse, set_aside)
        return bool(bad)

    def _share(self, wanted: int, lanes: Collection[object]) -> int:
        """Return how many rows to take from each lane, so that none has to wait for another."""
        return min(wanted, max(2 * self.size.rows // len(lanes), 1))

    def _lock_entries(self, poll: Poll, wanted: int) -> list[EntryState]:
        """Lock the earliest due entries or, in a backlog or in some queues, those of each lane."""
        (ours, foreign), horizon = self._node.entry_filter(), sql.parameter(poll.time.horizon)
        served, names = entries.in_queues(poll.queues)
        due = f"next_run_at <= %s AND {entries.IS_PLANNED} {ours} {served} ORDER BY next_run_at"
        params = [horizon, *foreign, *names]
        lanes = _due_lanes(poll) if served or poll.due_entries >= tuning.POLL_WINDOW else []
        fronts = [
            (f"lane = %s AND {due} LIMIT {self._share(wanted, lanes)}", [lane, *params])
            for lane in lanes
        ]
        earliest = [(f"{due} LIMIT {wanted}", params)]
        found = entries.select(*(fronts or earliest), lock=True)
        found.sort(key=attrgetter("next_run_at", "id"))  # the database breaks ties in any order
        return self._node.own_entries(found)

    def _advance(
        self, due: list[EntryState], now: datetime
    ) -> tuple[list[EntryState], list[RunRecord]]:
        """Claim entries until the batch is full. Each job has an equal share of it."""

        def stoppage_at(at: datetime, queue: str) -> Stoppage | None:
            return stoppage_during(self.past_halts, self._settings.blackouts, at, at, queue)

        claimed, new = [], []
        share = self.size.bytes // len({entry.fields["job"] for entry in due} or [None])
        used: dict[str, int] = defaultdict(int)
        for entry in within_time(take_turns(due, lambda entry: entry.fields["job"])):
            if (left := share - used[job := entry.fields["job"]]) > 0:
                size = max(len(f"{entry.fields['args']}{entry.fields['kwargs']}"), LEAST_ROW_BYTES)
                owed = entry.claim(now, stoppage_at, most=max(left // size, 1))
                is_monitored = entry.fields["name"] in self._monitored
                new += with_monitor(owed, entry.fields) if is_monitored else owed
                claimed.append(entry)
                used[job] += size * len(owed)
        return claimed, new


def _broken_since(entry: EntryState, now: datetime) -> datetime:
    """Return a time just before the occurrence on which a claim has found the entry broken."""
    return min(entry.owed_from or now, now) - JUST_BEFORE


def _due_lanes(poll: Poll) -> list[int]:
    """Return the lanes that have a due entry. If there are too many, all get the same chance."""
    served, names = entries.in_queues(poll.queues)
    heads = f"{entries.lane_heads()} AND (lane = {entries.MIXED_LANE} OR 1 = 1 {served})"
    params = [sql.parameter(poll.time.horizon), *names]
    found = sql.dialect().query_later(f"SELECT lane, next_run_at <= %s FROM {heads}", params)()
    lanes = [lane for lane, is_due in found if is_due]
    return random.sample(lanes, most) if len(lanes) > (most := tuning.LANES_AT_ONCE) else lanes
