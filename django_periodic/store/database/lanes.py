"""Sorts the lanes of pending runs into those that can start something now, and the rest."""

import sys
from datetime import datetime

from django_periodic.core import tuning
from django_periodic.core.discovery import all_jobs
from django_periodic.core.queues import QueueSet, unserved
from django_periodic.core.statuses import Status
from django_periodic.core.stoppages import Stoppage
from django_periodic.core.wording import show
from django_periodic.engine.admission import Capacity, token_time
from django_periodic.engine.planning import stable_number
from django_periodic.engine.runs import Stage, Wait
from django_periodic.models import Run
from django_periodic.models.records import is_from_later_release, stage_of
from django_periodic.store.base import Poll, StoreContext
from django_periodic.store.database import runs, sql
from django_periodic.store.database.membership import Membership
from django_periodic.store.database.polling import NOT_SOON, LaneHead, Snapshot


def assess(
    snapshot: Snapshot,
    stoppages: list[Stoppage],
    queues: QueueSet,
    context: StoreContext,
    node: Membership,
) -> Poll:
    """Work out from a snapshot what a claim should lock, and when to look again."""
    (now, horizon), backends = snapshot.time, context.backends
    for stoppage in (each for each in stoppages if not each.queues):
        for lane in _first_due_lanes(snapshot):
            runs.explain_wait(lane, now, Wait.STOPPAGE.value)
        return Poll.during(stoppage, snapshot.time, snapshot.cancellations)
    due_entries = sum(at <= horizon for at in snapshot.next_entries)
    poll = Poll(
        time=snapshot.time,
        stoppages=stoppages,
        queues=queues,
        due_times=[*snapshot.next_entries, *(each.until for each in stoppages if each.until)],
        cancellations=snapshot.cancellations,
        due_entries=due_entries,
        has_due_work=bool(due_entries),
    )
    due = []
    for head in snapshot.lanes:
        if not queues.has(head.policy.queue):
            _explain_closed(head, stoppages, node, now)
        elif head.due_at > horizon:
            poll.due_times += [head.due_at] if head.due_at < NOT_SOON else []
            backends.warm_up(head.route)
        elif not is_from_later_release(head.lane, head.job, head.policy):
            due.append(head)
    capacities = backends.capacities(head.route for head in due)
    queue_slots = context.queue_slots()
    due.sort(key=lambda head: (-head.policy.priority, backends.last_starts.get(head.job, -1)))
    for head in due:
        due_at = head.due_at
        capacity = capacities.get(head.route)
        if stage_of(head.lane, head.job, head.policy) == Stage.NEW:
            fitting = tuning.BATCH_ROWS  # so that runs which overlap cannot form a backlog
        elif capacity is None:
            _explain_unknown(head, context, node)
            continue
        elif capacity.problem and not capacity.runs_that_fit:
            runs.explain_wait(head.lane, now, capacity.problem)
            continue
        elif (in_queue := queue_slots.get(head.policy.queue, sys.maxsize)) < 1:
            poll.has_due_work = True  # the end of one of the queue's runs will wake the loop
            continue
        else:
            fitting, due_at = _fitting(head, capacity, snapshot)
            fitting = min(fitting, in_queue)
        poll.has_due_work = True
        if fitting:
            poll.open_lanes[head.lane] = fitting
        if fitting or due_at > max(now, horizon):
            poll.due_times.append(due_at)
        elif due_at <= now:
            backends.note_crowded({head.route: 1})
    return poll


def forget_stoppage(snapshot: Snapshot) -> None:
    """Take a stoppage that has ended out of the reasons of the runs that are still waiting."""
    for lane in _first_due_lanes(snapshot):
        runs.explain_wait(lane, snapshot.time.now, "", instead_of=Wait.STOPPAGE)


def _first_due_lanes(snapshot: Snapshot) -> list[int]:
    due = [head.lane for head in snapshot.lanes if head.due_at <= snapshot.time.now]
    return due[: tuning.LANES_AT_ONCE]


def _fitting(head: LaneHead, capacity: Capacity, snapshot: Snapshot) -> tuple[int, datetime]:
    """Return how many of a lane's runs can start, and when the first has its token."""
    if not (interval := capacity.min_start_interval):
        return capacity.runs_that_fit, head.due_at
    ready_at = snapshot.tokens.get(stable_number(capacity.job))
    token_at = token_time(ready_at, interval, snapshot.time.now)
    tokens = max((max(snapshot.time) - token_at) // interval + 1, 0)
    return min(capacity.runs_that_fit, tokens), head.due_at if tokens else token_at


def _explain_closed(
    head: LaneHead, stoppages: list[Stoppage], node: Membership, now: datetime
) -> None:
    """Say why the runs of a queue wait that this node may not start, unless another node may."""
    queue = head.policy.queue
    if head.due_at <= now and any(queue in stoppage.queues for stoppage in stoppages):
        runs.explain_wait(head.lane, now, Wait.STOPPAGE.value)
    elif head.due_at <= now and not node.served_queues.has(queue):
        runs.explain_wait(head.lane, now, unserved(queue))


def _explain_unknown(head: LaneHead, context: StoreContext, node: Membership) -> None:
    """Let a call wait for code that knows it, but skip an entry's run, which holds up others."""
    if node.is_foreign(*head.route):
        return
    what = f"backend {show(head.route[1])}" if head.job in all_jobs() else f"job {show(head.job)}"
    reason, now = f"No live node knows the {what}.", context.clock.now()
    runs.explain_wait(head.lane, now, reason)
    if head.due_at < (cutoff := now - context.settings.overdue_after):
        front = runs.pending().filter(lane=head.lane, due_at__lte=cutoff).order_by("due_at")
        found = front.values_list("id", "entry")[: tuning.BATCH_ROWS]
        if ids := [pk for pk, entry_id in found if entry_id is not None]:
            runs.end_pending(sql.rows(Run, ids), Status.SKIPPED, reason, now)
