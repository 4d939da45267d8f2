"""Finds runs that nobody is seeing to any more."""

from collections.abc import Collection
from datetime import datetime

from django_periodic.beat.membership import Membership
from django_periodic.core.statuses import Status
from django_periodic.core.tickets import Ticket
from django_periodic.store import nodes, outcomes, plans, runs, sessions
from django_periodic.worker.gate import EXPIRED
from django_periodic.worker.logs import log_run


def recover(node: Membership, in_hand: Collection[int], now: datetime) -> bool:
    """`in_hand` are the runs that this node is working on. True if some run may now start."""
    # Runs before nodes: a node that joins between the two reads then owns none of these runs.
    with sessions.on_indexes():
        owners = outcomes.unreported_ids()
        has_silent_workers = outcomes.has_silent(now)
        strays = runs.deleted_entries_with_pending_runs()
        held = runs.entries_with_held_runs()
        stalled = held - runs.rivals(held).keys()
    orphans = []
    if any(owner == node.id and pk not in in_hand for pk, owner in owners.items()):
        # Their commit went through, but its answer never came, so they were not dispatched.
        orphans += [run for run in outcomes.unreported([node.id]) if run.id not in in_hand]
        for run in orphans:
            run.hand_back()
    if node.may_judge_others and (others := set(owners.values()) - {node.id}):
        dead = others - {peer.id for peer in nodes.peers() if peer.alive_until > now}
        for run in outcomes.unreported(sorted(dead)):
            run.give_up(now, f"Its node, {run.node}, stopped answering before it ended.")
            orphans.append(run)
    made_work = _record(orphans, now)
    if has_silent_workers:
        made_work |= _give_up_on_silent_workers(now)
    if strays:
        runs.revoke_strays(strays, now)
    return (bool(stalled) and _release_forgotten(stalled)) or made_work


def _record(tickets: list[Ticket], now: datetime) -> bool:
    if not tickets:
        return False
    receipt = outcomes.record(tickets, now)
    for ticket in receipt.recorded:
        log_run(ticket)
    return receipt.made_work


def _give_up_on_silent_workers(now: datetime) -> bool:
    with sessions.transaction():
        silent = outcomes.lock_silent(now)
        for run in silent:
            if run.status == Status.QUEUED and run.expires_at and run.expires_at < now:
                run.end(Status.EXPIRED, now, EXPIRED)
            else:
                run.end(Status.LOST, now, f"No report came from the {run.backend} worker in time.")
            run.report_by = None
        return _record(silent, now)


def _release_forgotten(stalled: set[int]) -> bool:
    """Held runs whose forerunner was revoked or deleted, so that no outcome released them."""
    with sessions.transaction():
        return runs.release_held(stalled - plans.lock_standing(stalled)[1])
