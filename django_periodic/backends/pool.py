"""Threads that start on demand and take runs from a short line."""

import threading
from abc import abstractmethod
from collections import deque

from django_periodic.backends import connections
from django_periodic.backends.base import ActiveRun, Backend, BackendContext
from django_periodic.core import tuning
from django_periodic.core.registry import JobDefinition
from django_periodic.engine.admission import Capacity
from django_periodic.engine.runs import Outcome


class Pool(Backend):
    """Counts a job that has proved brief as a fraction of a slot.

    One commit then serves as many runs as the threads will begin within the start window.
    """

    def __init__(self, context: BackendContext, size: int) -> None:
        super().__init__(context)
        self._size, self._clock = size, context.clock
        self._line: deque[ActiveRun] = deque()
        self._under_way: set[ActiveRun] = set()
        self._threads: list[threading.Thread] = []
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._line_emptied = threading.Event()
        self._durations: dict[str, float] = {}
        self._fastest: dict[str, float] = {}
        self._is_closed = self._has_watcher = False

    @abstractmethod
    def perform(self, run: ActiveRun) -> Outcome:
        """Carry out the run at its `not_before`, on one of the pool's threads."""

    def capacity(self, job: JobDefinition) -> Capacity:
        overstayed = self._clock.monotonic() - tuning.START_WINDOW
        with self._lock:
            costs = [run.slot_cost for run in self._line]
            costs += [1 if run.began < overstayed else run.slot_cost for run in self._under_way]
        brief = sum(cost for cost in costs if cost < 1)
        return Capacity(self, self._size - sum(costs), self._slot_cost(job.name), coming=brief)

    def submit(self, runs: list[ActiveRun]) -> None:
        for run in runs:
            run.slot_cost = self._slot_cost(run.record.job)
        with self._lock:
            self._line.extend(runs)
            while len(self._threads) < min(len(self._line) + len(self._under_way), self._size):
                name = f"periodic-{self.name}-{len(self._threads) + 1}"
                self._threads.append(threading.Thread(target=self._work, name=name, daemon=True))
                self._threads[-1].start()
            self._changed.notify(1 if self._is_single_file() else len(self._line))

    def await_line(self, deadline: float) -> None:
        with self._lock:
            self._line_emptied.clear()
            must_wait = self.is_line_worth_waiting_for()
        if must_wait:
            self._line_emptied.wait(max(deadline - self._clock.monotonic(), 0))

    def is_line_worth_waiting_for(self) -> bool:
        """Whether the loop should let the line empty before it goes on.

        Beside instant jobs, each of its queries would have to win the GIL back from their thread.
        """
        return self._is_single_file()

    def hand_back_late_runs(self) -> bool:
        too_late = self._clock.monotonic() - tuning.START_WINDOW
        with self._lock:
            # An idle thread is about to take its run, however slow the machine is.
            idle = len(self._threads) - len(self._under_way)
            late = [run for run in list(self._line)[idle:] if run.expected < too_late]
            self._hand_back(late)
        for job in {run.record.job for run in late} & self._durations.keys():
            self._durations[job] = min(2 * self._durations[job], tuning.START_WINDOW)
        return bool(self._line)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._hand_back(list(self._line))
            self._changed.notify_all()
            is_idle = not self._under_way
        for thread in self._threads if is_idle else ():
            thread.join(1)

    def note_duration(self, job: str, began: float) -> None:
        """Update the job's average. One long wait for the interpreter counts for little in it."""
        took = min(self._clock.monotonic() - began, tuning.START_WINDOW)
        known = self._durations.get(job, took)
        change = min(took, 4 * known + tuning.INSTANT_JOB) - known
        self._durations[job] = known + change * tuning.DURATION_SMOOTHING
        self._fastest[job] = min(took, self._fastest.get(job, took) * 1.1)

    def _slot_cost(self, job: str) -> float:
        share = self._durations.get(job, tuning.START_WINDOW) / tuning.LINED_UP_WORK
        return min(max(share, self._size / tuning.BATCH_ROWS), 1.0)

    def _hand_back(self, runs: list[ActiveRun]) -> None:
        for run in runs:
            self._line.remove(run)
            self.context.report(run.record.handed_back())

    def _work(self) -> None:
        connections.note_new_thread()
        while run := self._next():
            try:
                outcome = self.perform(run)
            except BaseException as error:
                outcome = self.broke_on(run, error)
            with self._lock:
                self._under_way.remove(run)
            self.context.report(outcome)
            if not self._line:
                self._line_emptied.set()
        connections.close_all()

    def _next(self) -> ActiveRun | None:
        with self._lock:
            while not self._line or self._is_not_needed():
                if self._is_closed:
                    return None
                self._stand_by()
            self._under_way.add(run := self._line.popleft())
            run.began = max(self._clock.monotonic(), run.expected)
            if self._line and not self._has_watcher:
                self._changed.notify()
            return run

    def _is_single_file(self) -> bool:
        """Whether the line is for one thread. Sharing instant jobs, threads fight over the GIL."""
        is_long = len(self._line) > self._size
        return is_long and self._fastest.get(self._line[0].record.job, 1) < tuning.INSTANT_JOB

    def _is_not_needed(self) -> bool:
        """Whether another thread has just taken a run, and will be back for the rest."""
        lately = self._clock.monotonic() - tuning.STALLED_LINE
        return any(run.began > lately for run in self._under_way) and self._is_single_file()

    def _stand_by(self) -> None:
        """Wait for work. While there is a line, one idle thread watches for it to stall."""
        if not self._line or self._has_watcher:
            self._changed.wait()
            return
        self._has_watcher = True
        self._changed.wait(tuning.STALLED_LINE)
        self._has_watcher = False
