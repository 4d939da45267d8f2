"""The scheduler whose state is the models."""

import heapq
import logging
import math
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from typing import Any

from django.db import connections

from django_periodic.beat import claiming
from django_periodic.beat.chores import Chores
from django_periodic.beat.edits import EditFollower
from django_periodic.beat.lanes import Survey, survey_lanes
from django_periodic.beat.membership import Membership
from django_periodic.beat.outbox import Outbox
from django_periodic.beat.scheduler import Scheduler
from django_periodic.core.discovery import all_jobs
from django_periodic.core.statuses import Status
from django_periodic.core.tickets import Ticket
from django_periodic.models.routing import primary
from django_periodic.store import outlook, plans, runs, sessions
from django_periodic.store.listener import listening
from django_periodic.worker.gate import Moment
from django_periodic.worker.logs import log_run

logger = logging.getLogger("django_periodic")

#: A job that weighs less than this much of a slot is brief.
_BRIEF = 0.25
#: The share of the expected room that is claimed for, so that few runs are left over.
_SURE_SHARE = 0.9


class DatabaseScheduler(Scheduler):
    """The rows are the truth, and the heap only a window on them. Any number may run at once."""

    keeps_history = True
    store_name = "The database"

    @property
    def info(self) -> str:
        connection = connections[primary()]
        return f'{connection.vendor}, "{connection.alias}" database'

    @property
    def is_idle(self) -> bool:
        return not (self._has_due_work or self._worker.load or self._outbox)

    def parts(self) -> list[AbstractContextManager[Any]]:
        return [listening(self.alarm.ring)] if self.settings.notify else []

    def setup_schedule(self) -> None:
        self.store_errors = sessions.database_errors()
        self._node = Membership(self.settings, self.clock, self._declared)
        self._outbox = Outbox()
        self._edits = EditFollower(self._node, self.clock, self.alarm.ring)
        self._chores = Chores(
            settings=self.settings,
            clock=self.clock,
            node=self._node,
            worker=self._worker,
            outbox=self._outbox,
            tick_again=self.alarm.ring,
        )
        self._has_due_work = True
        self._last_started: Ticket | None = None
        try:
            self._node.prepare_for_tick()
        except self.store_errors as error:  # the database may simply not be up yet
            self._note_outage(error)

    def tick(self) -> float:
        self._ensure_set_up()
        if self.outage.pause_left:
            return self.outage.pause_left
        try:
            self._node.prepare_for_tick()
            # First, so that a run which has ended is not taken for an overlap.
            if not self.sync_if_due():
                return self.outage.pause_left
            next_run_in = self._start_what_is_due()
            chores_began = self.clock.monotonic()
            next_chore_in = self._chores.do(free_for=next_run_in)
        except self.store_errors as error:
            self._note_outage(error)
            return self.outage.pause_left
        self._node.note_completed_tick()
        self.outage.note_success()
        next_run_in -= self.clock.monotonic() - chores_began
        longest = Outbox.RETRY_AFTER if self._outbox else self.max_interval
        return max(min(next_run_in, next_chore_in, longest, self.max_interval), 0)

    def should_sync(self) -> bool:
        """True whenever an outcome is waiting. Claims need no sync: they are committed at once."""
        is_old = self.clock.monotonic() - self._synced_at >= self.sync_every
        self._settle(self._worker.collect())
        return is_old or self._outbox.is_due(self.clock.monotonic())

    def sync(self) -> None:
        """Write finished runs and their entries' last-run state, as one batch."""
        self._settle(self._worker.collect())
        if self._outbox.write(self.clock):
            self.alarm.ring()

    def close(self) -> None:
        super().close()
        if self._is_set_up:
            for ticket in self._outbox.tickets:
                logger.error("Run %s ended %s, which was not recorded.", ticket.id, ticket.status)
            with suppress(*self.store_errors):
                self._node.leave()

    def _start_what_is_due(self) -> float:
        """Returns the seconds until more is."""
        moment = self._moment()
        has_replanned = self._follow_changes(moment.now)
        instants = [at for at, _ in self._heap]
        due = self._pop_due(moment)
        lanes = survey_lanes(moment, self._worker, self._node.foreign_jobs)
        self._has_due_work = has_replanned or bool(due) or lanes.has_due_runs
        if due or lanes.open:
            admission = self._admit(self._demand(moment, lanes, len(due)))
            self._act_on(admission, moment)
            if admission.claimed or admission.written:
                return self._pause_before_looking_again(admission.gate.started)
        instants += [*lanes.instants, *(lane.due_at for lane, _ in lanes.open)]
        return self._wait_for(instants, moment)

    def _follow_changes(self, now: datetime) -> bool:
        """Act on what others have written, and fill the heap. True if entries were replanned."""
        changes = outlook.changes(now, self._worker.run_ids, self._node.foreign_jobs)
        if changes.has_ended_pauses:
            plans.end_pauses(now)
        if changes.has_cancellations:
            self._pass_on_cancellations()
        if changes.has_expired_runs and claiming.expire(now):
            self.alarm.ring()
        window, replanned = self._edits.window(now, self.max_interval), []
        if changes.has_edits or changes.has_ended_pauses:
            replanned = self._edits.replan(window, now)
            window = self._edits.window(now, self.max_interval)
        for plan in replanned:
            if not (plan.error or plan.retired):
                self._warm_up_for(plan.fields)
        self._heap = [(row.next_run_at, row.id) for row in window]
        heapq.heapify(self._heap)
        return bool(replanned)

    def _admit(self, demand: claiming.Demand) -> claiming.Admission:
        try:
            return claiming.admit(self._node, demand)
        except self.store_errors:
            # The commit may have gone through. If so, only this node knows that they never began.
            for ticket in demand.attempted:
                ticket.hand_back()
            self._outbox.add(demand.attempted)
            raise

    def _act_on(self, admission: claiming.Admission, moment: Moment) -> None:
        """Only now that the claim is committed."""
        started = admission.gate.started
        self._tell_observers(admission.written)
        for ticket in admission.written:
            log_run(ticket)
        self._dispatch(started, moment)
        self._last_started = started[-1] if started else None
        self._worker.note_waiting(admission.gate.turned_away)
        self._chores.pruner.note(admission.written)

    def _demand(self, moment: Moment, lanes: Survey, due: int) -> claiming.Demand:
        entries = claiming.BATCH if due else 0
        # While brief jobs flow through, claim what can start at once: that is one write less each.
        if due and (last := self._last_started):
            room = self._worker.rooms().get(all_jobs()[last.job], last.backend)
            if room.weigh(last.job) < _BRIEF:
                entries = min(
                    math.ceil(room.capacity_when_drained(last.job) * _SURE_SHARE) or 1, entries
                )
        unsettled = {ticket.id for ticket in (*self._outbox.tickets, *self._worker.tickets)}
        return claiming.Demand(
            moment=moment,
            measure_rooms=self._worker.rooms,
            lanes=lanes.open,
            entries=entries,
            unsettled=unsettled,
        )

    def _pause_before_looking_again(self, started: list[Ticket]) -> float:
        """Keep off the interpreter while a thread is about to begin its job on the instant."""
        if not started or not started[0].start_at:
            return 0
        ahead = (started[0].start_at - self.clock.now()).total_seconds()
        return ahead + 0.001 if ahead > 0 else 0

    def _pass_on_cancellations(self) -> None:
        for run_id, reason in runs.cancellations(self._worker.run_ids).items():
            self._worker.halt(run_id, Status.REVOKED, reason or "Revoked while it ran.")

    def _settle(self, tickets: list[Ticket]) -> None:
        self._tell_observers(tickets)
        self._outbox.add(tickets)

    def _tend(self) -> bool:
        if self.sync_if_due() and not self.outage.pause_left:
            try:
                self._chores.do_while_draining()
                if self._worker.load:
                    self._pass_on_cancellations()
            except self.store_errors as error:
                self._note_outage(error)
        return not (self._worker.load or self._outbox)

    def _note_outage(self, error: Exception) -> None:
        super()._note_outage(error)
        sessions.drop_connection()
        self._chores.needs_recovery = True

    def _note_synced(self) -> None:
        """An outage is over when a whole tick works."""
