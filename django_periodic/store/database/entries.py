"""Reads entries as `EntryState`, and writes back where each stands."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from django.db.models import BigIntegerField, Case, Value, When
from django.db.models.functions import Coalesce

from django_periodic.core.discovery import jobs_unlike_default
from django_periodic.core.logs import log_broken
from django_periodic.core.queues import ALL_QUEUES, DEFAULT_QUEUE, QueueSet
from django_periodic.core.tuning import BATCH_ROWS
from django_periodic.core.validation import EARLIEST_PAUSE_END, ENTRY_FIELDS
from django_periodic.engine.planning import JUST_BEFORE, EntryState
from django_periodic.models import Entry
from django_periodic.models.calendar import find_calendars
from django_periodic.models.columns import InstantField
from django_periodic.models.edits import EDIT_FLAGS, as_planned
from django_periodic.models.records import lane_of
from django_periodic.store.database import change_log, sql
from django_periodic.store.database.dialect import marks
from django_periodic.store.database.sql import Clause, rows

ENTRY = Entry._meta.db_table
IS_PLANNED = f"COALESCE({', '.join(EDIT_FLAGS)}) IS NULL"
FIELDS = tuple(name for name in ENTRY_FIELDS if name != "description")
#: The attributes of `EntryState` from `id` to `error`, which are columns.
_STATE = EntryState.__match_args__[1 : EntryState.__match_args__.index("error") + 1]
#: The lane of the entries that only the first release has planned, whatever their jobs and queues.
MIXED_LANE = 0
#: The first release finds broken entries by `owed_from`, so one that owes nothing stores this.
_NOTHING_OWED = datetime(9000, 1, 1, tzinfo=UTC)


def select(*clauses: Clause, lock: bool = False) -> list[EntryState]:
    found = sql.select(Entry, (*FIELDS, *_STATE), *clauses, lock=lock)
    split = len(FIELDS)
    entries = [EntryState(dict(zip(FIELDS, row, strict=False)), *row[split:]) for row in found]
    calendars = find_calendars(entry.fields["calendar"] for entry in entries)
    for entry in entries:
        entry.calendar = calendars.get(entry.fields["calendar"])
        if entry.owed_from == _NOTHING_OWED:
            entry.owed_from = None
    return entries


def in_queues(queues: QueueSet) -> Clause:
    """Return the condition, beginning with AND, that an entry is in one of these queues."""
    if queues == ALL_QUEUES:
        return "", []

    def among(column: str, names: list[str], is_negated: bool) -> str:
        if not names:
            return "1 = 1" if is_negated else "1 = 0"
        return f"{column} {'NOT IN' if is_negated else 'IN'} ({marks(names)})"

    jobs, names = jobs_unlike_default(queues), sorted(queues.names)
    by_job = among("job", jobs, queues.has(DEFAULT_QUEUE))
    by_column = among("queue", names, queues.is_all_but)
    return f"AND (queue = '' AND {by_job} OR queue <> '' AND {by_column})", [*jobs, *names]


def lane_heads() -> str:
    """Return a FROM clause for the entry that is due first in each lane."""
    return sql.dialect().lane_heads(ENTRY, "periodic_entry_lane", "next_run_at", above=1 - 2**63)


def planned_between(after: datetime, until: datetime) -> list[EntryState]:
    """Return the first batch of the entries that are due in this range."""
    where = f"next_run_at > %s AND next_run_at <= %s AND {IS_PLANNED} ORDER BY next_run_at"
    return select((f"{where} LIMIT {BATCH_ROWS}", [sql.parameter(after), sql.parameter(until)]))


def save(entries: Iterable[EntryState], now: datetime) -> None:
    """Write the state of locked entries. Their fields are for people and code to write."""
    names = ("id", "next_run_at", "delay_ms", "claimed_through", "planned_grid", "error")
    changes = (
        (
            *(e.id, e.next_run_at, e.delay_ms, e.claimed_through, e.planned_grid, e.error),
            e.owed_from or (_NOTHING_OWED if e.error else None),
            lane_of(e.fields["job"], e.policy),
            e.days_moved,
            now,
        )
        for e in entries
    )
    sql.update_each(Entry, (*names, "owed_from", "lane", "days_moved", "planned_at"), changes)


def set_aside(entry: EntryState, cause: str, now: datetime) -> None:
    """Mark a locked entry as broken, without reading anything that it holds."""
    nothing, no_grid = Value(_NOTHING_OWED, InstantField()), When(next_run_at=None, then=0)
    rows(Entry, [entry.id]).update(
        error=(error := f"The row cannot be used: {cause}"),
        planned_grid=Case(no_grid, default="planned_grid", output_field=BigIntegerField()),
        owed_from=Coalesce("next_run_at", "owed_from", nothing),
        next_run_at=None,
        delay_ms=0,
        **as_planned(Entry),
    )
    change_log.note_if_possible({entry.id: now}, now)
    log_broken(entry.fields["name"], error)


def end_pauses(now: datetime) -> None:
    """Resume a batch of the entries whose pause is over, as from the end of that pause."""
    where = f"paused_until BETWEEN %s AND %s ORDER BY paused_until LIMIT {BATCH_ROWS}"
    clause = where, [sql.parameter(EARLIEST_PAUSE_END), sql.parameter(now)]
    names = ("id", "enabled", "paused_until", "changed_at")
    with sql.transaction():
        ended = sql.select(Entry, names, clause, lock=True)
        # A pause that no node has seen is logged first, or it would leave no trace.
        unseen = {pk: min(at, until) for pk, enabled, until, at in ended if at and not enabled}
        change_log.note_if_possible(unseen, now)
        changes = (
            (pk, True, None, changed_at if enabled else until - JUST_BEFORE, "")
            for pk, enabled, until, changed_at in ended
        )
        sql.update_each(Entry, (*names, "pause_reason"), changes)


def replan_broken() -> None:
    """Have broken entries planned again. Other code may know a job that the last node did not."""
    broken = rows(Entry).filter(has_error__isnull=False).exclude(planned_from="")
    while sql.update_free_rows(broken, planned_from=""):
        pass


def replan_moved(after: datetime, until: datetime, planned_by: datetime) -> Iterator[None]:
    """Have the entries that are due in this range planned again, if our zone data moves them.

    A claim would notice that too, but too late for an occurrence that has moved earlier.
    """
    where = f"next_run_at > %s AND next_run_at <= %s AND planned_at <= %s AND {IS_PLANNED}"
    where += " AND (schedule NOT LIKE %s OR schedule LIKE %s OR calendar <> '')"  # no interval
    where += f" ORDER BY next_run_at LIMIT {BATCH_ROWS}"
    while found := select(
        (where, [*map(sql.parameter, (after, until, planned_by)), "every %", "% at %"])
    ):
        moved: list[Any] = [entry.id for entry in found if entry.has_moved()]
        if not (moved and sql.update_free_rows(rows(Entry, moved), planned_from="")):
            if len(found) < BATCH_ROWS:
                return
            after = max(entry.next_run_at or after for entry in found)
        yield
