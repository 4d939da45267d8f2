"""Deletes old history, a small batch at a time."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Count, Max, Q, QuerySet

from django_periodic.core import tuning
from django_periodic.core.statuses import FAILURES, UNFINISHED
from django_periodic.models import Entry, Halt, KeyLock, Period, Run
from django_periodic.models.readable import Readable
from django_periodic.models.run import RAN_AT
from django_periodic.store.database.quarters import QUARTER, QuarterOf
from django_periodic.store.database.sql import Among, lock_ids, on_indexes, rows, transaction

_COLUMNS = ("id", "entry", "status")


def by_age(cutoff: datetime) -> Iterator[None]:
    """Delete runs that ended before the cutoff, yielding after each batch."""
    old = rows(Run).filter(finished_at__lt=cutoff).order_by("finished_at")
    yield from _delete_all(old, "finished_at")


def log(cutoff: datetime) -> Iterator[None]:
    """Delete the halts, periods and key locks from before the cutoff, yielding after each batch."""
    for model, column in ((Halt, "until"), (Period, "until"), (KeyLock, "used_at")):
        old = rows(model).filter(**{f"{column}__lt": cutoff}).order_by(column)
        while old.exists():
            with transaction():
                ids = lock_ids(old, tuning.PRUNED_AT_ONCE)
                rows(model, ids).delete()
            if len(ids) < tuning.PRUNED_AT_ONCE:
                break
            yield


def by_count(entry_ids: Sequence[int], keep: int, now: datetime) -> Iterator[None]:
    """Delete all but the newest runs of these entries, yielding after each batch."""
    for start in range(0, len(entry_ids), tuning.ENTRIES_COUNTED_AT_ONCE):
        some = entry_ids[start : start + tuning.ENTRIES_COUNTED_AT_ONCE]
        counts = rows(Run).filter(Among("entry", some)).values_list("entry").annotate(n=Count("*"))
        with on_indexes():
            over_the_cap = list(counts.filter(n__gt=keep))
        for entry_id, _ in over_the_cap:
            # Runs from a clock that was ahead stay: they are what keeps those from repeating.
            history = rows(Run).filter(entry=entry_id, scheduled_for__lte=now)
            newest_first = history.order_by("-scheduled_for").values_list(Readable("scheduled_for"))
            for (boundary,) in newest_first[keep : keep + 1]:
                surplus = history.filter(scheduled_for__lte=boundary).order_by("scheduled_for")
                yield from _delete_all(surplus, "scheduled_for", timeline_at=now)
        yield


def _delete_all(
    runs: QuerySet[Any], order: str, timeline_at: datetime | None = None
) -> Iterator[None]:
    """Walk along `order`, so that the runs which stay are passed over once.

    With `timeline_at`, the failures that the overview's timeline then shows stay as well.
    """
    onward = Q()
    kept: set[int] = set()
    columns, most = (*_COLUMNS, Readable(order)), tuning.PRUNED_AT_ONCE
    while found := list(runs.filter(onward).values_list(*columns)[:most]):
        staying = _staying(found, timeline_at)
        if old := [row[0] for row in found if row[0] not in staying]:
            with transaction():
                free = lock_ids(rows(Run, old).exclude(finished_at=None))
                rows(Run, free).delete()
            staying.update(set(old).difference(free))
        if len(found) < most:
            return
        reached = found[-1][-1]
        tied = {row[0] for row in found if row[-1] == reached} & staying
        kept = tied | (kept if found[0][-1] == reached else set())
        onward = Q(**{f"{order}__gte": reached}) & (~Q(Among("id", kept)) if kept else Q())
        yield


def _staying(found: Collection[Sequence[Any]], timeline_at: datetime | None) -> set[int]:
    """Return the unfinished runs, and the latest failure of each entry that still exists."""
    staying = {pk for pk, _, status, _ in found if status in UNFINISHED}
    if failed := {entry_id for _, entry_id, status, _ in found if entry_id and status in FAILURES}:
        # A retired member of a family is deleted once it has no history, so it keeps none.
        alive = (
            rows(Entry, failed)
            .filter(Q(family=None) | Q(retired=False))
            .values_list("id", flat=True)
        )
        failures = rows(Run).filter(Among("entry", alive), status__in=FAILURES)
        staying.update(pk for _, pk in failures.values_list("entry").annotate(Max("id")))
        if timeline_at:
            staying.update(_last_of_each_quarter(failures, timeline_at))
    return staying


def _last_of_each_quarter(runs: QuerySet[Any], now: datetime) -> list[int]:
    """Return each entry's last of these runs in each quarter of an hour of the past day."""
    recent = runs.alias(at=RAN_AT).filter(at__range=(now - timedelta(days=1) - QUARTER, now))
    return [pk for *_, pk in recent.values_list("entry", QuarterOf("at")).annotate(Max("id"))]
