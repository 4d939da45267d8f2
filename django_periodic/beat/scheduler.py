"""The one `tick`, which all three schedulers share."""

import heapq
import itertools
import logging
import math
import traceback
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from functools import cached_property, partial
from typing import Any

from django_periodic import clock as clocks
from django_periodic.backends.base import ActiveRun, Backend, BackendContext
from django_periodic.backends.dispatcher import Dispatcher
from django_periodic.beat.maintenance import Maintenance
from django_periodic.beat.pacing import CommitLeadTime, Outage, Wakeup
from django_periodic.core import tuning
from django_periodic.core.conf import Settings, get_settings
from django_periodic.core.declarations import declared_entries
from django_periodic.core.discovery import all_jobs, get_job, import_urlconf
from django_periodic.core.logs import Throttle, log_outcome, log_stoppages
from django_periodic.core.payloads import copy_json, tail
from django_periodic.core.statuses import Status
from django_periodic.core.stoppages import Stoppage, StoppageKind
from django_periodic.engine.admission import TickTime
from django_periodic.engine.runs import Outcome, RunRecord
from django_periodic.store.base import Claim, Poll, Store, StoreContext
from django_periodic.store.memory import MemoryStore

logger = logging.getLogger("django_periodic")
SHUT_DOWN = "Its node shut down before it ended."
#: What a subclass's `apply_entry` may change in a `DueRun`.
_CHANGEABLE = frozenset({"job", "args", "kwargs"})


