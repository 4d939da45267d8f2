"""Stores the output, progress and cursor of runs that are under way."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from django_periodic.core import tuning
from django_periodic.core.activity import Activity
from django_periodic.core.statuses import Status
from django_periodic.engine.runs import RunRecord
from django_periodic.models import Run
from django_periodic.store.base import StoreContext
from django_periodic.store.database import sql
from django_periodic.store.database.batches import LEAST_ROW_BYTES, in_ascii, isolate

#: An estimate beyond this says nothing, and may not fit in a datetime.
_MOST_SECONDS_LEFT = 1e8


class Change(NamedTuple):
    run: RunRecord
    activity: Activity
    #: What was stored last.
    before: Activity


def nothing_yet(run: RunRecord) -> Activity:
    return Activity(cursor=run.cursor)


def activity_in_ascii(activity: Activity) -> Activity:
    progress = activity.progress
    plain = progress and {**progress, "note": in_ascii(progress["note"])}
    return activity._replace(output=in_ascii(activity.output), progress=plain)


def store(changes: Sequence[Change], now: datetime) -> set[int]:
    """Write the changes of runs that are still running. Return the ids of those others hold."""
    held: set[int] = set()

    def write(batch: Sequence[Change]) -> None:
        found, locked = sql.lock_by_id(Run, {each.run.id for each in batch}, ("status", "owner"))
        ours = [
            each for each in batch if found.get(each.run.id) == (Status.RUNNING, each.run.owner)
        ]
        printed = (each for each in ours if each.activity.output != each.before.output)
        sql.update_each(Run, ("id", "output"), ((run.id, new.output) for run, new, _ in printed))
        # Clearing `error` takes away the stack of a run that had been stuck.
        names = ("id", "progress", "cursor", "progressed_at", "expected_end", "error")
        moved = ((run.id, new) for run, new, old in ours if new.has_moved_since(old))
        rows = ((pk, new.progress, new.cursor, now, _end(new, now), "") for pk, new in moved)
        sql.update_each(Run, names, rows)
        held.update(locked)

    def try_in_ascii(change: Change, cause: str) -> None:
        plain = change._replace(activity=activity_in_ascii(change.activity))
        isolate([plain], write, lambda *_: None)  # the outcome will say what is wrong

    isolate(changes, write, try_in_ascii)
    return held


def _end(activity: Activity, now: datetime) -> datetime | None:
    left = activity.seconds_left
    return now + timedelta(seconds=left) if left and left < _MOST_SECONDS_LEFT else None


class ActivityWriter:
    """The maintenance task that stores what a node's runs have done, once they are a second old."""

    def __init__(self, context: StoreContext) -> None:
        self._clock, self._backends = context.clock, context.backends
        self._due_at = -math.inf
        #: What is stored for each run, and when it was written, on the monotonic clock.
        self._stored: dict[int, tuple[Activity, float]] = {}

    def due_in(self) -> float:
        has_runs = any(run.is_local for run in self._backends.active.values())
        return self._due_at - self._clock.monotonic() if has_runs else math.inf

    def step(self) -> None:
        now = self._clock.monotonic()
        active = {pk: run for pk, run in self._backends.active.items() if run.is_local}
        old = [pk for pk, run in active.items() if run.expected + tuning.ACTIVITY_EVERY <= now]
        since = now if old or not active else min(run.expected for run in active.values())
        self._due_at = since + tuning.ACTIVITY_EVERY
        self._stored = {
            pk: self._stored.get(pk) or (nothing_yet(active[pk].record), -math.inf) for pk in old
        }
        changes, room = [], tuning.BATCH_BYTES
        # If there is more than fits in a batch, the runs take turns.
        for pk in sorted(old, key=lambda pk: self._stored[pk][1]):
            activity, before = active[pk].activity(), self._stored[pk][0]
            if activity and activity != before:
                changes.append(Change(active[pk].record, activity, before))
                room -= max(len(f"{activity.output}{activity.cursor}"), LEAST_ROW_BYTES)
            if room <= 0:
                break
        held = store(changes, self._clock.now()) if changes else set()
        for run, activity, before in changes:
            if run.id not in held:
                self._stored[run.id] = activity, now
                active[run.id].is_stuck &= not activity.has_moved_since(before)
