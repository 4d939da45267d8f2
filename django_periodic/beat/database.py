"""The scheduler whose state is the models."""

import heapq
import logging
from contextlib import AbstractContextManager, suppress
from datetime import datetime, timedelta
from typing import Any

from django.db import Error, connections

from django_periodic.beat import claiming, recovery
from django_periodic.beat.lanes import Survey, survey_lanes
from django_periodic.beat.membership import Membership
from django_periodic.beat.outbox import Outbox
from django_periodic.beat.pruner import Pruner
from django_periodic.beat.scheduler import Scheduler
from django_periodic.core.discovery import all_jobs
from django_periodic.core.planning import Plan
from django_periodic.core.statuses import Status
from django_periodic.core.tickets import Ticket
from django_periodic.models.routing import primary
from django_periodic.store import outlook, plans, runs, sessions
from django_periodic.store.listener import listening
from django_periodic.worker.gate import Moment
from django_periodic.worker.logs import log_run
from django_periodic.worker.room import START_WINDOW, Rooms

logger = logging.getLogger("django_periodic")

#: Work that can wait does so when a run is due within this many seconds.
_ELBOW_ROOM = 0.08
#: It waits no longer than this, or a busy node would never get to it.
_LONGEST_PUT_OFF = 0.5
_FEWEST_CLAIMED = 50


