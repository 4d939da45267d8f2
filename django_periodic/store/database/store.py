"""`DatabaseStore`, which joins the rest of this package into a `Store`."""

import logging
import math
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta

from django.db import DatabaseError

from django_periodic.core import tuning
from django_periodic.core.declarations import Declarations
from django_periodic.core.queues import ALL_QUEUES, QueueSet
from django_periodic.core.statuses import Status
from django_periodic.core.stoppages import Stoppage
from django_periodic.engine.admission import TickTime
from django_periodic.engine.followups import is_final
from django_periodic.engine.runs import EXPIRED, Outcome
from django_periodic.models import Entry, Halt
from django_periodic.store.base import Claim, Poll, Store, StoreContext, Task
from django_periodic.store.database import (
    environment,
    lanes,
    outcomes,
    polling,
    recovery,
    runs,
    sql,
)
from django_periodic.store.database.activity import ActivityWriter
from django_periodic.store.database.batches import is_row_error, outage_errors
from django_periodic.store.database.calendars import CalendarReview
from django_periodic.store.database.claims import Claimer, Row, entry_id_of
from django_periodic.store.database.edits import EditPlanner
from django_periodic.store.database.entries import end_pauses
from django_periodic.store.database.housekeeping import Housekeeping
from django_periodic.store.database.keys import Keys
from django_periodic.store.database.membership import Membership
from django_periodic.store.database.outcome_buffer import OutcomeBuffer
from django_periodic.store.database.refresher import Refresher
from django_periodic.store.database.review import EntryReview

logger = logging.getLogger("django_periodic")


