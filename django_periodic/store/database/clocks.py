"""Keeps a node's clock with the database's, and undoes what was planned under one far ahead."""

import logging
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Max, Min, Q, QuerySet

from django_periodic.core.statuses import FAILURES, UNCOUNTED, Status, Trigger
from django_periodic.core.tuning import BATCH_ROWS
from django_periodic.engine.planning import JUST_BEFORE, TOLERATED_ROLLBACK
from django_periodic.models import Deployment, Entry, Node, Run
from django_periodic.models.columns import UtcNow
from django_periodic.models.readable import Readable, stored_instant
from django_periodic.store.base import StoreContext
from django_periodic.store.database import runs, sql
from django_periodic.store.database.deployments import DeploymentRecord
from django_periodic.store.database.sql import rows

logger = logging.getLogger("django_periodic")

#: SQLite tells the time in milliseconds.
_PRECISION = timedelta(milliseconds=2)


def database_now() -> datetime:
    dialect = sql.dialect()
    now, params = rows(Node).query.get_compiler(connection=dialect.connection).compile(UtcNow())
    at = dialect.instant("at")
    [(instant,)] = dialect.query(f"SELECT {at} FROM (SELECT {now} AS at) clock", params)
    return stored_instant(instant)


class SharedClock:
    def __init__(self, context: StoreContext) -> None:
        self._clock, self._dead_after = context.clock, context.settings.dead_after
        #: Says by how much this machine's clock is wrong, if that is worth a warning.
        self.skew = ""
        self._gap = self._measure_gap()
        self._latest_time: datetime | None = None

    def step(self) -> float:
        """Return the seconds by which the machine's clock has jumped since the last `read`."""
        return abs(self._measure_gap() - self._gap)

    def read(self) -> datetime:
        """Ask the database for the time, and correct this node's clock if it disagrees."""
        gap, asked = self._measure_gap(), self._clock.base.now()
        shared = self._now()
        least, most = shared - self._clock.base.now(), shared - asked + _PRECISION
        if least <= timedelta() <= most and abs(self._clock.offset) <= most - least:
            self._clock.offset = timedelta()
        elif not least <= self._clock.offset <= most:
            self._clock.offset = least  # the bound that can make a run late, but never early
        skew = ""
        if abs(offset := self._clock.offset.total_seconds()) > 1:
            side = "behind" if offset > 0 else "ahead of"
            skew = f"Its clock is {abs(offset):.1f}s {side} the database's."
        if skew and not self.skew:
            logger.warning("This node goes by the database's time. %s", skew)
        self.skew, self._gap = skew, gap
        return shared

    def undo_rollback(
        self, records: Mapping[int, DeploymentRecord], own: int, now: datetime
    ) -> None:
        """If some node has seen a time far after `now`, undo what was planned for that time."""
        ahead = [pk for pk, seen in records.items() if seen.last_seen_at > now + TOLERATED_ROLLBACK]
        # Its own memory counts too: it may have planned ahead after another node set things right.
        latest = max([self._latest_time or now, *(records[pk].last_seen_at for pk in ahead)])
        if latest > now + TOLERATED_ROLLBACK and not self._undo_future(latest):
            return  # the next heartbeat tries again
        self._latest_time = now
        if ahead or (own in records and now - records[own].last_seen_at > timedelta(minutes=1)):
            sql.update_free_rows(rows(Deployment, [own, *ahead]), last_seen_at=now)

    def _measure_gap(self) -> float:
        return self._clock.base.now().timestamp() - self._clock.monotonic()

    def _now(self) -> datetime:
        return self._clock.base.shared_now(database_now)

    def _undo_future(self, latest: datetime) -> bool:
        """Return whether all is undone.

        The time is read again after each lock. With a reading from before, a node that was frozen
        in between would take the present for the future, and rewind it.
        """
        if latest <= (now := self._now()) + TOLERATED_ROLLBACK:
            return False  # it was this node's reading that was old
        leases = rows(Node).filter(alive_until__gt=now + TOLERATED_ROLLBACK)
        leases.update(alive_until=now + self._dead_after)
        count, is_left = 0, False
        for find, undo in ((_runs_ahead, _recall_runs), (_entries_ahead, _replan_entries)):
            while True:
                with sql.transaction():
                    if not (ids := sql.lock_ids(find(self._now()), BATCH_ROWS)):
                        break
                    count += undo(find(now := self._now()).filter(sql.Among("id", ids)), now)
            is_left |= find(self._now()).exists()
        if count:
            logger.warning("The clock was set far back; planning %d entries afresh.", count)
        return not is_left


def _entries_ahead(now: datetime) -> QuerySet[Any]:
    return rows(Entry).filter(planned_at__gt=now + TOLERATED_ROLLBACK)


def _runs_ahead(now: datetime) -> QuerySet[Any]:
    """Return the runs that would block their entries. A call may be meant for its time."""
    return runs.pending().filter(~Q(trigger=Trigger.CALL, attempt=1), due_at__gt=now)


def _recall_runs(ahead: QuerySet[Any], now: datetime) -> int:
    ahead.filter(trigger=Trigger.SCHEDULE, scheduled_for__gt=now).update(
        status=Status.SKIPPED,
        finished_at=now,
        reason="The clock was set back to before its time.",
        is_claim=None,  # so that the occurrence may still run when its time does come
    )
    ahead.update(due_at=now)
    return 0


def _replan_entries(ahead: QuerySet[Any], now: datetime) -> int:
    changes = [
        (pk, now, now, _safe_mark(pk, mark, run_count, now), None)
        for pk, mark, run_count in ahead.values_list("id", "claimed_through", "run_count")
    ]
    names = ("id", "planned_at", "changed_at", "claimed_through", "next_run_at")
    sql.update_each(Entry, names, changes)
    return len(changes)


def _safe_mark(entry_id: int, mark: datetime | None, run_count: Any, now: datetime) -> datetime:
    """Return how far `claimed_through` may go back: as far as history can say what has run."""
    if mark is None or mark <= now:
        return now
    history = rows(Run).filter(entry=entry_id)
    counted = history.filter(is_counted=True).exclude(status__in=UNCOUNTED)
    if type(run_count) is int and counted.count() >= run_count:
        return now  # nothing has been pruned
    # Pruning goes from the oldest, but leaves the latest failure, beyond which there may be a gap.
    ended = history.filter(trigger=Trigger.SCHEDULE, attempt=1, finished_at__isnull=False)
    failure = history.filter(status__in=FAILURES).aggregate(latest=Max("id"))["latest"]
    oldest = ended.exclude(id=failure or 0).aggregate(at=Readable(Min("scheduled_for")))["at"]
    return min(max(oldest, now + JUST_BEFORE) - JUST_BEFORE, mark) if oldest else mark
