"""What each tick reads to learn whether there is anything to do. It writes and locks nothing."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from django.db.models import Min

from django_periodic.core.statuses import Status
from django_periodic.models import Entry, Run, Token
from django_periodic.store.dialects import RUN, dialect
from django_periodic.store.reading import not_among, numbers
from django_periodic.store.sessions import from_column, rows, to_parameter

ENTRY = Entry._meta.db_table
#: How many of the next entries the heap holds.
WINDOW = 32


class Changes(NamedTuple):
    has_edits: bool
    has_ended_pauses: bool
    has_expired_runs: bool
    has_cancellations: bool


class Upcoming(NamedTuple):
    next_run_at: datetime
    id: int
    needs_planning: bool


class Lane(NamedTuple):
    """Pending runs that wait for the same things; `due_at` is that of the first."""

    lane: int
    job: str
    backend: str
    priority: int
    due_at: datetime


def changes(now: datetime, under_way: Collection[int], foreign_jobs: Collection[str]) -> Changes:
    known = not_among(foreign_jobs)
    # Each is ordered by its index, so that stale statistics cannot lead to a scan.
    probes = (
        f"{ENTRY} WHERE needs_planning IS NOT NULL {known} ORDER BY needs_planning",
        f"{ENTRY} WHERE paused_until <= %s ORDER BY paused_until",
        f"{RUN} WHERE status = 'pending' AND expires_at < %s ORDER BY expires_at",
        f"{RUN} WHERE id IN {numbers(under_way)} AND cancel_requested",
    )
    sql = ", ".join(f"(SELECT 1 FROM {probe} LIMIT 1)" for probe in probes)
    moment = to_parameter(now)
    [found] = dialect().query(f"SELECT {sql}", [*foreign_jobs, moment, moment])
    return Changes(*map(bool, found))


def upcoming(until: datetime, foreign_jobs: Collection[str]) -> list[Upcoming]:
    found = dialect().query(
        f"SELECT next_run_at, id, needs_planning FROM {ENTRY}"
        f" WHERE next_run_at <= %s {not_among(foreign_jobs)} ORDER BY next_run_at LIMIT {WINDOW}",
        [to_parameter(until), *foreign_jobs],
    )
    return [Upcoming(from_column(at), pk, bool(edited)) for at, pk, edited in found]


def lanes() -> list[Lane]:
    return [
        Lane(lane, job, backend, priority, from_column(due_at))
        for lane, job, backend, priority, due_at in dialect().lane_heads()
    ]


def next_instant(now: datetime) -> datetime | None:
    """The next time at which anything is due, for a clock that is moved by hand."""
    pending = rows(Run).filter(status=Status.PENDING)
    sources = [
        (rows(Entry), "next_run_at"),
        (rows(Entry), "paused_until"),
        (rows(Token), "ready_at"),
        (pending, "due_at"),
    ]
    later = (
        table.filter(**{f"{column}__gt": now}).aggregate(first=Min(column))["first"]
        for table, column in sources
    )
    return min(filter(None, later), default=None)
