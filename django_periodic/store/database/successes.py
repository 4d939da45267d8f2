"""Gives a starting run the facts about its entry, among them the last occurrence that succeeded."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from django.db.models import Max

from django_periodic.core.statuses import Status, Trigger
from django_periodic.engine.planning import EntryState
from django_periodic.engine.rules import Rule
from django_periodic.engine.runs import EntryFacts
from django_periodic.models import Entry, Run
from django_periodic.models.calendar import find_calendars
from django_periodic.models.readable import Readable
from django_periodic.store.database import sql

COLUMNS = (*Rule._fields, "last_success_for", "run_count", "noted_run_count")
_CALENDAR = COLUMNS.index("calendar")


def facts(found: Mapping[int, Sequence[Any]], due: Iterable[EntryState]) -> dict[Any, EntryFacts]:
    """Return the facts of locked entries, which come as rows of `COLUMNS` or as states."""
    known = _from_rows(found)
    stale = {pk: count for pk, (*_, count, noted) in found.items() if count != (noted or 0)}
    for entry in due:
        known[entry.id] = EntryFacts(entry.rule, entry.last_success_for)
        if entry.run_count != (entry.noted_run_count or 0):
            stale[entry.id] = entry.run_count
    if stale:  # a node of the first release has recorded some of their runs
        for pk, at in _from_history(stale).items():
            known[pk] = known[pk]._replace(last_success_for=max(at, known[pk][-1] or at))
        counts = ((pk, n) for pk, n in stale.items() if type(n) is int)
        changes = ((pk, known[pk].last_success_for, count) for pk, count in counts)
        sql.update_each(Entry, ("id", "last_success_for", "noted_run_count"), changes)
    return known


def read_facts(entry_id: int | None) -> EntryFacts | None:
    """Return an entry's facts for a remote worker. The node that sent the run has updated them."""
    clause = f"id IN {sql.numbers([entry_id])}", ()
    found = sql.select(Entry, COLUMNS, clause) if entry_id else []
    return _from_rows(dict(enumerate(found))).get(0)


def _from_rows(rows: Mapping[int, Sequence[Any]]) -> dict[int, EntryFacts]:
    calendars = find_calendars(row[_CALENDAR] for row in rows.values())
    return {
        pk: EntryFacts(Rule(text, zone, start, calendars.get(calendar), on_day_off), succeeded_for)
        for pk, (text, zone, start, calendar, on_day_off, succeeded_for, *_) in rows.items()
    }


def _from_history(entry_ids: Collection[int]) -> dict[int, datetime]:
    runs = sql.rows(Run).filter(sql.Among("entry", entry_ids), status=Status.SUCCEEDED)
    by_entry = runs.exclude(trigger=Trigger.BACKFILL).values_list("entry")
    return dict(by_entry.annotate(at=Readable(Max("scheduled_for"))))
