"""Keeps the plans in step with edits, and gives the window of entries that are due next."""

from collections.abc import Callable
from datetime import datetime, timedelta

from django_periodic.beat import claiming
from django_periodic.beat.membership import Membership
from django_periodic.beat.pacing import ELBOW_ROOM, LONGEST_PUT_OFF
from django_periodic.clock import Clock
from django_periodic.core.planning import Plan
from django_periodic.store import outlook
from django_periodic.store.outlook import Upcoming

#: A batch of edits this large is part of a bulk change.
_BULK = 4


class EditFollower:
    def __init__(self, node: Membership, clock: Clock, tick_again: Callable[[], None]) -> None:
        self._node, self._clock, self._tick_again = node, clock, tick_again
        #: Until then, on the monotonic clock, the rest of a bulk change yields to imminent runs.
        self._yields_until = clock.monotonic()

    def window(self, now: datetime, seconds: float) -> list[Upcoming]:
        until = now + timedelta(seconds=seconds + ELBOW_ROOM)
        return outlook.upcoming(until, self._node.foreign_jobs)

    def replan(self, window: list[Upcoming], now: datetime) -> list[Plan]:
        """Plan one batch of edited entries, beginning with those that were about to run."""
        urgent = [row.id for row in window if row.needs_planning]
        soon = now + timedelta(seconds=ELBOW_ROOM)
        is_run_imminent = any(now < row.next_run_at < soon for row in window)
        if not urgent and is_run_imminent and self._clock.monotonic() < self._yields_until:
            return []
        replanned = claiming.replan(self._node, urgent, self._clock)
        if len(replanned) >= _BULK:
            self._yields_until = self._clock.monotonic() + LONGEST_PUT_OFF
        if replanned:
            self._tick_again()
        return replanned