class DatabaseScheduler(Scheduler):
    """The rows are the truth, and the heap only a window on them. Any number may run at once."""

    keeps_history = True
    store_name = "The database"
    store_errors = (Error,)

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
        self._node = Membership(self.settings, self.clock, self._declared)
        self._outbox = Outbox()
        self._pruner = Pruner(self.settings, self.clock)
        self._has_due_work = self._needs_recovery = True
        self._has_backlog = self._has_progressed = False
        self._window: list[outlook.Upcoming] = []
        self._last_started: Ticket | None = None
        self._replanned_at = self._pruned_at = self.clock.monotonic()
        try:
            self._node.prepare_for_tick()
        except Error as error:  # the database may simply not be up yet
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
            wait = self._do_chores(self._start_what_is_due())
        except Error as error:
            self._note_outage(error)
            return self.outage.pause_left
        self._node.note_completed_tick()
        self.outage.note_success()
        return wait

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
            with suppress(Error):
                self._node.leave()

    def _start_what_is_due(self) -> float:
        moment = self._moment()
        has_more_edits = self._follow_changes(moment)
        rooms = self._worker.rooms()
        lanes = survey_lanes(moment, rooms, self._worker)
        due = self._pop_due(moment)
        self._has_due_work = has_more_edits or bool(due) or lanes.has_due_runs
        self._has_progressed = has_more_edits
        instants = [at for at, _ in self._heap[:1]] + lanes.instants
        if not (due or lanes.open):
            return self._wait_for(instants, moment)

        admission = claiming.admit(self._node, self._demand(moment, rooms, lanes, len(due)))
        started = admission.gate.started
        for ticket in admission.written:
            log_run(ticket)
        self._dispatch(started, moment)
        self._worker.note_waiting(admission.gate.turned_away)
        self._pruner.note(admission.written)
        self._last_started = started[-1] if started else None
        if admission.claimed or admission.written:
            self._has_progressed = True
            return self._pause_before_looking_again(started)
        return self._wait_for([*instants, *self._passed_over(moment, lanes)], moment)

    def _follow_changes(self, moment: Moment) -> bool:
        """Act on what others have written, and fill the heap. True if edits remain."""
        node, now = self._node, moment.now
        changes = outlook.changes(now, node.id, node.foreign_jobs)
        if changes.has_ended_pauses:
            plans.end_pauses(now)
        if changes.has_cancellations:
            self._pass_on_cancellations()
        if changes.has_expired_runs and claiming.expire(now):
            self.alarm.ring()
        self._window = self._look_ahead(now)
        replanned = []
        if changes.has_edits or changes.has_ended_pauses:
            replanned = self._replan(now)
            self._window = self._look_ahead(now) if replanned else self._window
        self._heap = [(row.next_run_at, row.id) for row in self._window]
        heapq.heapify(self._heap)
        return bool(replanned)

    def _look_ahead(self, now: datetime) -> list[outlook.Upcoming]:
        until = now + timedelta(seconds=self.max_interval + _ELBOW_ROOM)
        return outlook.upcoming(until, self._node.foreign_jobs)

    def _replan(self, now: datetime) -> list[Plan]:
        """Edits to entries that are about to run go first. Others yield to an imminent run."""
        urgent = [row.id for row in self._window if row.needs_planning]
        soon = now + timedelta(seconds=_ELBOW_ROOM)
        is_run_imminent = any(now < row.next_run_at < soon for row in self._window)
        is_in_bulk_change = self.clock.monotonic() - self._replanned_at < _LONGEST_PUT_OFF
        if not urgent and self._has_backlog and is_run_imminent and is_in_bulk_change:
            return []
        replanned = claiming.replan(self._node, urgent, now)
        self._replanned_at = self.clock.monotonic()
        self._has_backlog = len(replanned) >= _FEWEST_CLAIMED or bool(urgent and replanned)
        if self._has_backlog:
            self.alarm.ring()
        for plan in replanned:
            if not plan.error:
                job = all_jobs()[plan.fields["job"]]
                self._worker.warm_up(job, job.policy(plan.fields).backend)
        return replanned

    def _demand(self, moment: Moment, rooms: Rooms, lanes: Survey, due: int) -> claiming.Demand:
        entries = claiming.BATCH if due else 0
        # While brief jobs flow through, claim what can start at once: that is one write less each.
        if due and (last := self._last_started):
            job = all_jobs()[last.job]
            room = rooms.get(job, last.backend)
            if room.weigh(job.name) < 0.2:
                entries = _FEWEST_CLAIMED if lanes.open else room.capacity(job.name)
                entries = min(max(entries, _FEWEST_CLAIMED), claiming.BATCH)
        unsettled = {ticket.id for ticket in (*self._outbox.tickets, *self._worker.tickets)}
        return claiming.Demand(
            moment=moment, rooms=rooms, lanes=lanes.open, entries=entries, unsettled=unsettled
        )

    def _pause_before_looking_again(self, started: list[Ticket]) -> float:
        """Keep off the interpreter while a thread is about to begin its job on the instant."""
        if not started or not started[0].start_at:
            return 0
        ahead = (started[0].start_at - self.clock.now()).total_seconds()
        return ahead + 0.001 if ahead > 0 else 0

    def _passed_over(self, moment: Moment, lanes: Survey) -> list[datetime]:
        entries = [row.next_run_at for row in self._window if row.next_run_at <= moment.horizon]
        return entries + [lane.due_at for lane, _ in lanes.open]

    def _do_chores(self, wait: float) -> float:
        """Heartbeat, recovery and pruning, when they make no run late. Returns the wait left."""
        began = self.clock.monotonic()
        has_room = (
            wait >= min(_ELBOW_ROOM, self.max_interval) and not self._worker.is_about_to_start
        )
        patience = min(_LONGEST_PUT_OFF, self.settings.heartbeat.total_seconds() / 2)
        if self._node.heartbeat_in <= (0 if has_room else -patience):
            self._beat()
            self._needs_recovery = True
        if self._needs_recovery:
            if self._recover():
                wait, self._has_progressed = 0, True
        elif self._pruner.has_work and (has_room or began - self._pruned_at > _LONGEST_PUT_OFF):
            self._pruner.step()
            self._pruned_at = self.clock.monotonic()
        elif not self._pruner.has_work:
            self._pruned_at = began
        if self._pruner.has_work:
            wait = min(wait, START_WINDOW)
        if self._outbox:
            wait = min(wait, Outbox.RETRY_AFTER)
        if (heartbeat_in := self._node.heartbeat_in) > 0:
            wait = min(wait, heartbeat_in + self.clock.monotonic() - began)
        return max(wait - (self.clock.monotonic() - began), 0)

    def _beat(self) -> None:
        self._node.beat(self._worker.load, self._worker.problems)

    def _recover(self) -> bool:
        in_hand = {ticket.id for ticket in (*self._worker.tickets, *self._outbox.tickets)}
        made_work = recovery.recover(self._node, in_hand, self.clock.now())
        self._needs_recovery = False
        return made_work

    def _pass_on_cancellations(self) -> None:
        for run_id, reason in runs.cancellations(self._node.id).items():
            self._worker.halt(run_id, Status.REVOKED, reason or "Revoked while it ran.")

    def _settle(self, tickets: list[Ticket]) -> None:
        self._outbox.add(tickets)

    def _tend(self) -> bool:
        if self.sync_if_due() and not self.outage.pause_left:
            try:
                if self._needs_recovery:
                    self._recover()
                if self._worker.load:
                    self._pass_on_cancellations()
                    if self._node.heartbeat_in <= 0:
                        self._beat()
            except Error as error:
                self._note_outage(error)
        return not (self._worker.load or self._outbox)

    def _note_outage(self, error: Exception) -> None:
        super()._note_outage(error)
        sessions.drop_connection()
        self._needs_recovery = True

    def _note_synced(self) -> None:
        """An outage is over when a whole tick works."""
