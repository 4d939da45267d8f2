"""Has entries planned again when their calendar has changed, by an edit or with `holidays`."""

import math
import secrets
from collections.abc import Sequence
from datetime import datetime

from django.db.models import Q

from django_periodic.core.tuning import BATCH_ROWS
from django_periodic.engine.planning import EntryState, stable_number
from django_periodic.models import Calendar, Entry
from django_periodic.models.calendar import FINGERPRINT, find_calendars
from django_periodic.schedules.calendars import WorkingDays
from django_periodic.store.base import StoreContext
from django_periodic.store.database import sql

#: What a poll selects from. Its value changes with every edit, insertion and deletion.
VERSION_SOURCE = Calendar._meta.db_table
VERSION = "COUNT(*) + COUNT(is_edited) + COALESCE(SUM(revision), 0)"


def _digest(calendar: WorkingDays | str | None) -> int:
    return stable_number(calendar.digest) if isinstance(calendar, WorkingDays) else 0


def note_changes(batch: Sequence[EntryState], seen_at: datetime) -> None:
    """Tell each of these locked entries if its calendar has changed since it was planned."""
    users = {entry.id: entry for entry in batch if entry.calendar}
    clause = f"id IN {sql.numbers(users)}", ()
    for pk, digest in sql.select(Entry, ("id", "planned_calendar"), clause) if users else ():
        if digest != _digest(users[pk].calendar):
            users[pk].search_from = seen_at


def save_digests(planned: Sequence[EntryState]) -> None:
    changes = ((entry.id, _digest(entry.calendar)) for entry in planned if entry.calendar)
    sql.update_each(Entry, ("id", "planned_calendar"), changes)


class CalendarReview:
    """Compares the calendars with those that the entries were planned with.

    Every node does so for itself, since it may have planned an entry just before the change.
    """

    def __init__(self, context: StoreContext) -> None:
        self._context, self._clock = context, context.clock
        self._version: object = None
        self._due_at = math.inf

    def follow(self, version: object, has_edits: bool) -> bool:
        """Act on what a poll has read. Return whether any entry is now to be planned."""
        if has_edits:
            edited = sql.rows(Calendar).filter(is_edited__isnull=False)
            revision = secrets.randbits(31)
            sql.update_free_rows(edited, planned_from=FINGERPRINT, revision=revision)
        if version == self._version:
            return False
        has_found, self._version = self.step(), version
        return has_found

    def due_in(self) -> float:
        return self._due_at - self._clock.monotonic()

    def step(self) -> bool:
        """Have a batch of the outdated entries planned again, and return whether there were any."""
        self._due_at = self._clock.monotonic() + self._context.longest_wait()  # in case it fails
        users = sql.rows(Entry).filter(planned_calendar__isnull=False)
        with sql.on_indexes():
            pairs = users.order_by("calendar", "planned_calendar")
            planned = list(pairs.values_list("calendar", "planned_calendar").distinct())
            current = find_calendars(name for name, _ in planned)
        is_left, count = False, 0
        for name, digest in planned:
            if name and digest != _digest(current[name]):
                outdated = users.filter(~Q(planned_from=""), calendar=name, planned_calendar=digest)
                if (count := count + sql.update_free_rows(outdated, planned_from="")) >= BATCH_ROWS:
                    break
                is_left |= outdated.exists()  # somebody else holds them
        if count >= BATCH_ROWS:
            self._due_at = self._clock.monotonic()
        elif not is_left:
            self._due_at = math.inf
        if count:
            self._context.wake()
        return bool(count)
