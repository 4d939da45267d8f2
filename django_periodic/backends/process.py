"""Runs jobs in warm child processes, each watched over by a thread of its own."""

import logging
import math
import signal
import threading
import time
from contextlib import suppress

from django_periodic import telemetry
from django_periodic.backends import worker
from django_periodic.backends.base import ActiveRun, Backend, BackendContext
from django_periodic.backends.child import UNKNOWN_EXIT, Child, WakeupSocket
from django_periodic.backends.output import console
from django_periodic.core import tuning
from django_periodic.core.discovery import all_jobs
from django_periodic.core.logs import log_outcome
from django_periodic.core.registry import JobDefinition
from django_periodic.core.statuses import Status
from django_periodic.engine.admission import Capacity
from django_periodic.engine.runs import Outcome

logger = logging.getLogger("django_periodic")


def _describe_exit(code: int) -> str:
    if code == UNKNOWN_EXIT:
        return "ended, and other code took its exit status"
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-code).name}"
    return f"exited with status {code}"


class ProcessBackend(Backend):
    name, is_local = "process", True
    #: Whether a run lasts until its process has exited, and not only until its job has returned.
    awaits_exit = False

    def __init__(self, context: BackendContext, variant: str = "") -> None:
        super().__init__(context)
        concurrency = context.settings.concurrency
        # Without autoscaling, children start as they are needed and then stay.
        self.size, self._min_size = context.settings.autoscale or (concurrency, concurrency)
        self._idle_timeout = context.settings.autoscale_idle.total_seconds()
        self.lock = threading.Lock()
        self.slots: list[Slot] = []
        self.is_draining = self.is_closed = self._has_warmed_up = False

    def start_child(self, wakeup: WakeupSocket) -> Child:
        modules = {job.function.__module__ for job in all_jobs().values() if job.function}
        return Child(worker.serve_many, [sorted(modules - {"__main__"})], wakeup)

    def modules_for(self, job: str) -> list[str]:
        """Return the modules that a child has yet to import for a run of this job."""
        return []

    def warm_up(self, runs: int) -> None:
        if not self._has_warmed_up:
            self._has_warmed_up = True
            self.grow(max(runs, self._min_size if self.context.settings.autoscale else 0))

    def capacity(self, job: JobDefinition) -> Capacity:
        with self.lock:
            free = [slot for slot in self.slots if slot.is_free]
            for slot in free:
                slot.offered_at = time.monotonic()
            booting = sum(not slot.is_warm for slot in self.slots)
            growth = 0 if self.problem else self.size - len(self.slots) + booting
        return Capacity(self, len(free), coming=growth, problem=self.problem)

    def grow(self, waiting: int) -> None:
        with self.lock:
            waiting -= sum(slot.active is None for slot in self.slots)
            for _ in range(min(waiting, self.size - len(self.slots))):
                self.slots.append(slot := Slot(self))
                slot.thread.start()

    def submit(self, runs: list[ActiveRun]) -> None:
        with self.lock:
            for run in runs:
                if slot := next((slot for slot in self.slots if slot.is_free), None):
                    slot.active = run
                    slot.wakeup.set()
                else:  # the child that it was meant for has died since
                    self.context.report(run.record.handed_back())

    def interrupt(self, run: ActiveRun) -> None:
        for slot in list(self.slots):
            if slot.active is run:
                slot.wakeup.set()

    def suspend(self) -> None:
        self.is_draining = True
        for slot in list(self.slots):
            slot.wakeup.set()

    def close(self) -> None:
        self.is_closed = True
        slots = list(self.slots)
        for slot in slots:
            slot.wakeup.set()
        for slot in slots:
            slot.thread.join(5)
        console.flush()

    def dismiss_if_spare(self, slot: "Slot") -> bool:
        """Remove the slot if it has been idle for long, and the pool is above its minimum."""
        now = time.monotonic()
        with self.lock:
            is_quiet = now - slot.idle_since > self._idle_timeout and now - slot.offered_at > 0.2
            # A child that is busy with its only run is no help to the next one.
            usable = sum(not (self.awaits_exit and each.active) for each in self.slots)
            if is_spare := is_quiet and slot.is_free and usable > self._min_size:
                self.slots.remove(slot)
            return is_spare


