"""Logs each change of an entry's timing, however the edit was made.

The present timing is kept on the entry's row, and one that has ended becomes a `Period`. So an
entry that never changes adds nothing to the log, and pruning never removes what still holds.
"""

import logging
from collections.abc import Collection, Mapping
from datetime import datetime
from functools import partial

from django_periodic.engine.planning import TOLERATED_ROLLBACK
from django_periodic.models import Entry, Period
from django_periodic.models.timing import TIMING_COLUMNS, Timing
from django_periodic.store.database import sql
from django_periodic.store.database.batches import isolate

logger = logging.getLogger("django_periodic")


def note(since: Mapping[int, datetime | None], now: datetime, new: Collection[int] = ()) -> None:
    """Log the timing of these locked entries, where it has changed. `new` are those just created.

    `since` gives the time of each one's edit, or None for one that was planned before the log.
    """
    changes, ended = [], []
    columns = ("id", "logged_timing", "logged_since", "claimed_through", *TIMING_COLUMNS)
    for row in sql.rows(Entry, since).values(*columns) if since else ():
        pk, began, logged = row["id"], row["logged_since"], Timing.from_json(row["logged_timing"])
        timing = Timing.of_row(row)._replace(is_first=pk in new and not row["logged_timing"])
        is_ahead = began and began - now > TOLERATED_ROLLBACK  # the clock has been set back since
        if timing.differs_from(logged) or is_ahead:
            # What has been claimed was claimed under the old timing, also after a late commit.
            at = (edited_at := since[pk]) and max(edited_at, row["claimed_through"] or edited_at)
            changes.append((pk, timing.to_json(), at))
            if at and row["logged_timing"]:
                ended.append(Period(entry_id=pk, since=began, until=at, details=logged.to_json()))
    sql.update_each(Entry, ("id", "logged_timing", "logged_since"), changes)
    sql.rows(Period).bulk_create(ended)


def note_if_possible(since: Mapping[int, datetime | None], now: datetime) -> None:
    """Do as `note` does, for entries whose rows may be unusable."""
    give_up = partial(logger.debug, "The timing of entry %s cannot be logged: %s")
    isolate(list(since), lambda ids: note({pk: since[pk] for pk in ids}, now), give_up)
