"""Decides which pending runs start, wait or end. It takes values and returns values."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import chain
from typing import NamedTuple, TypeVar

from django_periodic.core.policies import CatchUp, Overlap
from django_periodic.core.statuses import UNFINISHED, Status, Trigger
from django_periodic.engine.limits import KeySlots, key_of
from django_periodic.engine.planning import MOST_CAUGHT_UP
from django_periodic.engine.runs import ENTRY_DELETED, EXPIRED, EntryFacts, RunRecord, Stage, Wait

T = TypeVar("T")
#: A job's name and a backend's.
Route = tuple[str, str]
_ROUNDING = 1e-6
#: How many runs may wait in an entry's line before its live occurrences no longer join a catch-up.
LONGEST_LINE = 2 * MOST_CAUGHT_UP


class TickTime(NamedTuple):
    """The time by which one tick decides."""

    now: datetime
    #: Runs that are due by this instant are committed now, and begin when they are due. It is a
    #: little after `now`, except under `--once`, where it stays at the time of the start.
    horizon: datetime


class Capacity(NamedTuple):
    """What a node can start by one route just now, counted in slots."""

    #: Routes with the same pool share its slots.
    pool: Hashable
    free: float
    #: The share of a slot that one run takes. It is below 1 for a job that has proved brief.
    slot_cost: float = 1.0
    #: Slots that will be free in a moment, as brief jobs end or the pool grows.
    coming: float = 0
    #: Why the backend can start nothing, if that is for another reason than being full.
    problem: str = ""
    is_remote: bool = False
    is_resendable: bool = False
    #: The least time between two starts of the job, from its rate limit.
    min_start_interval: timedelta | None = None
    #: The job's present name. Runs under its aliases share its token.
    job: str = ""

    @property
    def runs_that_fit(self) -> int:
        """How many runs fit into the slots that are free or coming."""
        return max(math.ceil((self.free + self.coming) / self.slot_cost - _ROUNDING), 0)


class UnfinishedRun(NamedTuple):
    """As much of a stored run as it takes to judge an overlap with it."""

    id: int
    status: str
    retry_of: int | None = None
    waits_on_overlap: bool = False
    stage: Stage = Stage.READY
    is_scheduled: bool | None = None


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """All that admission knows besides the runs themselves."""

    time: TickTime
    #: Whether each entry is enabled and not retired. One that was deleted is missing.
    is_active: Mapping[int, bool]
    unfinished: Mapping[int, Sequence[UnfinishedRun | RunRecord]]
    #: A route that this node does not know is missing.
    capacities: Mapping[Route, Capacity]
    #: The entries that have `LONGEST_LINE` blocked runs.
    full_lines: Collection[int] = ()
    entry_facts: Mapping[int | None, EntryFacts] = field(default_factory=dict)
    #: When each rate-limited job may next start. One whose token another node holds is missing.
    tokens: Mapping[str, datetime] = field(default_factory=dict)
    #: The slots of each concurrency key. One that another node has locked is missing.
    keys: Mapping[str, KeySlots] = field(default_factory=dict)
    #: How many more runs this node may start in each queue that it caps.
    queue_slots: Mapping[str, int] = field(default_factory=dict)
    #: When each job last started on this node. The one that has waited longest goes first.
    last_starts: Mapping[str, float] = field(default_factory=dict)
    #: The id and the name of this node, for the runs that it starts.
    owner: int | None = None
    node: str = ""


class Admission(NamedTuple):
    """The decisions, for the store to write."""

    #: Each run as it now stands, in the order given. An unchanged run is the same object.
    runs: list[RunRecord]
    #: The positions of the runs that start, each with the instant at which it may begin.
    starts: dict[int, datetime]
    #: The ids of the runs that `overlap="replace"` stops.
    replaced: set[int]
    tokens: dict[str, datetime]
    #: How many due runs found no slot.
    crowded: Counter[Route]


def admit(runs: Sequence[RunRecord], conditions: Conditions) -> Admission:
    """Decide on each pending run: by priority, then with jobs taking turns, then oldest first."""

    def lane(position: int) -> tuple[int, str]:
        return runs[position].policy.priority, runs[position].job

    judge = _Judge(runs, conditions)
    order = [position for position, run in enumerate(runs) if run.status == Status.PENDING]
    order.sort(key=lambda position: (runs[position].due_at, judge.age(position)))
    order.sort(key=lambda position: conditions.last_starts.get(runs[position].job, -math.inf))
    for position in sorted(take_turns(order, lane), key=lambda position: -lane(position)[0]):
        judge.decide(position)
    return judge.admission


def take_turns(items: Iterable[T], group_of: Callable[[T], Hashable]) -> list[T]:
    """Order the items so that the first of every group comes before the second of any."""
    seen: dict[Hashable, int] = defaultdict(int)

    def turn(item: T) -> int:
        seen[group := group_of(item)] += 1
        return seen[group]

    return sorted(items, key=turn)


def token_time(ready_at: datetime | None, interval: timedelta, now: datetime) -> datetime:
    """Return when a job's token is there. One too far off is from another limit or clock."""
    is_plausible = ready_at is not None and ready_at <= now + interval + timedelta(seconds=1)
    return max(ready_at, now) if ready_at and is_plausible else now


