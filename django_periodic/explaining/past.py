"""Reads what was true of an entry, and of the nodes, at a time in the past."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from django.db.models import Q

from django_periodic import clock
from django_periodic.core.conf import get_settings
from django_periodic.core.stoppages import Stoppage, stoppage_during
from django_periodic.core.times import local_time
from django_periodic.core.validation import to_instant
from django_periodic.core.wording import show
from django_periodic.engine.planning import JUST_BEFORE
from django_periodic.models import Entry, Halt, Node, Period
from django_periodic.models.edits import EDIT_FLAGS
from django_periodic.models.node import queues_in
from django_periodic.models.timing import TIMING_COLUMNS, Timing
from django_periodic.store.database.sql import rows
from django_periodic.store.database.uptime import blackouts_of, longest_gap, node_of, queues_of

LONG_AGO = datetime(3, 1, 1, tzinfo=UTC)
#: How many changes back the search for the last occurrence goes.
_MOST_TIMINGS = 20


class Stretch(NamedTuple):
    """An entry's timing after `since`, up to and including `until`. Either end may be unknown."""

    timing: Timing
    since: datetime | None
    until: datetime | None


def present_timing(entry: Entry) -> Timing:
    return Timing.of_row({name: getattr(entry, name) for name in TIMING_COLUMNS})


def timing_at(entry: Entry, at: datetime, log: Sequence[Period] | None = None) -> Stretch | None:
    """Return the timing that held at this instant, or None if the entry did not exist yet.

    With `log`, the entry's periods from the newest to the oldest, it makes no query.
    """
    present, logged = present_timing(entry), Timing.from_json(entry.logged_timing)
    is_edited = any(getattr(entry, flag) for flag in EDIT_FLAGS)
    latest = Stretch(present._replace(is_first=logged.is_first), entry.logged_since, None)
    if present._replace(reason=logged.reason, paused_until=logged.paused_until).differs_from(
        logged
    ):
        # No node has seen the edit yet, or else a node that keeps no log has.
        edited_at = (entry.changed_at if is_edited else entry.planned_at) or clock.now()
        if at > edited_at:
            return Stretch(present, edited_at, None)
        if not (entry.logged_timing or entry.planned_at):
            return None
        known = logged if is_edited else Timing(is_first=logged.is_first)
        latest = Stretch(known, entry.logged_since, edited_at)
    if latest.since is None or at > latest.since:
        return latest
    # After a clock has been set back periods overlap, and the one that was logged last holds.
    if log is None:
        earlier = rows(Period).filter(entry_id=entry.pk)
        begun = earlier.filter(Q(since=None) | Q(since__lt=at)).order_by("-id")
        log = list(begun[:1]) or list(earlier.order_by("id")[:1])
    if found := next((each for each in log if each.since is None or each.since < at), None):
        return Stretch(Timing.from_json(found.details), found.since, found.until)
    is_whole = (Timing.from_json(log[-1].details) if log else latest.timing).is_first
    return None if is_whole else Stretch(Timing(), None, None)


def last_occurrence(entry: Entry) -> datetime | None:
    """Return the entry's last occurrence, by whichever schedule it had at the time."""
    end = clock.now()
    for _ in range(_MOST_TIMINGS):
        if (stretch := timing_at(entry, end)) is None:
            break
        start = stretch.since + JUST_BEFORE if stretch.since else LONG_AGO
        if (found := stretch.timing.last_occurrence(start, end)) or not stretch.since:
            return found
        end = stretch.since
    return None


def ends_of_pauses(entry_id: int) -> list[datetime]:
    """Return the times at which the entry's pauses ran out, as far back as the log is kept."""
    periods = rows(Period).filter(entry_id=entry_id).values_list("until", "details")
    ends = set()
    for until, details in periods:
        with suppress(ValueError):  # it was no timed pause
            if (end := to_instant(Timing.from_json(details).paused_until)) - JUST_BEFORE <= until:
                ends.add(end)
    return sorted(ends)


class Nodes:
    """What the nodes were doing at one instant."""

    def __init__(self, at: datetime) -> None:
        self._at, self._periods = at, rows(Period).filter(entry_id=None)

    @cached_property
    def ticking(self) -> list[Period]:
        """The periods of the nodes that were ticking. A live node's lags by up to a heartbeat."""
        at, lag = self._at, longest_gap(get_settings())
        alive = list(Node.objects.alive().values_list("id", flat=True))
        near = self._periods.filter(since__lte=at, until__gte=at - lag).order_by("until")[:100]
        return [
            period
            for period in near
            if period.until >= at or (node_of(period) in alive and clock.now() - period.until < lag)
        ]

    def stoppage_until(self, end: datetime, queue: str) -> Stoppage | None:
        """Return a halt or a blackout that stopped the queue between the instant and `end`."""
        halts = [halt.stoppage for halt in rows(Halt).filter(since__lte=end).order_by("-id")]
        blackouts = {blackout for period in self.ticking for blackout in blackouts_of(period)}
        return stoppage_during(halts, blackouts, self._at, max(end, self._at), queue)

    def absence(self, stretch: Stretch, queue: str) -> str:
        """Say so if the log shows that no node was ticking, or none that served the queue."""
        if self.ticking and not queues_in(map(queues_of, self.ticking)).has(queue):
            return f"No node that was alive then served the queue {show(queue)}."
        if self.ticking or not self.is_logged(stretch):
            return ""
        before = self._periods.filter(until__lt=self._at).order_by("-until").first()
        after = self._periods.filter(since__gt=self._at).order_by("since").first()
        since = f" from {local_time(before.until)}" if before else ""
        until = f" until {local_time(after.since)}" if after else ""
        return f"No node was alive and in reach of the database{since}{until}."

    def is_logged(self, stretch: Stretch) -> bool:
        """Whether the log reaches back to the instant, so that silence means no node."""
        is_kept = self._at > clock.now() - get_settings().keep_runs
        return is_kept and bool(stretch.since or self._periods.filter(since__lte=self._at).exists())
