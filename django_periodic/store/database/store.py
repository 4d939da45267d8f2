"""`DatabaseStore`, which joins the rest of this package into a `Store`."""

import logging
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from django.db import DatabaseError

from django_periodic.core import tuning
from django_periodic.core.declarations import Declarations
from django_periodic.core.statuses import Status
from django_periodic.core.stoppages import Stoppage
from django_periodic.engine.admission import TickTime
from django_periodic.engine.followups import is_final
from django_periodic.engine.runs import EXPIRED, Outcome
from django_periodic.models import Entry, Halt, Run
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
from django_periodic.store.database.batches import BatchSize, is_row_error, outage_errors
from django_periodic.store.database.claims import Claimer
from django_periodic.store.database.edits import EditPlanner
from django_periodic.store.database.entries import end_pauses
from django_periodic.store.database.housekeeping import Housekeeping
from django_periodic.store.database.membership import Membership
from django_periodic.store.database.review import EntryReview

logger = logging.getLogger("django_periodic")


class DatabaseStore(Store):
    """The rows are the truth. A node remembers only the outcomes that it has yet to store."""

    commits_claims = keeps_cursors = True

    def __init__(self, context: StoreContext) -> None:
        self._context, self._clock = context, context.clock
        self.unsaved: dict[int, Outcome] = {}
        self._outcome_size = BatchSize()
        #: After a failed claim, outcomes are stored on their own before the next one.
        self._has_failed = False
        #: Recovery is due after each heartbeat, and after an error, which may hide a commit.
        self._needs_recovery = True
        #: Whether it has yet to judge some node that looks dead. `--once` waits for that.
        self._awaits_recovery = True
        #: Set while the database is another environment's. The node then only reads that name.
        self._refusal: Stoppage | None = None
        #: Whether the last poll met a halt or a blackout. One may have ended before the first.
        self._was_stopped = True

    def open(self, declared: Declarations) -> None:
        self.errors = outage_errors()
        self._node = node = Membership(self._context, declared)
        self._edits, self._claimer = (
            EditPlanner(self._context, node),
            Claimer(self._context, node, declared),
        )
        self._housekeeping, self._review = (
            Housekeeping(self._context),
            EntryReview(self._context, node),
        )
        self._activity = ActivityWriter(self._context)
        half_a_beat = self._context.settings.heartbeat.total_seconds() / 2
        self.tasks = self._all_tasks = (
            Task(node.heartbeat_in, self._beat, min(tuning.MAINTENANCE_PATIENCE, half_a_beat)),
            Task(lambda: 0 if self._needs_recovery else math.inf, self._recover, patience=0),
            Task(lambda: 0 if self._edits.has_backlog else math.inf, self._edits.replan),
            Task(self._activity.due_in, self._activity.step),
            Task(self._review.due_in, self._review.step),
            Task(self._housekeeping.due_in, self._housekeeping.step),
        )
        self._join()

    def add_outcomes(self, outcomes: Iterable[Outcome]) -> None:
        self.unsaved |= {outcome.run.id: outcome for outcome in outcomes}

    def poll(self) -> Poll:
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
        if has_changed := self._follow_changes(snapshot):
            snapshot = self._read(snapshot.time)
        if not snapshot.has_edits:
            self._edits.note_none_left()
        poll = lanes.assess(snapshot, self._context, self._node)
        if self._was_stopped and not poll.stoppage:
            lanes.forget_stoppage(snapshot)
            self._claimer.past_halts = [halt.stoppage for halt in sql.rows(Halt)]
        self._was_stopped = bool(poll.stoppage)
        self._review.note_known_jobs()
        poll.has_due_work |= has_changed or self._edits.has_backlog or self._awaits_recovery
        poll.has_due_work |= not self._review.due_in()
        return poll

    def claim(self, poll: Poll, *, with_outcomes: bool) -> Claim:
        """Store the waiting outcomes and claim their successors, in one transaction."""
        if not (poll.due_entries or poll.open_lanes):
            return Claim()
        batch = self._outcomes_for_claim() if with_outcomes or self._has_failed else ()
        claim, self._has_failed = Claim(), True
        try:
            with self._claimer.size.adapting(), sql.transaction():
                # Outcomes first, so that a run which has ended is not taken for an overlap.
                receipt = outcomes.write(batch, poll.time.now)
                left = receipt.deferred if batch else self.unsaved.values()
                # A subclass that puts `sync()` off must not make ended runs count as overlaps.
                unsaved = {o.run.id: not with_outcomes and is_final(o) for o in left}
                claim = self._claimer.claim(self._claimer.lock(poll), poll.time, unsaved)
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
        self._forget(batch, receipt)
        self._housekeeping.note_growth(run for run, _ in claim.started)
        self._housekeeping.note_growth(outcome.run for outcome in claim.ended)
        return claim._replace(made_progress=claim.made_progress or receipt.made_work)

    def save(self) -> bool:
        waiting, made_work = list(self.unsaved.values()), False
        while batch := outcomes.first_batch(waiting, self._outcome_size.bytes):
            with self._outcome_size.adapting():
                receipt = outcomes.store(batch, self._clock.now())
            self._forget(batch, receipt)
            waiting, made_work = waiting[len(batch) :], made_work or receipt.made_work
        return made_work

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

    def note_outage(self) -> None:
        sql.drop_connection()
        self._node.note_outage()
        self._needs_recovery = True

    def close(self) -> None:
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
        return polling.read(time, until, self._context.backends.active, self._node)

    def _follow_changes(self, snapshot: polling.Snapshot) -> bool:
        """Act on ended pauses, expired runs and edits. Return whether that changed any row."""
        now, has_changed = snapshot.time.now, False
        if snapshot.has_ended_pauses:
            end_pauses(now)
        if snapshot.has_expired_runs:
            expired = sql.rows(Run).filter(expires_at__lt=now).order_by("expires_at")
            if has_changed := runs.end_pending(expired, Status.EXPIRED, EXPIRED, now):
                self._context.wake()  # there may be more
        if snapshot.has_edits or snapshot.has_ended_pauses:
            self._edits.note_seen(now)
            # The rest of a bulk edit is left to maintenance, so that it makes no run late.
            if snapshot.urgent_edits or not self._edits.has_backlog:
                has_changed |= self._edits.replan(snapshot.urgent_edits)
        return has_changed

    def _outcomes_for_claim(self) -> Sequence[Outcome]:
        """Return the outcomes for the claim to write, or store them now if they need more room."""
        waiting = list(self.unsaved.values())
        batch = outcomes.first_batch(waiting, self._outcome_size.bytes)
        if len(batch) == len(waiting) and not self._has_failed:
            return batch
        if self.save():
            self._context.wake()
        return ()

    def _forget(self, batch: Sequence[Outcome], receipt: outcomes.Receipt) -> None:
        for outcome in batch:
            del self.unsaved[outcome.run.id]
        self.add_outcomes(receipt.deferred)

    def _beat(self) -> None:
        self._node.beat()
        self._review.note_known_jobs()
        self._needs_recovery = True

    def _recover(self) -> None:
        self._needs_recovery, was_awaited = False, self._awaits_recovery
        in_hand = {*self._context.backends.active, *self.unsaved}
        made_work, self._awaits_recovery = recovery.recover(self._node, in_hand, self._clock.now())
        if made_work or (was_awaited and not self._awaits_recovery):
            self._context.wake()