def may_join_catch_up(run: RunRecord) -> bool:
    """Whether it is a live occurrence that would wait behind its entry's missed ones."""
    return (
        run.policy.catch_up == CatchUp.ALL and bool(run.is_scheduled) and not run.waits_on_overlap
    )


def _is_catching_up(run: RunRecord | UnfinishedRun) -> bool:
    return bool(run.is_scheduled and run.waits_on_overlap and not run.retry_of)


class _Judge:
    """One pass of admission. Each decision sees those that were made before it."""

    def __init__(self, runs: Sequence[RunRecord], conditions: Conditions) -> None:
        self._conditions, (self._now, self._horizon) = conditions, conditions.time
        self._runs = list(runs)
        self.admission = Admission(self._runs, {}, set(), dict(conditions.tokens), Counter())
        self._free = {each.pool: each.free for each in conditions.capacities.values()}
        self._keys = {key: slots.copy() for key, slots in conditions.keys.items()}
        self._queue_slots = dict(conditions.queue_slots)
        self._stored_ids = {run.id for run in runs}
        self._positions: dict[int | None, list[int]] = defaultdict(list)
        for position, run in enumerate(runs):
            self._positions[run.entry_id].append(position)

    def age(self, position: int) -> tuple[bool, int]:
        """Sort runs in the order in which they were made. Those without an id yet come last."""
        return not self._runs[position].id, self._runs[position].id or position

    def decide(self, position: int) -> None:
        """Apply the checks in order. The first one that has an answer decides."""
        run = self._runs[position]
        self._runs[position] = (
            self._end_if_unwanted(run)
            or (run if run.due_at > self._horizon else None)
            or self._yield_to_earlier_runs(run, position)
            or self._start_or_wait(run, position)
        )

    def _end(self, run: RunRecord, status: Status, reason: str) -> RunRecord:
        return run.with_status(status, finished_at=self._now, reason=reason)

    def _end_if_unwanted(self, run: RunRecord) -> RunRecord | None:
        is_active = None if run.entry_id is None else self._conditions.is_active.get(run.entry_id)
        if is_active is None and run.needs_entry:
            return self._end(run, Status.REVOKED, ENTRY_DELETED)
        if not is_active and run.trigger == Trigger.SCHEDULE and not run.is_resumed:
            return self._end(run, Status.SKIPPED, "Its entry was paused or retired.")
        if run.expires_at and run.expires_at < max(self._now, run.due_at):
            return self._end(run, Status.EXPIRED, EXPIRED)
        return None

    def _yield_to_earlier_runs(self, run: RunRecord, position: int) -> RunRecord | None:
        overlap = run.policy.overlap
        if self._is_alone(run) or overlap == Overlap.ALLOW or not any(self._ahead(run, position)):
            return None
        if run.due_at > self._now:
            return run  # overlap is judged at the due instant, and the other run may end before it
        run = run.but(blocked_by=self._blocker(run, position) or None)
        if run.waits_on_overlap:
            return run.blocked()
        ahead = list(self._ahead(run, position))
        if overlap == Overlap.REPLACE:
            stoppable = (r for r in ahead if r.status != Status.PENDING or not r.waits_on_overlap)
            self.admission.replaced.update(other.id for other in stoppable)
            return run.blocked()
        has_room = run.entry_id not in self._conditions.full_lines
        if may_join_catch_up(run) and has_room and any(map(_is_catching_up, ahead)):
            return run.blocked().but(waits_on_overlap=True)
        if overlap == Overlap.QUEUE and all(other.stage != Stage.BLOCKED for other in ahead):
            return run.blocked()
        cause = "was unfinished" if overlap == Overlap.SKIP else "was already waiting"
        reason = f'An earlier run of this entry {cause}, and overlap is "{overlap}".'
        return self._end(run, Status.SKIPPED, reason)

    def _blocker(self, run: RunRecord, position: int) -> int:
        """Return the id of the run that is in the way, or zero if it is as new as this one."""
        stored = self._conditions.unfinished.get(run.entry_id or 0, ())
        started = (other for other in stored if other.status != Status.PENDING)
        return next(chain(started, self._ahead(run, position))).id

    def _is_alone(self, run: RunRecord) -> bool:
        """Whether it has no entry, or is its entry's only unfinished run."""
        if run.entry_id is None:
            return True
        is_stored = bool(self._conditions.unfinished.get(run.entry_id))
        return not is_stored and len(self._positions[run.entry_id]) == 1

    def _ahead(self, run: RunRecord, position: int) -> Iterator[RunRecord | UnfinishedRun]:
        """Yield the entry's runs that come first: started ones, continued ones, then older ones."""
        stored = self._conditions.unfinished.get(run.entry_id or 0, ())
        others: Iterable[tuple[RunRecord | UnfinishedRun, tuple[bool, int]]] = chain(
            ((other, (False, other.id)) for other in stored if other.id not in self._stored_ids),
            ((self._runs[p], self.age(p)) for p in self._positions[run.entry_id] if p != position),
        )
        place = not run.retry_of, self.age(position)
        for other, age in others:
            is_earlier = other.status != Status.PENDING or (not other.retry_of, age) < place
            if is_earlier and other.status in UNFINISHED:
                yield other

    def _start_or_wait(self, run: RunRecord, position: int) -> RunRecord:
        capacity = self._conditions.capacities.get(run.route)
        if capacity is None or run.policy.unknown:
            return _waiting(run, Wait.NODE)
        if not run.policy.limit:
            return self._take_slot(run, position, capacity)
        if (slots := self._keys.get(key := key_of(run))) is None:
            return run
        is_admitted = slots.admits(run)
        run = run if run.concurrency_key else run.but(concurrency_key=key)
        run = self._take_slot(run, position, capacity) if is_admitted else run.limited()
        if position in self.admission.starts:
            slots.start(run)
        return run

    def _take_slot(self, run: RunRecord, position: int, capacity: Capacity) -> RunRecord:
        if (
            in_queue := self._queue_slots.get(queue := run.policy.queue)
        ) is not None and in_queue < 1:
            return _waiting(run, Wait.QUEUE.format(queue))
        if self._free[capacity.pool] < _ROUNDING:
            self.admission.crowded[run.route] += 1
            return _waiting(run, capacity.problem or Wait.SLOT)
        begins, tokens = max(self._now, run.due_at), self.admission.tokens
        if interval := capacity.min_start_interval:
            job = capacity.job or run.job
            begins = max(begins, token_time(tokens.get(job), interval, self._now))
            if job not in tokens or begins > max(self._horizon, self._now):
                return _waiting(run, Wait.TOKEN)
            tokens[job] = begins + interval
        self._free[capacity.pool] -= capacity.slot_cost
        if in_queue:
            self._queue_slots[queue] -= 1
        self.admission.starts[position] = begins
        return run.with_status(
            Status.QUEUED if capacity.is_remote else Status.RUNNING,
            started_at=None if capacity.is_remote else begins,
            is_resendable=capacity.is_resendable,
            stage=Stage.READY,
            reason="",
            owner=self._conditions.owner,
            node=self._conditions.node,
            entry_facts=self._conditions.entry_facts.get(run.entry_id),
        )


def _waiting(run: RunRecord, reason: str) -> RunRecord:
    is_unchanged = run.stage == Stage.READY and run.reason == reason
    return run if is_unchanged else run.but(stage=Stage.READY, reason=str(reason))