class DueRun:
    """What `apply_entry` gets: a run whose arguments are its own, and may be changed."""

    def __init__(self, record: RunRecord, not_before: datetime) -> None:
        self._record, self._not_before = record, not_before

    @cached_property
    def args(self) -> Any:
        return copy_json(self._record.args)

    @cached_property
    def kwargs(self) -> Any:
        return copy_json(self._record.kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_record"), name)  # a copy starts without it


class Scheduler:
    """Starts what is due. Used as it is, it keeps its state in memory."""

    #: The longest wait between ticks, in seconds. These three come from settings if left None.
    max_interval: float = None  # type: ignore[assignment]
    #: `should_sync()` is true after this many seconds, or this many runs.
    sync_every: float = None  # type: ignore[assignment]
    sync_every_tasks: int = None  # type: ignore[assignment]

    keeps_history = False
    store_name = "Saving the schedule"

    def __init__(
        self,
        *,
        settings: Settings | None = None,
        max_interval: float | None = None,
        lazy: bool = False,
        clock: clocks.Clock | None = None,
        sole_backend: Callable[[BackendContext], Backend] | None = None,
    ) -> None:
        """A `lazy` scheduler opens and reads nothing until its first tick."""
        self.settings = settings = settings or get_settings()
        max_interval = max_interval or self.max_interval
        self.max_interval = max_interval or settings.max_interval.total_seconds()
        if self.sync_every is None:
            self.sync_every = settings.sync_every.total_seconds()
        if self.sync_every_tasks is None:
            self.sync_every_tasks = settings.sync_every_tasks
        self.clock = clocks.CorrectedClock(clock or clocks.current())
        self.wakeup, self.outage = Wakeup(), Outage(self.clock, self.store_name)
        #: Set by `--once`: nothing that is due later starts.
        self.until: datetime | None = None
        #: Whether `close` has recorded runs as lost whose threads may still be working.
        self.has_abandoned_runs = False
        #: What keeps all runs, or those of some queues, from starting, as of the last tick.
        self.stoppages: Sequence[Stoppage] = ()
        #: Each is called on the loop's thread with the outcome of every run that ends here.
        self.observers: list[Callable[[Outcome], None]] = []
        self._dispatcher = Dispatcher(
            settings=settings,
            clock=self.clock,
            wake=self.wakeup.set,
            keeps_history=self.keeps_history,
            sole_backend=sole_backend,
        )
        context = StoreContext(
            settings=settings,
            clock=self.clock,
            backends=self._dispatcher,
            read_time=self._read_time,
            longest_wait=lambda: self.max_interval,
            wake=self.wakeup.set,
            is_stepped=sole_backend is not None,
        )
        self._store = self._make_store(context)
        self._maintenance, self._lead = Maintenance(self._store, self.clock), CommitLeadTime()
        self._complaints = Throttle()
        self._unsynced_runs, self._synced_at = 0, self.clock.monotonic()
        self._is_set_up, self._has_due_work = False, True
        if not lazy:
            self._ensure_set_up()

    def tick(self) -> float:
        """Start the due runs, and return the seconds until the next tick is needed."""
        self._ensure_set_up()
        self._collect_outcomes()
        if self.outage.pause_left:  # the store has just failed, and gets a rest
            return self.outage.pause_left
        try:
            poll = self._poll()
            self._collect_outcomes()  # again, since the poll took time
            is_sync_due = self.should_sync()  # with the database, whenever an outcome waits
            self._note_stoppages(poll.stoppages)
            self._stop_runs(poll.cancellations)
            claim = self._store.claim(poll, with_outcomes=is_sync_due)
            self._has_due_work = poll.has_due_work or claim.made_progress  # for `is_idle`
            self._dispatch(claim, poll.time)
            if is_sync_due and not self._leaves_sync_to_next(claim):
                self._sync()
            maintenance_in = self._maintenance.run(partial(self._next_run_in, poll, claim))
        except self._store.errors as error:
            self._note_outage(error)
            return self.outage.pause_left
        self.outage.note_success()
        next_run_in = self._next_run_in(poll, claim)  # again, since maintenance took time
        return max(min(next_run_in, maintenance_in, self.max_interval), 0)

    def apply_entry(self, entry: DueRun) -> None:
        """Hand one run, which is already recorded as started, to its backend."""
        record, own = entry._record, vars(entry)
        if changed := own.keys() & _CHANGEABLE:
            record = record.but(**{name: own[name] for name in changed})
        self._dispatcher.add(record, entry._not_before)

    def should_sync(self) -> bool:
        """Whether `sync_every` seconds have passed, or `sync_every_tasks` runs have started."""
        return self._is_sync_old or 0 < self.sync_every_tasks <= self._unsynced_runs

    def sync(self) -> None:
        """Store the outcomes that have arrived, and whatever else the store has not saved."""
        self._collect_outcomes()
        if self._store.save():
            self._has_due_work = True
            self.wakeup.set()

    def sync_if_due(self) -> bool:
        """Call `sync()` if `should_sync()`. Return False if that must be tried again."""
        if not self.should_sync():
            return True
        return not self.outage.pause_left and self._attempt(self._sync)

    def drain(self) -> None:
        """Start nothing more. Let jobs end or reach a checkpoint, and then stop the rest."""
        if self._store.keeps_cursors:
            self._dispatcher.suspend()
        if self.load:
            logger.info("Waiting for %d running job(s).", self.load)
        self._drain_for(self.settings.shutdown_grace)
        for run_id in list(self._dispatcher.active):
            self._dispatcher.stop(run_id, Status.LOST, SHUT_DOWN)
        self._drain_for(self.settings.kill_grace + timedelta(seconds=0.5))

    def close(self) -> None:
        """Stop the backends, give up on the runs that have not ended, and sync one last time."""
        self._dispatcher.close()
        if not self._is_set_up:
            return
        self._collect_outcomes()
        self.has_abandoned_runs = bool(self.load)
        self._add_outcomes(self._dispatcher.abandon(SHUT_DOWN))
        try:
            self.sync()
        except self._store.errors as error:
            logger.error("The last sync failed: %s", error)
        finally:
            self._store.close()

    def setup_schedule(self) -> None:
        """Load the entries. It is called once, before the first tick."""
        declared = declared_entries()
        self._attempt(lambda: self._store.open(declared))  # the database may not be up yet
        self._dispatcher.start()
        for job in all_jobs().values():
            self._dispatcher.warm_up((job.name, job.default_policy.backend))
        for fields in (*declared.values(), *(each.template for each in declared.families.values())):
            self._dispatcher.warm_up((fields["job"], get_job(fields["job"]).policy(fields).backend))

    def parts(self) -> list[AbstractContextManager[Any]]:
        """Return what must run beside the loop."""
        return []

    def last_successes(self) -> dict[str, datetime | None]:
        return self._store.last_successes()

    @property
    def info(self) -> str:
        """Where the state is kept, for the banner."""
        return "in memory"

    @property
    def is_idle(self) -> bool:
        """Whether all that was due by `until` has run."""
        return not (self._has_due_work or self.load or self._is_saving)

    @property
    def problems(self) -> list[str]:
        """Why backends cannot start runs just now."""
        return self._dispatcher.problems

    @property
    def stoppage(self) -> Stoppage | None:
        """Why nothing at all may start, if that is so."""
        return next((each for each in self.stoppages if not each.queues), None)

    @property
    def refusal(self) -> str:
        """Why the node leaves its database alone, if that is another environment's."""
        stoppage = self.stoppage
        return str(stoppage) if stoppage and stoppage.kind == StoppageKind.ENVIRONMENT else ""

    @property
    def active_runs(self) -> dict[int, ActiveRun]:
        """The runs that are under way, by id. Any thread may read this."""
        return self._dispatcher.active.copy()

    @property
    def load(self) -> int:
        """How many runs are under way."""
        return len(self._dispatcher.active)

    @property
    def _is_saving(self) -> bool:
        return bool(self._store.unsaved) and self.should_sync()

    @property
    def _is_sync_old(self) -> bool:
        return self.clock.monotonic() - self._synced_at >= self.sync_every

    def _make_store(self, context: StoreContext) -> Store:
        return MemoryStore(context)

    def _ensure_set_up(self) -> None:
        if not self._is_set_up:
            import_urlconf()
            self.setup_schedule()
            self._is_set_up = True

    def _overrides(self, method: str) -> bool:
        return getattr(getattr(self, method), "__func__", None) is not getattr(Scheduler, method)

    def _lead_time(self) -> timedelta:
        """Return how early runs are committed. Only our own backends wait for the instant."""
        return timedelta() if self.until or self._overrides("apply_entry") else self._lead.value

    def _read_time(self) -> TickTime:
        now = self.clock.now()
        return TickTime(now, min(now, self.until) if self.until else now + self._lead_time())

    def _poll(self) -> Poll:
        """Poll, and keep the claim that follows within the start window."""
        poll, now = self._store.poll(), self.clock.now()
        self._lead.note_poll((now - poll.time.now).total_seconds())
        latest = max(now, poll.time.now) + timedelta(seconds=tuning.START_WINDOW)
        poll.time = TickTime(poll.time.now, min(poll.time.horizon, latest))
        return poll

    def _collect_outcomes(self) -> None:
        self._add_outcomes(self._dispatcher.collect())

    def _add_outcomes(self, outcomes: Sequence[Outcome]) -> None:
        self._tell_observers(outcomes)
        self._store.add_outcomes(outcomes)

    def _tell_observers(self, outcomes: Sequence[Outcome]) -> None:
        for observe, outcome in itertools.product(self.observers, outcomes):
            try:
                if outcome.has_ended:
                    observe(outcome)
            except Exception:
                if self._complaints.allows(observe):
                    logger.exception("An observer of runs failed, and has missed this one.")

    def _note_stoppages(self, stoppages: Sequence[Stoppage]) -> None:
        log_stoppages(self.stoppages, stoppages)
        self.stoppages = stoppages

    def _stop_runs(self, cancellations: dict[int, str]) -> None:
        for run_id, reason in cancellations.items():
            self._dispatcher.stop(run_id, Status.REVOKED, reason)

    def _dispatch(self, claim: Claim, time: TickTime) -> None:
        """Log and dispatch what a claim has decided, once no crash can make the store forget it."""
        for outcome in claim.ended:
            log_outcome(outcome)
        self._tell_observers(claim.ended)
        self._unsynced_runs += len(claim.started)
        if claim.started and not self._store.commits_claims and self.should_sync():
            try:
                self._sync()
            except self._store.errors:
                self._store.add_outcomes(run.handed_back() for run, _ in claim.started)
                raise
        if any(not_before > time.now for _, not_before in claim.started):
            self._lead.note((self.clock.now() - time.now).total_seconds())
        for run, not_before in sorted(claim.started, key=lambda started: started[1]):
            self._apply(run, not_before)
        # A subclass's `apply_entry` may outlast the lease each time, and its runs must still begin.
        self._dispatcher.submit(None if self._overrides("apply_entry") else claim.lease_end)

    def _apply(self, run: RunRecord, not_before: datetime) -> None:
        """Call `apply_entry`. A subclass may send the run elsewhere, or fail to."""
        status, error, exception = Status.SENT, "", None
        try:
            self.apply_entry(DueRun(run, not_before))
        except Exception as raised:
            status, error, exception = Status.FAILED, tail(traceback.format_exc()), raised
        if run.id not in self._dispatcher.active:
            log_outcome(outcome := run.ended(status, self.clock.now(), error=error), exception)
            self._add_outcomes([outcome])

    def _leaves_sync_to_next(self, claim: Claim) -> bool:
        """Whether another claim follows at once, and will store what this one has not."""
        return claim.made_progress and self._store.commits_claims and not self._overrides("sync")

    def _sync(self) -> None:
        self.sync()
        self._unsynced_runs, self._synced_at = 0, self.clock.monotonic()

    def _next_run_in(self, poll: Poll, claim: Claim) -> float:
        """Return the seconds until a run needs a tick, going by the min-heap of due times."""
        now = self.clock.now()
        if claim.made_progress:  # look again, but let a job that is about to begin go first
            ahead = (min((at for _, at in claim.started), default=now) - now).total_seconds()
            return ahead + tuning.QUIET_AFTER_START if ahead > 0 else 0
        must_retry = self._dispatcher.has_line or self._is_saving
        wait, heap = tuning.START_WINDOW if must_retry else math.inf, list(poll.due_times)
        heapq.heapify(heap)
        while heap and heap[0] <= max(poll.time):
            if (due := heapq.heappop(heap)) > poll.time.now:  # it is to be judged at its instant
                wait = min(wait, (due - now).total_seconds())
            elif due <= poll.time.horizon:  # somebody else holds it
                wait = min(wait, tuning.START_WINDOW)
        return min(wait, (heap[0] - self._lead_time() - now).total_seconds()) if heap else wait

    def _drain_for(self, patience: timedelta) -> None:
        # Real threads are being waited for, so this is real time whatever the clock.
        real = clocks.Clock()
        deadline = real.monotonic() + patience.total_seconds()
        while True:
            self._collect_outcomes()
            self.sync_if_due()
            if self.load and not self.outage.pause_left:
                self._attempt(lambda: self._stop_runs(self._store.poll_while_draining()))
            if not (self.load or self._is_saving) or (left := deadline - real.monotonic()) <= 0:
                return
            self.wakeup.wait(min(left, tuning.START_WINDOW))

    def _attempt(self, action: Callable[[], None]) -> bool:
        """Use the store outside a tick, and return whether that worked."""
        try:
            action()
        except self._store.errors as error:
            self._note_outage(error)
            return False
        return True

    def _note_outage(self, error: Exception) -> None:
        self.outage.note_failure(error)
        self._store.note_outage()
