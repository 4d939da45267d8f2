"""Counts the slots of concurrency keys, and passes those that come free on to the next in line.

A run has its `concurrency_key` from when a node judges it until a node has seen that it ended. The
poll finds such ended runs, so a slot comes free in whatever way its run ends.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import islice

from django_periodic.core import tuning
from django_periodic.core.policies import Policy
from django_periodic.core.queues import ALL_QUEUES
from django_periodic.core.statuses import UNDER_WAY, UNFINISHED, Status
from django_periodic.engine.limits import KeySlots, keeps_its_turn
from django_periodic.engine.planning import stable_number
from django_periodic.engine.runs import RunRecord, Stage
from django_periodic.models import KeyLock, Run
from django_periodic.models.records import BLOCKED_LANE, LIMITED_BELOW, RELEASED_LANE
from django_periodic.store.base import StoreContext
from django_periodic.store.database import runs, sql
from django_periodic.store.database.dialect import marks
from django_periodic.store.database.membership import Membership

_ENDED = tuple(str(status) for status in Status if status not in UNFINISHED)
HAS_FREED_SLOT = f"status IN {_ENDED} AND lane < {BLOCKED_LANE} ORDER BY status, lane"
# NULLIF keeps the planner off the index of lanes, where the lines of all keys are mixed.
_IN_LINE = (
    f"concurrency_key = %s AND lane < {LIMITED_BELOW} AND NULLIF(status, 'pending') IS NULL"
    " ORDER BY concurrency_key, lane, due_at, id"
)
#: How many runs are read from the front of a line, in one round after the other.
_ROUNDS = (2, 16, 128)


class Keys:
    """Works on the keys for one node. A key's runs are counted only while the key is locked."""

    def __init__(self, context: StoreContext, node: Membership) -> None:
        self._context, self._node = context, node
        #: The queues that no halt or blackout stops.
        self.open_queues = ALL_QUEUES
        #: The key after which the next check goes on.
        self._checked = ""
        #: Whether a check is due, and whether others are to follow it until the last key.
        self._is_check_due = self._checks_all = False

    def lock(self, keys: Collection[str]) -> dict[str, KeySlots]:
        """Return the slots of these keys, less those that another node is working on."""
        found = self._count(locked := self._lock(keys))[0]
        # A line only forms behind some run, so most keys need no second look.
        for some in _batches(found):
            clauses = ((f"{_IN_LINE} LIMIT 1", [key]) for key in some)
            for (key,) in sql.select(Run, ("concurrency_key",), *clauses):
                found[key].has_line = True
        return {key: found.get(key) or KeySlots() for key in locked}

    def pass_on_freed_slots(self) -> bool:
        """Give the slots of a batch of ended runs to those in line. Return whether any were."""
        with sql.transaction():
            clause = f"{HAS_FREED_SLOT} LIMIT {tuning.KEYS_AT_ONCE}", ()
            ended = sql.select(Run, ("id", "concurrency_key"), clause, lock=True)
            keys = {key for _, key in ended if isinstance(key, str)}
            held = keys.difference(locked := self._lock(keys))
            done = sql.rows(Run, ids := [pk for pk, key in ended if key not in held])
            done.update(lane=RELEASED_LANE, concurrency_key=None)
            self._give_turns(locked)
        return bool(ids)

    def check_some(self) -> None:
        self._is_check_due = True

    def check_all(self) -> None:
        self._checked, self._is_check_due, self._checks_all = "", True, True

    def check_due_in(self) -> float:
        return 0 if self._is_check_due else math.inf

    def check(self) -> None:
        """Look over the next few keys, for slots that have come free without a run ending.

        That happens when a run is deleted, or when the one whose turn it is cannot start.
        """
        self._is_check_due = False
        after = f"concurrency_key > %s ORDER BY concurrency_key LIMIT {10 * tuning.KEYS_AT_ONCE}"
        with sql.on_indexes():
            rows = sql.select(Run, ("concurrency_key",), (after, [self._checked]))
            listed = list(dict.fromkeys(key for (key,) in rows if isinstance(key, str)))
            slots, stalled = self._count(keys := listed[: tuning.KEYS_AT_ONCE])
        is_last = len(rows) < 10 * tuning.KEYS_AT_ONCE and keys == listed
        roomy = [k for k in keys if k in stalled or slots[k].has_turn_for(2**31)]
        if roomy:
            with sql.transaction():
                if self._give_turns(self._lock(roomy)):
                    self._is_check_due = True
                    self._context.wake()
                    return
        self._checked = "" if is_last or not keys else keys[-1]
        self._is_check_due = self._checks_all = self._checks_all and bool(self._checked)

    def _lock(self, keys: Collection[str]) -> list[str]:
        by_id = {stable_number(f"concurrency {key}"): key for key in keys}
        now = self._context.clock.now()
        return [by_id[pk] for pk in sql.lock_or_add_later(KeyLock, set(by_id), used_at=now)()]

    def _can_start(self, job: str, queue: str) -> bool:
        """Whether some node may start such a run. If none may, it must not hold up the others."""
        is_open = self.open_queues.has(queue) and self._node.served_queues.has(queue)
        return is_open and job in self._node.known_jobs

    def _count(self, keys: Collection[str]) -> tuple[dict[str, KeySlots], dict[str, list[int]]]:
        """Return the slots of each key that is in use, and the runs that cannot take their turn."""
        slots: dict[str, KeySlots] = defaultdict(KeySlots)
        stalled: dict[str, list[int]] = defaultdict(list)
        names = ("concurrency_key", "id", "status", "job", "policy")
        for some in _batches(keys):
            where = f"concurrency_key IN ({marks(some)}) AND lane >= {LIMITED_BELOW}"
            for key, pk, status, job, stored in sql.select(Run, names, (where, some)):
                own, policy = slots[key], Policy.from_json(stored)
                if status in UNDER_WAY:
                    own.started.append(policy.limit or 1)
                elif status == Status.PENDING and not self._can_start(job, policy.queue):
                    stalled[key].append(pk)
                elif status == Status.PENDING and policy.limit and keeps_its_turn(job):
                    own.next_up.append(policy.limit)
        return slots, stalled

    def _give_turns(self, keys: Collection[str]) -> bool:
        """Move the lines of these locked keys on, and return whether any run has left one.

        A run that no node may start goes back to being new, and later finds its old place again.
        """
        slots, stalled = self._count(keys)
        found = runs.load([pk for ids in stalled.values() for pk in ids], lock=True)
        runs.save_decisions(moved := [r.unblocked() for r in found if r.status == Status.PENDING])
        has_moved = bool(moved)
        for most in _ROUNDS:
            lines = _fronts(keys, most)
            moved_by_key = {key: [*self._leaving(line, slots[key])] for key, line in lines.items()}
            runs.save_decisions(moved := [run for each in moved_by_key.values() for run in each])
            has_moved |= bool(moved)
            keys = [key for key, each in moved_by_key.items() if len(each) == most]
            if len(moved) > tuning.BATCH_ROWS:
                break
        if keys:
            self.check_all()
        return has_moved

    def _leaving(self, line: list[RunRecord], slots: KeySlots) -> Iterator[RunRecord]:
        for run in line:
            if not (run.policy.limit and self._can_start(run.job, run.policy.queue)):
                yield run.unblocked()
            elif slots.has_turn_for(run.policy.limit):
                slots.next_up.append(run.policy.limit)
                yield run.but(stage=Stage.READY, reason="")
            else:
                return


def _fronts(keys: Collection[str], most: int) -> dict[str, list[RunRecord]]:
    """Lock and return the first runs in the line of each key."""
    found = []
    for some in _batches(keys):
        found += runs.select(*((f"{_IN_LINE} LIMIT {most}", [key]) for key in some), lock=True)
    lines = defaultdict(list)
    for run in sorted(found, key=lambda run: (-run.policy.priority, run.due_at, run.id)):
        lines[str(run.concurrency_key)].append(run)
    return lines


def _batches(keys: Collection[str]) -> Iterator[list[str]]:
    remaining = iter(list(keys))
    while batch := list(islice(remaining, tuning.KEYS_AT_ONCE)):
        yield batch