class DatabaseStore(Store):
    """The rows are the truth. A node remembers only the outcomes that it has yet to store."""

    commits_claims = keeps_cursors = True

    def __init__(self, context: StoreContext) -> None:
        self._context, self._clock = context, context.clock
        self._outcomes = OutcomeBuffer(context)
        self.unsaved = self._outcomes.unsaved
        #: After a failed claim, outcomes are stored on their own before the next one.
        self._has_failed = False
        #: Recovery is due after each heartbeat, and after an error, which may hide a commit.
        self._needs_recovery = True
        #: Whether it has yet to judge some node that looks dead. `--once` waits for that.
        self._awaits_recovery = True
        #: Set while the database is another environment's. The node then only reads that name.
        self._refusal: Stoppage | None = None
        #: The halts and blackouts that the last poll met, and the queues that they left it.
        self._stoppages: list[Stoppage] | None = None
        self._queues = QueueSet.of(context.settings.queues)
        #: Whether the last poll met so many due runs that the next must visit each lane.
        self._has_backlog = False

    def open(self, declared: Declarations) -> None:
        self.errors = outage_errors()
        self._node = node = Membership(self._context, declared)
        self._edits, self._keys = EditPlanner(self._context, node), Keys(self._context, node)
        self._claimer = Claimer(self._context, node, self._keys, declared)
        self._housekeeping = Housekeeping(self._context)
        self._review = EntryReview(self._context, node)
        self._calendars = CalendarReview(self._context)
        self._refresher = Refresher(self._context, node, declared)
        self._activity = ActivityWriter(self._context)
        half_a_beat = self._context.settings.heartbeat.total_seconds() / 2
        self.tasks = self._all_tasks = (
            Task(node.heartbeat_in, self._beat, min(tuning.MAINTENANCE_PATIENCE, half_a_beat)),
            Task(lambda: 0 if self._needs_recovery else math.inf, self._recover, patience=0),
            Task(lambda: 0 if self._edits.has_backlog else math.inf, self._edits.replan),
            Task(self._keys.check_due_in, self._keys.check),
            Task(self._calendars.due_in, self._calendars.step),
            Task(self._activity.due_in, self._activity.step),
            Task(self._refresher.due_in, self._refresher.step),
            Task(self._review.due_in, self._review.step),
            Task(self._housekeeping.due_in, self._housekeeping.step),
            Task(self._housekeeping.owed_step_in, self._housekeeping.keep_pace, patience=0),
        )
        self._join()

    def add_outcomes(self, outcomes: Iterable[Outcome]) -> None:
        self._outcomes.add(outcomes)

    def poll(self) -> Poll:
        self._outcomes.await_second_connection()
        self._join()
        time = self._context.read_time()
        if not self._refusal:
            snapshot = self._read(time)
            if snapshot.environment != self._context.settings.environment:
                self._check_environment()
        if self._refusal:
            poll = Poll.during(self._refusal, time, self._see_runs_out(time))
            if self._node.has_joined:
                poll.due_times.append(time.now + self._context.settings.heartbeat)
            return poll
        if has_changed := self._follow_stoppages(snapshot) | self._follow_changes(snapshot):
            snapshot = self._read(snapshot.time)
        if not snapshot.has_edits:
            self._edits.note_none_left()
        poll = lanes.assess(
            snapshot, self._stoppages or [], self._queues, self._context, self._node
        )
        if snapshot.has_freed_keys:  # there are more, or another node holds their keys
            poll.due_times.append(time.now)
            if has_changed:
                self._context.wake()
        self._review.note_known_jobs()
        poll.has_due_work |= has_changed or self._edits.has_backlog or self._awaits_recovery
        poll.has_due_work |= not self._review.due_in() or self._refresher.is_busy
        return poll

    def claim(self, poll: Poll, *, with_outcomes: bool) -> Claim:
        """Store the waiting outcomes and claim their successors, in one transaction."""
        if not (poll.due_entries or poll.open_lanes):
            return Claim()
        if self._has_failed and self.save():
            self._context.wake()
        takes_outcomes = with_outcomes and not self._has_failed
        batch = self._outcomes.batch_for_claim(poll.time.now) if takes_outcomes else ()
        claim, self._has_failed = Claim(), True
        try:
            with self._claimer.size.adapting(), sql.transaction():
                writer, waiting = outcomes.Writer(batch), self._claimer.lock_runs_later(poll)
                # Outcomes first, so that a run which has ended is not taken for an overlap.
                receipt = writer.write(poll.time.now)
                if receipt.made_work:  # so the lanes no longer begin as they did
                    waiting = self._claimer.lock_runs_later(poll)
                locked = self._without_busy(self._claimer.with_due_entries(waiting(), poll))
                left = receipt.deferred if batch else self.unsaved.values()
                # A subclass that puts `sync()` off must not make ended runs count as overlaps.
                unsaved = {o.run.id: not with_outcomes and is_final(o) for o in left}
                claim = self._claimer.claim(locked, poll.time, unsaved)
        except Exception as error:
            # The commit may have gone through. If so, only this node knows that they never began.
            self.add_outcomes(run.handed_back() for run, _ in claim.started)
            if not is_row_error(error):
                raise
            self.save()
            with self._claimer.size.adapting(), sql.transaction():
                if not (self._claimer.set_aside_bad_rows(poll) or batch):
                    raise DatabaseError(f"{type(error).__name__}: {error}") from error
            return Claim(made_progress=True)
        self._has_failed = False
        self._outcomes.note_commit(batch, receipt)
        self._housekeeping.note_growth([run for run, _ in claim.started])
        self._housekeeping.note_growth([outcome.run for outcome in claim.ended])
        has_more = receipt.made_work or bool(self._outcomes.on_second_connection)
        return claim._replace(made_progress=claim.made_progress or has_more)

    def save(self) -> bool:
        return self._outcomes.save()

    def poll_while_draining(self) -> dict[int, str]:
        if self._refusal:
            return self._see_runs_out(self._context.read_time())
        if self._node.heartbeat_in() <= 0:
            self._beat()
        if self._needs_recovery:
            self._recover()
        if self._activity.due_in() <= 0:
            self._activity.step()
        return self._read(self._context.read_time()).cancellations

    def last_successes(self) -> dict[str, datetime | None]:
        declared = sql.rows(Entry).filter(declared_name__isnull=False, retired=False)
        found = declared.values_list("name", "last_success_at", "last_status", "last_run_at")
        # Nodes of the first release do not write `last_success_at`.
        return {
            name: max(
                filter(None, [at, began if status == Status.SUCCEEDED else None]), default=None
            )
            for name, at, status, began in found
        }

    def refresh_soon(self) -> None:
        self._refresher.refresh_soon()

    def note_outage(self) -> None:
        sql.drop_connection()
        self._node.note_outage()
        self._needs_recovery = True

    def close(self) -> None:
        self._outcomes.await_second_connection()
        self._outcomes.close_second_connection()
        self._refresher.close()
        for outcome in self.unsaved.values():
            logger.error("Run %s ended %s, which was not recorded.", outcome.run.id, outcome.status)
        with suppress(*self.errors):
            self._node.leave()

    def _join(self) -> None:
        """Join the other nodes, unless the database is another environment's."""
        if self._refusal:
            self._check_environment()
        elif not self._node.has_joined:
            sql.require_tables()
            self._check_environment()
        if not self._refusal:
            self._node.ensure_joined()

    def _check_environment(self) -> None:
        self._refusal = environment.check(self._context.settings.environment)
        self.tasks = () if self._refusal else self._all_tasks
        self._outcomes.close_second_connection()

    def _see_runs_out(self, time: TickTime) -> dict[int, str]:
        """Stay alive while runs are under way, or others would retry them. Return cancellations."""
        if not (self._context.backends.active or self.unsaved):
            self._node.leave()
            return {}
        if self._node.heartbeat_in() <= 0:
            self._node.stay_alive()
        return self._read(time).cancellations

    def _read(self, time: TickTime) -> polling.Snapshot:
        until = time.now + timedelta(seconds=self._context.longest_wait() + tuning.START_WINDOW)
        active, had_backlog = self._context.backends.active, self._has_backlog
        snapshot = polling.read(time, until, active, self._node, self._queues, by_lanes=had_backlog)
        self._has_backlog = snapshot.has_backlog
        return self._read(time) if snapshot.has_backlog and not had_backlog else snapshot

    def _follow_stoppages(self, snapshot: polling.Snapshot) -> bool:
        """Note what has begun or ended. Return whether this node now has other queues open."""
        stoppages = [*snapshot.halts, *self._context.blackouts_at(snapshot.time)]
        if stoppages == self._stoppages:
            return False
        # One may also have ended before this node's first poll.
        if self._stoppages is None or set(self._stoppages).difference(stoppages):
            lanes.forget_stoppage(snapshot)
            self._claimer.past_halts = [halt.stoppage for halt in sql.rows(Halt)]
        stopped, before = {queue for each in stoppages for queue in each.queues}, self._queues
        self._stoppages, self._keys.open_queues = stoppages, ALL_QUEUES.without(stopped)
        self._keys.check_all()
        self._queues = QueueSet.of(self._context.settings.queues).without(stopped)
        return self._queues != before

    def _follow_changes(self, snapshot: polling.Snapshot) -> bool:
        """Act on ended pauses and runs, and on edits. Return whether that changed any row."""
        now, has_changed = snapshot.time.now, False
        if snapshot.has_ended_pauses:
            end_pauses(now)
        if snapshot.has_expired_runs:
            expired = runs.pending().filter(expires_at__lt=now).order_by("expires_at")
            if has_changed := runs.end_pending(expired, Status.EXPIRED, EXPIRED, now):
                self._context.wake()  # there may be more
        if snapshot.has_freed_keys and self._keys.pass_on_freed_slots():
            has_changed = True
        version = snapshot.calendars_version, self._refresher.turns_with_plans
        is_outdated = self._calendars.follow(version, snapshot.has_calendar_edits)
        if snapshot.has_edits or snapshot.has_ended_pauses or is_outdated:
            self._edits.note_seen(now)
            # The rest of a bulk edit is left to maintenance, so that it makes no run late.
            if snapshot.urgent_edits or not self._edits.has_backlog:
                has_changed |= self._edits.replan(snapshot.urgent_edits)
        return has_changed

    def _without_busy(self, locked: list[Row]) -> list[Row]:
        """Leave to the next claim the entries whose outcomes are on the second connection."""
        busy = {outcome.run.entry_id for outcome in self._outcomes.on_second_connection} - {None}
        return [row for row in locked if entry_id_of(row) not in busy]

    def _beat(self) -> None:
        self._outcomes.close_second_connection()
        self._node.beat()
        self._review.note_known_jobs()
        self._keys.check_some()
        self._refresher.keep_turn()
        self._needs_recovery = True

    def _recover(self) -> None:
        self._needs_recovery, was_awaited = False, self._awaits_recovery
        in_hand = {*self._context.backends.active, *self.unsaved}
        made_work, self._awaits_recovery = recovery.recover(self._node, in_hand, self._clock.now())
        if made_work or (was_awaited and not self._awaits_recovery):
            self._context.wake()