class Slot:
    """Keeps one child alive, replacing it when it dies, is killed, or has served its runs."""

    def __init__(self, pool: ProcessBackend) -> None:
        self.thread = threading.Thread(target=self._run, name="periodic-process", daemon=True)
        self._pool, self._context = pool, pool.context
        self.wakeup = WakeupSocket()
        self.active: ActiveRun | None = None
        self.is_warm = False
        self.idle_since = self.offered_at = time.monotonic()

    @property
    def is_free(self) -> bool:
        return self.is_warm and self.active is None

    def _run(self) -> None:
        while not (self._pool.is_closed or self._pool.is_draining) and self in self._pool.slots:
            try:
                self._keep_one_child()
            except Exception as error:  # the slot must outlive it, and its run must be reported
                self.is_warm = False
                if run := self.active:
                    now = self._context.clock.now()
                    self._report(run.record.ended(Status.FAILED, now, repr(error)))
                self._note_failed_start(f"could not be run: {error!r}")
        self.wakeup.close()

    def _keep_one_child(self) -> None:
        child = self._pool.start_child(self.wakeup)
        try:
            if self._await_boot(child):
                self._serve(child)
            elif not self._pool.is_closed:
                fate = "hung" if child.exit_code is None else _describe_exit(child.exit_code)
                self._note_failed_start(f"{fate} while starting")
        finally:
            child.kill()

    def _note_failed_start(self, cause: str) -> None:
        if not self._pool.problem:
            logger.error("A worker process %s; its runs stay pending.", cause)
        self._pool.problem = f"A worker process {cause}."
        deadline = time.monotonic() + tuning.CHILD_RESTART_PAUSE
        while time.monotonic() < deadline and not self._pool.is_closed:
            time.sleep(0.1)

    def _await_boot(self, child: Child) -> bool:
        deadline = time.monotonic() + tuning.CHILD_START_TIMEOUT
        while not child.listen(tuning.CHILD_CHECK_EVERY):
            if not self._is_in_use(child) or time.monotonic() > deadline:
                return False
        self.is_warm, self.idle_since, self._pool.problem = True, time.monotonic(), ""
        self._context.wake()
        return True

    def _serve(self, child: Child) -> None:
        runs_left = self._context.settings.max_runs_per_child
        while self.is_warm and self._is_in_use(child):
            if run := self.active:
                runs_left -= 1
                outcome, is_reusable = self._supervise(child, run)
                self.is_warm, self.idle_since = is_reusable and runs_left > 0, time.monotonic()
                self._report(outcome)
            elif self._pool.dismiss_if_spare(self):
                break
            else:
                child.listen(tuning.CHILD_CHECK_EVERY)
        with self._pool.lock:
            self.is_warm = False
        if self.active:
            self._report(self.active.record.handed_back())
        child.shut_down(1)

    def _is_in_use(self, child: Child) -> bool:
        return child.exit_code is None and not self._pool.is_closed

    def _report(self, outcome: Outcome) -> None:
        self.active = None
        self._context.report(outcome)

    def _supervise(self, child: Child, run: ActiveRun) -> tuple[Outcome, bool]:
        """See one run through. Return its outcome, and whether the child can take another."""
        clock, modules = self._context.clock, self._pool.modules_for(run.record.job)
        if not run.wait_to_begin(clock):
            return run.record.handed_back(), True
        started_at = clock.now()
        # The span is this process's, so that it ends even if the child is killed.
        attempt = telemetry.begin(run.record)
        try:
            child.send(attempt.for_child() if attempt else run.record, modules)
        except OSError:
            return run.record.handed_back(), False
        run.activity = child.activity
        reply, was_stopped = self._await_end(child, run)
        if self._pool.awaits_exit and not was_stopped and child.exit_code is not None:
            child.close_pipes()
        elif was_stopped or not reply or self._pool.awaits_exit:
            child.kill()
        outcome = (reply.outcome if reply else Outcome(run.record, Status.SUCCEEDED))._replace(
            run=run.record,
            started_at=started_at,
            finished_at=clock.now(),
            activity=child.final_activity(reply),
        )
        if was_stopped:
            outcome = run.as_stopped(outcome)
        elif outcome.status == Status.FAILED:  # the child has logged it
            if attempt:
                attempt.end(outcome)
            return outcome, bool(reply and reply.is_reusable)
        elif self._has_crashed(child, reply):
            cause = f"The worker process {_describe_exit(child.exit_code or 0)}."
            outcome = outcome._replace(status=Status.FAILED, reason=cause, error=cause, result=None)
        log_outcome(outcome, attempt=attempt)
        return outcome, bool(reply and reply.is_reusable) and not was_stopped

    def _has_crashed(self, child: Child, reply: worker.Reply | None) -> bool:
        if not self._pool.awaits_exit:
            return not reply
        return not reply if child.exit_code == UNKNOWN_EXIT else child.exit_code != 0

    def _await_end(self, child: Child, run: ActiveRun) -> tuple[worker.Reply | None, bool]:
        """Return the child's reply if it gives one, and whether it was asked to stop."""
        timeout, reply = run.record.policy.timeout, None
        ask_at = time.monotonic() + timeout.total_seconds() if timeout else math.inf
        kill_at = math.inf
        while self._is_in_use(child) and (not reply or self._pool.awaits_exit):
            if (now := time.monotonic()) >= ask_at:
                run.time_out()
            if run.must_suspend:
                child.ask_to_suspend()
            if run.stop_request and kill_at == math.inf:
                child.ask_to_stop()
                ask_at, kill_at = math.inf, now + self._context.settings.kill_grace.total_seconds()
            if now >= kill_at:
                break
            reply = (
                child.listen(min(ask_at - now, kill_at - now, tuning.CHILD_CHECK_EVERY)) or reply
            )
        return reply or child.listen(0), kill_at < math.inf
