"""The two transactions that move entries on: replanning edited ones, and claiming due ones."""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TypeVar

from django_periodic.beat.membership import Membership
from django_periodic.clock import Clock
from django_periodic.core.discovery import all_jobs
from django_periodic.core.planning import Plan
from django_periodic.core.statuses import UNFINISHED, Status
from django_periodic.core.tickets import HELD, Ticket
from django_periodic.store import plans, runs, sessions, tokens
from django_periodic.store.outlook import Lane
from django_periodic.worker.gate import EXPIRED, REPLACED, Gate, Moment
from django_periodic.worker.logs import log_run
from django_periodic.worker.room import Rooms

logger = logging.getLogger("django_periodic")
T = TypeVar("T")

BATCH = 500
#: However many runs already wait, due entries get this far.
_FEWEST_CLAIMED = 20
#: Rows locked beyond the need, in case some belong to an entry that somebody holds.
_SPARE = 4
#: How often one claim looks further down the lanes, past the runs of such entries.
_MOST_LOOKS = 4
#: Seconds of computing after which a batch is cut short, so that its locks are soon released.
_MOST_COMPUTING = 0.1


def _within_budget(items: Iterable[T]) -> Iterator[T]:
    deadline = time.monotonic() + _MOST_COMPUTING
    for position, item in enumerate(items, start=1):
        yield item
        if position % 4 == 0 and time.monotonic() > deadline:
            return


def _log_if_broken(plan: Plan, known_error: str) -> None:
    if plan.error and plan.error != known_error:
        logger.error("Entry %r is broken: %s", plan.fields["name"], plan.error)


def replan(node: Membership, first: Collection[int], clock: Clock) -> list[Plan]:
    """Plan a batch of edited entries, beginning with `first`."""
    with sessions.transaction():
        edited = plans.lock_edited(first, BATCH // 2, node.foreign_jobs)
        now = clock.now()  # a reading from before the lock could be older than the edits
        foreign = _foreign_jobs(node, [plan for plan, _ in edited], now)
        done, records = [], []
        for plan, fingerprint in _within_budget(edited):
            if plan.fields["job"] not in foreign:
                known_error = plan.error
                records += plan.replan(now)
                done.append((plan, fingerprint))
                _log_if_broken(plan, known_error)
        plans.save_replanned(done, now)
        runs.insert(records)
    for record in records:
        log_run(record)
    return [plan for plan, _ in done]


def _foreign_jobs(node: Membership, found: Iterable[Plan], now: datetime) -> Collection[str]:
    """Before calling a job unknown, see whether a node that has just started knows it."""
    if any(plan.fields["job"] not in all_jobs() for plan in found):
        node.look_around(now)
    return node.foreign_jobs


@dataclass(kw_only=True)
class Demand:
    """What a tick has found waiting."""

    moment: Moment
    #: Called as late as can be, since the pools go on draining meanwhile.
    measure_rooms: Callable[[], Rooms]
    #: Lanes with due runs, most urgent first, each with how many could start.
    lanes: Sequence[tuple[Lane, int]]
    #: How many runs to aim for by claiming due entries; none if none is due.
    entries: int
    #: Runs whose last outcome this node has yet to see recorded.
    unsettled: Collection[int]
    #: Filled with the runs that are marked as started, for the caller to know if the commit fails.
    attempted: list[Ticket] = field(default_factory=list)


@dataclass(kw_only=True)
class Admission:
    gate: Gate
    claimed: list[Plan]
    #: Every run that was created or changed.
    written: list[Ticket]


def admit(node: Membership, demand: Demand) -> Admission:
    """Claim due entries and pass runs through the gate, in one short transaction."""
    moment = demand.moment
    with sessions.transaction():
        waiting, is_active = _lock_waiting(demand)
        wanted = demand.entries and max(demand.entries - len(waiting), _FEWEST_CLAIMED)
        due = plans.lock_due(moment.horizon, wanted, node.foreign_jobs)
        is_active |= dict.fromkeys((plan.id for plan in due), True)
        rivals = runs.rivals(is_active)
        claimed, new = _claim(node, due, rivals, moment)
        new = runs.without_repeats(new)

        limited = {
            t.job for t in (*waiting, *new) if (job := all_jobs().get(t.job)) and job.spacing
        }
        ready_at = tokens.lock(limited)
        before = [(ticket.status, ticket.lane, ticket.reason) for ticket in waiting]
        gate = Gate(
            moment=moment,
            rooms=demand.measure_rooms(),
            is_active=is_active,
            rivals=rivals,
            tokens=ready_at,
        )
        gate.judge([*waiting, *new])
        for ticket in gate.started:
            ticket.owner, ticket.node = node.id, node.label
        changed = [
            t for t, was in zip(waiting, before, strict=True) if (t.status, t.lane, t.reason) != was
        ]

        plans.save_advanced(claimed, moment.now)
        runs.insert(new)
        runs.save_verdicts(changed)
        demand.attempted += gate.started
        tokens.save(ready_at)
        runs.replace(gate.replaced, moment.now, REPLACED)
        stopped = (t for t in (*changed, *new) if t.lane == HELD or t.status not in UNFINISHED)
        runs.release_held({ticket.entry_id for ticket in stopped if ticket.entry_id})
    return Admission(gate=gate, claimed=claimed, written=[*changed, *new])


def _lock_waiting(demand: Demand) -> tuple[list[Ticket], dict[int, bool]]:
    """Due runs from the fronts of the lanes, and whether each of their entries is active."""
    held: set[int] = set()
    for _ in range(_MOST_LOOKS):
        waiting = _lock_fronts(demand, held)
        is_active, busy = plans.lock_standing({t.entry_id for t in waiting if t.entry_id})
        if sum(t.entry_id in busy for t in waiting) <= _SPARE:
            break
        held |= busy  # their runs must not keep those behind them waiting
    free = [t for t in waiting if t.entry_id not in busy and t.id not in demand.unsettled]
    return free, is_active


def _lock_fronts(demand: Demand, held: Collection[int]) -> list[Ticket]:
    waiting: list[Ticket] = []
    taken: dict[int, int] = {}
    rooms = demand.measure_rooms()
    for lane, capacity in demand.lanes:
        room = id(rooms.get(all_jobs()[lane.job], lane.backend))
        if (wanted := min(capacity - taken.get(room, 0), BATCH - len(waiting))) > 0:
            front = runs.lock_front(lane.lane, demand.moment.horizon, wanted + _SPARE, held)
            waiting += front
            taken[room] = taken.get(room, 0) + min(len(front), wanted)
    return waiting


def _claim(
    node: Membership, due: list[Plan], unfinished: Collection[int], moment: Moment
) -> tuple[list[Plan], list[Ticket]]:
    foreign = _foreign_jobs(node, due, moment.now)
    claimed: list[Plan] = []
    new: list[Ticket] = []
    for plan in _within_budget(due):
        if plan.fields["job"] in foreign:
            continue
        if not plan.must_wait_for_its_instant(moment.now, plan.id in unfinished):
            new += plan.claim(min(moment))
            claimed.append(plan)
            _log_if_broken(plan, "")
        if len(new) > 2 * BATCH:
            break
    return claimed, new


def expire(now: datetime) -> bool:
    """End a batch of pending runs that are past their expiry."""
    with sessions.transaction():
        expired = runs.lock_expired(now)
        for ticket in expired:
            ticket.end(Status.EXPIRED, now, EXPIRED)
        runs.save_verdicts(expired)
        runs.release_held(plans.lock_standing({t.entry_id for t in expired if t.entry_id})[0])
    for ticket in expired:
        log_run(ticket)
    return bool(expired)
