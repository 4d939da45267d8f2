"""Looks over all entries when a node starts, and whenever a job has gone from the live nodes."""

import math

from django.db.models import Q

from django_periodic.core import tuning
from django_periodic.models import Entry
from django_periodic.models.edits import IS_PLANNED
from django_periodic.store.base import StoreContext
from django_periodic.store.database import change_log, sql
from django_periodic.store.database.batches import outage_errors
from django_periodic.store.database.membership import Membership


class EntryReview:
    """Finds the entries whose job has gone, and those whose timing has never been logged.

    No edit flags either, so this walks the table, one range of ids in each step.
    """

    def __init__(self, context: StoreContext, node: Membership) -> None:
        self._context, self._node = context, node
        self._known_jobs: frozenset[str] = frozenset()
        #: The id from which the next step goes on. It is None between reviews.
        self._next_id: int | None = 0

    def note_known_jobs(self) -> None:
        if not self._known_jobs <= self._node.known_jobs:
            self._next_id = 0
        self._known_jobs = self._node.known_jobs

    def due_in(self) -> float:
        return math.inf if self._next_id is None else 0

    def step(self) -> None:
        start, self._next_id = self._next_id, None  # a row's error ends the review
        try:
            self._next_id = self._review_from(start)
        except outage_errors():
            self._next_id = start
            raise
        self._context.wake()

    def _review_from(self, start: int | None) -> int | None:
        """Review one range, and return where the next one begins."""
        entries = sql.rows(Entry).filter(id__gte=start).order_by("id")
        is_unknown = ~Q(job__in=self._node.known_jobs) & Q(error="", retired=False)
        is_unlogged = Q(logged_timing="")
        with sql.on_indexes():
            ids = entries.values_list("id", flat=True)
            end: int | None = next(iter(ids[tuning.REVIEWED_AT_ONCE :][:1]), None)
            in_range = ids if end is None else ids.filter(id__lt=end)
            found = list(in_range.filter(IS_PLANNED, is_unknown | is_unlogged)[: tuning.BATCH_ROWS])
        if found:
            with sql.transaction():
                unlogged = sql.lock_ids(sql.rows(Entry, found).filter(IS_PLANNED, is_unlogged))
                change_log.note_if_possible(dict.fromkeys(unlogged), self._context.clock.now())
                sql.update_free_rows(sql.rows(Entry, found).filter(is_unknown), planned_from="")
        return found[-1] + 1 if len(found) == tuning.BATCH_ROWS else end
