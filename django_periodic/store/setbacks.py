"""Undoes what was planned while the clock was far ahead.

The time is read after the rows are locked. With a reading from before, a node that was frozen in
between would take the present for the future, and rewind it.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from django.db.models import Max, Min, Q, QuerySet

from django_periodic.core.planning import JUST_BEFORE, TOLERATED_SETBACK
from django_periodic.core.statuses import FAILURES, Status, Trigger
from django_periodic.models import Entry, Run
from django_periodic.store import runs
from django_periodic.store.sessions import Among, lock_ids, rows, transaction, update_each

_BATCH = 1000


def replan_entries(read_clock: Callable[[], datetime]) -> int:
    """Have them planned afresh; return how many."""
    total = 0
    while True:
        with transaction():
            if not (ids := lock_ids(_entries_ahead(read_clock()), _BATCH)):
                return total
            now = read_clock()
            ahead = _entries_ahead(now).filter(Among("id", ids))
            changes = [
                (pk, now, now, _safe_mark(pk, mark, run_count, now), None)
                for pk, mark, run_count in ahead.values_list("id", "claimed_through", "run_count")
            ]
            columns = ("id", "planned_at", "changed_at", "claimed_through", "next_run_at")
            update_each(Entry, columns, changes)
            total += len(changes)


def _safe_mark(entry_id: int, mark: datetime | None, run_count: int, now: datetime) -> datetime:
    """How far the high-water mark may go back: as far as history can say what has run."""
    if mark is None or mark <= now:
        return now
    history = rows(Run).filter(entry=entry_id)
    if history.filter(is_counted=True).count() >= run_count:  # nothing has been pruned
        return now
    # Pruning goes from the oldest, but leaves the latest failure, beyond which there may be a gap.
    ended = history.filter(trigger=Trigger.SCHEDULE, attempt=1, finished_at__isnull=False)
    failure = history.filter(status__in=FAILURES).aggregate(latest=Max("id"))["latest"]
    oldest = ended.exclude(id=failure or 0).aggregate(at=Min("scheduled_for"))["at"]
    return max(now, min(oldest - JUST_BEFORE, mark)) if oldest else mark


def recall_runs(read_clock: Callable[[], datetime]) -> None:
    """Left waiting for a far-off time, they would keep their entries from running until then."""
    while True:
        with transaction():
            if not (ids := lock_ids(_runs_ahead(read_clock()), _BATCH)):
                return
            now = read_clock()
            ahead = _runs_ahead(now).filter(Among("id", ids))
            ahead.filter(trigger=Trigger.SCHEDULE, scheduled_for__gt=now).update(
                status=Status.SKIPPED,
                finished_at=now,
                reason="The clock was set back to before its time.",
                is_claim=None,  # so that the occurrence may still run when its time does come
            )
            ahead.update(due_at=now)


def is_anything_ahead(now: datetime) -> bool:
    """Afterwards, whether rows were passed over because somebody holds them."""
    return _entries_ahead(now).exists() or _runs_ahead(now).exists()


def _entries_ahead(now: datetime) -> QuerySet[Any]:
    return rows(Entry).filter(planned_at__gt=now + TOLERATED_SETBACK)


def _runs_ahead(now: datetime) -> QuerySet[Any]:
    """Not one-off calls, which may have been meant for that time."""
    return runs.pending().filter(~Q(trigger=Trigger.CALL, attempt=1), due_at__gt=now)
