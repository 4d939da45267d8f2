"""The scheduler that the others build on. Used as it is, it keeps its state in memory."""

import heapq
import logging
import math
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from django_periodic import clock as clocks
from django_periodic.beat.pacing import Alarm, Lead, Outage
from django_periodic.beat.timetable import Timetable
from django_periodic.core.conf import Settings, get_settings
from django_periodic.core.declarations import declared_entries
from django_periodic.core.discovery import all_jobs, get_job, import_urlconf
from django_periodic.core.payloads import tail
from django_periodic.core.statuses import UNFINISHED, Status
from django_periodic.core.tickets import HELD, Ticket
from django_periodic.worker.backends.base import Backend, Host
from django_periodic.worker.gate import Moment
from django_periodic.worker.logs import log_run
from django_periodic.worker.room import START_WINDOW
from django_periodic.worker.worker import Worker

logger = logging.getLogger("django_periodic")
SHUT_DOWN = "Its node shut down before it ended."


class Scheduler:
    """Keeps a min-heap of due times. `tick()` starts what is due and says how long to wait."""

    #: The longest wait between ticks, in seconds. These three come from settings if left None.
    max_interval: float = None  # type: ignore[assignment]
    #: `should_sync()` is true after this many seconds, or this many runs.
    sync_every: float = None  # type: ignore[assignment]
    sync_every_tasks: int = None  # type: ignore[assignment]

    keeps_history = False
    store_name = "Saving the schedule"
    store_errors: tuple[type[Exception], ...] = (OSError,)

    def __init__(
        self,
        *,
        settings: Settings | None = None,
        max_interval: float | None = None,
        lazy: bool = False,
        clock: clocks.Clock | None = None,
        sole_backend: Callable[[Host], Backend] | None = None,
    ) -> None:
        """A `lazy` scheduler opens and reads nothing until its first tick."""
        self.settings = settings = settings or get_settings()
        self.max_interval = (
            max_interval or self.max_interval or settings.max_interval.total_seconds()
        )
        if self.sync_every is None:
            self.sync_every = settings.sync_every.total_seconds()
        if self.sync_every_tasks is None:
            self.sync_every_tasks = settings.sync_every_tasks
        self.clock = clocks.CorrectedClock(clock or clocks.current())
        self.alarm = Alarm()
        self.outage = Outage(self.clock, self.store_name)
        #: Set by `--once`: nothing that is due later starts.
        self.until: datetime | None = None
        #: Each is called on the loop's thread with every run that ends here. None may raise.
        self.observers: list[Callable[[Ticket], None]] = []
        self._worker = Worker(
            settings=settings,
            clock=self.clock,
            wake=self.alarm.ring,
            keeps_history=self.keeps_history,
            sole_backend=sole_backend,
        )
        # A backend that runs jobs on the caller's thread cannot wait for an instant.
        self._lead = None if sole_backend else Lead()
        self._heap: list[tuple[datetime, int]] = []
        self._timetable = Timetable()
        self._unsynced_runs, self._synced_at = 0, self.clock.monotonic()
        self._is_set_up = False
        if not lazy:
            self._ensure_set_up()

    @property
    def info(self) -> str:
        """Where the state is kept, for the banner."""
        return "in memory"

    @property
    def is_idle(self) -> bool:
        """Whether all that was due by `until` has run."""
        is_due = self._heap and self._heap[0][0] <= self._moment().horizon
        waiting = self._timetable.waiting
        can_start = any(t.lane != HELD and t.reason not in self.problems for t in waiting)
        return not (is_due or self._worker.load or can_start)

    @property
    def problems(self) -> list[str]:
        """Why backends cannot start runs just now."""
        return self._worker.problems

    @property
    def load(self) -> int:
        """How many runs are under way."""
        return self._worker.load

    def parts(self) -> list[AbstractContextManager[Any]]:
        """What must run beside the loop."""
        return []

    def setup_schedule(self) -> None:
        """Load the entries. Called once, before the first tick."""
        self._timetable.declare(self._declared, self.clock.now())
        self._rebuild_heap()

    def tick(self) -> float:
        """Start the runs that are due; return the seconds until the next tick is needed."""
        self._ensure_set_up()
        self._settle(self._worker.collect())
        moment = self._moment()
        if self._timetable.replan_from_future(moment.now):
            self._rebuild_heap()
        due = self._pop_due(moment)
        gate = self._timetable.admit(due, moment, self._worker)
        for number in due:
            self._push(number)
        self._unsynced_runs += len(gate.started)
        # Before the dispatch, so that a crash just after it cannot repeat these runs.
        if gate.started and not self.sync_if_due():
            self._timetable.take_back(gate.started)
            return self.outage.pause_left
        self._dispatch(gate.started, moment)
        self._worker.note_waiting(gate.turned_away)
        return min(self._wait_for([at for at, _ in self._heap[:1]], moment), self.max_interval)

    def apply_entry(self, entry: Ticket) -> None:
        """Hand one run, already recorded as started, to its backend."""
        self._worker.submit(entry)

    def should_sync(self) -> bool:
        is_old = self.clock.monotonic() - self._synced_at >= self.sync_every
        return is_old or 0 < self.sync_every_tasks <= self._unsynced_runs

    def sync(self) -> None:
        """Store the state. In memory there is nowhere to."""

    def sync_if_due(self) -> bool:
        """Call `sync()` if `should_sync()`; false if that failed, and must be tried again."""
        if self.should_sync():
            if self.outage.pause_left:
                return False
            try:
                self.sync()
            except self.store_errors as error:
                self._note_outage(error)
                return False
            self._unsynced_runs, self._synced_at = 0, self.clock.monotonic()
            self._note_synced()
        return True

    def drain(self) -> None:
        """Start nothing more; give running jobs their grace, then stop them."""
        if load := self._worker.load:
            logger.info("Waiting for %d running job(s).", load)
        self._tend_for(self.settings.shutdown_grace)
        for ticket in self._worker.tickets:
            self._worker.halt(ticket.id, Status.LOST, SHUT_DOWN)
        self._tend_for(self.settings.kill_grace + timedelta(seconds=0.5))
        # Copies, since their threads still run and may yet write to the tickets.
        self._settle([self._abandon(replace(ticket)) for ticket in self._worker.tickets])

    def close(self) -> None:
        """Stop the backends, and sync one last time."""
        self._worker.close()
        if self._is_set_up:
            self._settle(self._worker.collect())
            try:
                self.sync()
            except self.store_errors as error:
                logger.error("The last sync failed: %s", error)

    def _ensure_set_up(self) -> None:
        if not self._is_set_up:
            import_urlconf()
            self._declared = declared_entries()
            self.setup_schedule()
            self._is_set_up = True
            self._worker.start()
            for job in all_jobs().values():
                self._worker.warm_up(job, job.default_policy.backend)
            for values in self._declared.values():
                self._warm_up_for(values)

    def _warm_up_for(self, entry: Mapping[str, Any]) -> None:
        job = get_job(entry["job"])
        self._worker.warm_up(job, job.policy(entry).backend)

    def _rebuild_heap(self) -> None:
        self._heap = []
        for number in self._timetable.plans:
            self._push(number)

    def _push(self, number: int) -> None:
        if next_run_at := self._timetable.plans[number].next_run_at:
            heapq.heappush(self._heap, (next_run_at, number))

    def _pop_due(self, moment: Moment) -> list[int]:
        due = []
        while self._heap and self._heap[0][0] <= moment.horizon:
            due.append(heapq.heappop(self._heap)[1])
        return due

    def _moment(self) -> Moment:
        now = self.clock.now()
        horizon = now + self._lead.value if self._lead else now
        return Moment(now, min(horizon, self.until or horizon))

    def _wait_for(self, instants: Iterable[datetime], judged: Moment) -> float:
        """Seconds until a tick is needed for the first of these due times."""
        now, waits = self.clock.now(), [math.inf]
        if self._worker.has_line:
            waits.append(START_WINDOW)
        for instant in instants:
            if self.until and self.until < instant <= judged.now:
                continue
            if instant > judged.horizon:
                lead = self._lead.value if self._lead and not self.until else timedelta()
                waits.append((instant - lead - now).total_seconds())
            elif instant > judged.now:  # passed over for now, to be judged at its instant
                waits.append((instant - now).total_seconds())
            else:  # somebody else holds it
                waits.append(START_WINDOW)
        return max(min(waits), 0)

    def _dispatch(self, started: list[Ticket], judged: Moment) -> None:
        if self._lead and any(ticket.due_at > judged.now for ticket in started):
            self._lead.note((self.clock.now() - judged.now).total_seconds())
        for ticket in started:
            try:
                self.apply_entry(ticket)
            except Exception as error:
                ticket.error = tail(traceback.format_exc())
                self._end_undispatched(ticket, Status.FAILED, error)
            else:
                self._end_undispatched(ticket, Status.SENT, None)
        self._worker.begin()

    def _end_undispatched(self, ticket: Ticket, status: Status, error: Exception | None) -> None:
        """A subclass's `apply_entry` may have sent the run elsewhere, or failed to."""
        if not self._worker.holds(ticket):
            ticket.end(status, self.clock.now())
            log_run(ticket, error)
            self._settle([ticket])

    def _settle(self, tickets: list[Ticket]) -> None:
        self._tell_observers(tickets)
        self._timetable.settle(tickets)

    def _tell_observers(self, tickets: list[Ticket]) -> None:
        for observe in self.observers:
            for ticket in tickets:
                if ticket.status not in UNFINISHED:
                    observe(ticket)

    def _tend(self) -> bool:
        """One step of draining; true once there is nothing left to wait for."""
        self._settle(self._worker.collect())
        return not self._worker.load

    def _tend_for(self, patience: timedelta) -> None:
        # Real threads are being waited for, so this is real time whatever the clock.
        real = clocks.Clock()
        deadline = real.monotonic() + patience.total_seconds()
        while not self._tend() and (left := deadline - real.monotonic()) > 0:
            self.alarm.wait(min(left, START_WINDOW))

    def _abandon(self, ticket: Ticket) -> Ticket:
        ticket.give_up(self.clock.now(), SHUT_DOWN)
        log_run(ticket)
        return ticket

    def _note_outage(self, error: Exception) -> None:
        self.outage.note_failure(error)

    def _note_synced(self) -> None:
        self.outage.note_success()
