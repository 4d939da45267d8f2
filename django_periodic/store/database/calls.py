"""Stores one-off calls, in the transaction of whoever makes them."""

import logging
from collections.abc import Iterable

from django.db import connections, transaction
from django.db.models import Q

from django_periodic import clock, telemetry
from django_periodic.core.discovery import names_of_job
from django_periodic.core.logs import Throttle
from django_periodic.core.schedulers import require_database_scheduler
from django_periodic.core.statuses import UNSTARTED, Status
from django_periodic.engine.planning import stable_number
from django_periodic.engine.runs import RunRecord
from django_periodic.models import KeyLock, Run
from django_periodic.models.records import columns_of
from django_periodic.models.routing import primary, wake_nodes, write_transaction
from django_periodic.store.database import runs
from django_periodic.store.database.sql import dialect, rows

logger = logging.getLogger("django_periodic")
_warnings = Throttle()


def submit(call: RunRecord) -> Run:
    _warn_of_other_transactions(call.job)
    run: Run = Run.objects.submit(call)
    return run


def submit_once(call: RunRecord, *, replace: bool) -> Run:
    """Store the call, unless one with its job and key has yet to start. Return whichever waits.

    That run stays locked until the caller commits, so it cannot start without the caller's writes.
    """
    require_database_scheduler()
    lock = KeyLock(id=stable_number(call.key or ""), used_at=clock.now())
    dialect().prepare_lock(lock)
    with transaction.atomic(primary()):
        _take(lock)
        waiting = _lock_waiting(call)
        if waiting is None:
            return submit(call)
        if not replace:
            return waiting
        if waiting.status == Status.QUEUED:  # its message has been sent, and cannot be put off
            Run.objects.using(primary()).filter(pk=waiting.pk).revoke(reason="It was replaced.")
            return submit(call)
        _warn_of_other_transactions(call.job)
        columns = columns_of(call.but(telemetry=telemetry.of_caller())) | {"id": waiting.pk}
        (run := Run(**columns)).save(using=primary(), force_update=True)
        wake_nodes(primary())
        return run


def submit_many(job: str, calls: Iterable[RunRecord]) -> int:
    """Store all of the calls or none, holding one batch at a time. Return their number."""
    require_database_scheduler()
    _warn_of_other_transactions(job)
    with write_transaction():
        count = sum(1 for _ in runs.insert_all(calls))
        wake_nodes(primary())
    return count


def hold_key(key: str) -> None:
    """Wait for whoever holds this key, and hold it until the transaction ends."""
    lock = KeyLock(id=stable_number(key), used_at=clock.now())
    dialect().prepare_lock(lock)
    _take(lock)


def _take(lock: KeyLock) -> None:
    """Lock the key's row, inserting it if need be, in one statement."""
    names_target = dialect().connection.features.supports_update_conflicts_with_target
    rows(KeyLock).bulk_create(
        [lock],
        update_conflicts=True,
        update_fields=["used_at"],
        unique_fields=["id"] if names_target else None,
    )


def _lock_waiting(call: RunRecord) -> Run | None:
    unstarted = Q(status__in=UNSTARTED, retry_of=None)
    is_fresh = Q(expires_at=None) | Q(expires_at__gte=clock.now())
    waiting = rows(Run).filter(unstarted, is_fresh, key=call.key, job__in=names_of_job(call.job))
    # Locked by id, since on MariaDB locking through the index can deadlock with a node.
    ids = [pk for pk, key in waiting.values_list("id", "key") if key == call.key]
    locked = rows(Run, ids).select_for_update().order_by("pk") if ids else []
    return next((run for run in locked if run.status in UNSTARTED), None)


def _warn_of_other_transactions(job: str) -> None:
    """Say so if the caller is in a transaction whose rollback would leave the call in place."""
    ours = primary()
    for connection in connections.all(initialized_only=True):
        is_open = any(not block._from_testcase for block in connection.atomic_blocks)  # type: ignore[attr-defined]
        if is_open and connection.alias != ours and _warnings.allows((job, connection.alias)):
            logger.warning(
                'A call of %s is made in a transaction on "%s", but runs are stored on "%s", so a '
                "rollback will not undo it. Make the call in transaction.on_commit().",
                *(job, connection.alias, ours),
            )
