"""Plans the entries that have been edited, a batch at a time."""

from collections.abc import Collection, Sequence
from copy import copy
from datetime import datetime
from functools import partial
from typing import NamedTuple

from django.db.models import Case, TextField, Value, When

from django_periodic.core.logs import log_broken, log_outcome
from django_periodic.core.tuning import MAINTENANCE_PATIENCE
from django_periodic.engine.planning import EntryState
from django_periodic.engine.runs import RunRecord
from django_periodic.models import Entry
from django_periodic.models.chains import Link
from django_periodic.models.edits import EDIT_FLAGS, as_planned
from django_periodic.schedules import parent_in
from django_periodic.store.base import StoreContext
from django_periodic.store.database import calendars, chains, change_log, entries, runs, sql
from django_periodic.store.database.batches import BatchSize, isolate, within_time
from django_periodic.store.database.membership import Membership

#: Forgets who made a pause once it is over, or the next one in raw SQL would be put down to them.
_WHO_PAUSED = Case(
    When(enabled=True, then=Value("")), default="paused_by", output_field=TextField()
)
#: These are then written again for the few entries that have a parent or a calendar.
_UNLINKED = dict.fromkeys(("parent_id", "parent_name", "planned_calendar"))


class EditPlanner:
    """An edit by `update()` or raw SQL bears no time, so it counts from when it was first seen."""

    def __init__(self, context: StoreContext, node: Membership) -> None:
        self._context, self._clock, self._node = context, context.clock, node
        self._size, self._lease = BatchSize(), context.settings.dead_after.total_seconds()
        #: Whether the last batch left edits for later ones.
        self.has_backlog = False
        # A node that is held up must not date later edits back to what it saw before, so the
        # reading lapses. While a backlog is being worked off, each batch renews it.
        self._seen_at, self._lapses_at = self._clock.now(), float("-inf")

    def note_none_left(self) -> None:
        self.has_backlog, self._lapses_at = False, float("-inf")

    def note_seen(self, now: datetime) -> None:
        if self._clock.monotonic() > self._lapses_at:
            self._seen_at, self._lapses_at = now, self._clock.monotonic() + MAINTENANCE_PATIENCE

    def replan(self, urgent: Collection[int] = ()) -> bool:
        """Plan one batch of edited entries, or the `urgent` ones; return whether there were any."""
        limit = max(self._size.rows // 2, 1)
        with self._size.adapting(), sql.transaction():
            first = self._lock(urgent, limit) if urgent else []
            locked = first or self._lock((), limit)
            self.note_seen(now := self._clock.now())
            ours = self._node.own_entries(locked)
            planned = _plan(ours, self._seen_at, now)
        if first or len(locked) >= limit or len(planned.entries) < len(ours):
            self.has_backlog |= not first
            self._lapses_at = self._clock.monotonic() + self._lease
        else:
            self.note_none_left()
        planned.log()
        for entry, _ in planned.entries:
            if entry.next_run_at or (not entry.error and parent_in(entry.fields["schedule"])):
                self._context.backends.warm_up((entry.fields["job"], entry.policy.backend))
        if locked:
            self._context.wake()
        return bool(locked)

    def _lock(self, urgent: Collection[int], limit: int) -> list[EntryState]:
        ours, params = self._node.entry_filter()
        clauses = [f"{f} IS NOT NULL {ours} ORDER BY {f} LIMIT {limit}" for f in EDIT_FLAGS]
        if urgent:
            clauses = [f"id IN {sql.numbers(urgent)} AND NOT ({entries.IS_PLANNED}) {ours}"]
        found = entries.select(*((clause, params) for clause in clauses), lock=True)
        return list({entry.id: entry for entry in found}.values())


class _Planned(NamedTuple):
    #: Each entry as planned, with the error that it had before.
    entries: list[tuple[EntryState, str]]
    records: list[RunRecord]

    def log(self) -> None:
        """Call this after the transaction has committed."""
        for entry, known_error in self.entries:
            if entry.error and entry.error != known_error:
                log_broken(entry.fields["name"], entry.error)
        for record in self.records:
            log_outcome(record.as_outcome())


def plan_in_this_thread(ids: Collection[int], now: datetime) -> None:
    """Plan entries that a node's other thread has just written, so that its loop need not."""
    with sql.transaction():
        clause = f"id IN {sql.numbers(ids)} AND NOT ({entries.IS_PLANNED})", ()
        planned = _plan(entries.select(clause, lock=True), now, now)
    planned.log()


def _plan(locked: Sequence[EntryState], seen_at: datetime, now: datetime) -> _Planned:
    """Plan as many of these entries as one batch has time for."""
    planned = _Planned([], [])

    def plan(batch: Sequence[EntryState]) -> None:
        done, new, since, created = [], [], {}, set()
        links, copies = chains.links_of(batch), [*map(copy, batch)]
        calendars.note_changes(copies, seen_at)
        for entry in within_time(copies):
            done.append((entry, entry.error))
            since[entry.id] = min(entry.changed_at or seen_at, now)
            if not (entry.planned_grid or entry.error):
                created.add(entry.id)
            new += entry.replan(seen_at, now, links.get(entry.id, Link()).problem)
        entries.save((entry for entry, _ in done), now)
        sql.rows(Entry, since).update(**as_planned(Entry), paused_by=_WHO_PAUSED, **_UNLINKED)
        calendars.save_digests([entry for entry, _ in done])
        chains.save_links([entry for entry, _ in done], links)
        change_log.note(since, now, created)
        planned.records.extend(runs.insert(new))
        planned.entries.extend(done)

    if locked:
        isolate(locked, plan, partial(entries.set_aside, now=now))
    return planned
