"""Finds and counts the entries that need attention. Each query starts from an index."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Q, QuerySet

from django_periodic.models import Entry, Run, states
from django_periodic.models.routing import primary
from django_periodic.store.database.sql import on_indexes, rows

#: A count stops here, so that it is as quick on a million rows.
MOST_COUNTED = 10_000


def has_nothing_to_alert(cutoff: datetime) -> bool:
    """Return whether no entry needs an alert and none has one on record. It takes one query."""
    conditions = (
        states.FAILING,
        states.BROKEN,
        Q(alerted__isnull=False),
        Q(next_run_at__lt=cutoff),
    )
    entries = (rows(Entry).filter(condition).values("id") for condition in conditions)
    with on_indexes():
        return (
            not states.overdue_runs(cutoff)
            .using(primary())
            .values("id")
            .union(*entries, all=True)[:1]
        )


@dataclass(frozen=True)
class ProblemCounts:
    """The numbers of entries and runs that need attention, each capped at `MOST_COUNTED`."""

    failing: int
    broken: int
    overdue: int
    #: Runs that are due, and have not started.
    waiting: int


def count_problems(now: datetime, cutoff: datetime) -> ProblemCounts:
    return ProblemCounts(
        failing=_count(rows(Entry).filter(states.FAILING)),
        broken=_count(rows(Entry).filter(states.BROKEN)),
        overdue=_count(*map(rows(Entry).filter, states.overdue_by_index(cutoff))),
        waiting=_count(rows(Run).filter(status="pending", due_at__lte=now)),
    )


def _count(*lookups: QuerySet[Any]) -> int:
    return min(sum(lookup.values("id")[:MOST_COUNTED].count() for lookup in lookups), MOST_COUNTED)
