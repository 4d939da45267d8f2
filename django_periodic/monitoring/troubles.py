"""Which entries are in trouble. Each question starts from an index, on every database."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet

from django_periodic.models import Entry, Run
from django_periodic.models.entry_query import runs_stuck_since
from django_periodic.store.sessions import on_indexes, rows

#: A count stops here, so that it is as quick on a million rows.
MOST_COUNTED = 10_000

FAILING = Q(failing_since__isnull=False, retired=False)
BROKEN = Q(owed_from__isnull=False, retired=False)
_ACTIVE = Q(enabled=True, retired=False)


def failing_or_broken() -> list[QuerySet[Any]]:
    return [rows(Entry).filter(FAILING), rows(Entry).filter(BROKEN)]


def overdue(cutoff: datetime) -> list[QuerySet[Any]]:
    """What `Entry.objects.overdue()` finds, as two lookups with no entry in both."""
    active, is_unclaimed = rows(Entry).filter(_ACTIVE), Q(next_run_at__lt=cutoff)
    stuck = active.filter(pk__in=runs_stuck_since(cutoff).values("entry"))
    return [active.filter(is_unclaimed), stuck.exclude(is_unclaimed)]


def untroubled(entries: QuerySet[Any], cutoff: datetime) -> QuerySet[Any]:
    is_stuck = Exists(runs_stuck_since(cutoff).filter(entry=OuterRef("pk")))
    is_overdue = _ACTIVE & (Q(next_run_at__lt=cutoff) | is_stuck)
    return entries.exclude(FAILING).exclude(BROKEN).exclude(is_overdue)


def is_all_quiet(cutoff: datetime) -> bool:
    """In one query: no entry is in trouble, and none is on record as being so."""
    signs = (Q(failing_since__isnull=False), Q(owed_from__isnull=False), Q(alerted__isnull=False))
    stuck = runs_stuck_since(cutoff).values("id")
    unclaimed = rows(Entry).filter(next_run_at__lt=cutoff).values("id")
    others = (rows(Entry).filter(sign).values("id") for sign in signs)
    with on_indexes():
        return not unclaimed.union(stuck, *others, all=True)[:1]


@dataclass(frozen=True)
class Counts:
    failing: int
    broken: int
    overdue: int
    #: Runs that are due, and have not started.
    waiting: int


def count_troubles(now: datetime, cutoff: datetime) -> Counts:
    failing, broken = failing_or_broken()
    waiting = rows(Run).filter(status="pending", due_at__lte=now)
    return Counts(_count(failing), _count(broken), _count(*overdue(cutoff)), _count(waiting))


def _count(*lookups: QuerySet[Any]) -> int:
    return min(sum(lookup.values("id")[:MOST_COUNTED].count() for lookup in lookups), MOST_COUNTED)
