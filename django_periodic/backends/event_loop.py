"""Runs async jobs as tasks of the node's one event loop."""

import asyncio
import contextvars
import logging
import sys
import threading
import traceback
import weakref
from collections import deque
from contextlib import suppress
from functools import partial
from typing import Any

from django_periodic.backends import connections
from django_periodic.backends.base import ActiveRun, Backend, BackendContext
from django_periodic.backends.execution import Execution
from django_periodic.core import tuning
from django_periodic.core.context import active_run
from django_periodic.core.logs import Throttle, log_outcome
from django_periodic.core.registry import JobDefinition
from django_periodic.engine.admission import Capacity
from django_periodic.engine.runs import Outcome

logger = logging.getLogger("django_periodic")


class AsyncioBackend(Backend):
    name = "asyncio"

    def __init__(self, context: BackendContext, variant: str = "") -> None:
        super().__init__(context)
        self._clock, self._lock = context.clock, threading.Lock()
        #: The runs that have not begun, and the task of each one that has.
        self._line: deque[ActiveRun] = deque()
        self._tasks: dict[ActiveRun, tuple[asyncio.Task[Outcome], Execution]] = {}
        self._cancelled: set[ActiveRun] = set()
        #: How many runs the loop has lately managed to begin within one start window.
        self._longest_line = tuning.FIRST_ASYNC_LINE
        #: The job that each task works for, the tasks that jobs create included.
        self._jobs: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._warnings, self._closing = Throttle(), threading.Event()
        self._loop = asyncio.new_event_loop()
        self._loop.set_task_factory(self._make_task)
        self._thread = threading.Thread(target=self._serve, name="periodic-asyncio", daemon=True)
        self._thread.start()
        threading.Thread(target=self._watch, name="periodic-asyncio-watch", daemon=True).start()

    def capacity(self, job: JobDefinition) -> Capacity:
        with self._lock:
            unused = self.context.settings.async_concurrency - len(self._tasks) - len(self._line)
            free = 0 if self.problem else max(min(unused, self._longest_line - len(self._line)), 0)
        coming = 0 if self.problem else max(min(unused, self._longest_line) - free, 0)
        return Capacity(self, free, coming=coming, problem=self.problem)

    def submit(self, runs: list[ActiveRun]) -> None:
        with self._lock:
            self._line = deque(sorted((*self._line, *runs), key=lambda run: run.expected))
        self._loop.call_soon_threadsafe(self._begin_next, len(self._line))

    def hand_back_late_runs(self) -> bool:
        too_late = self._clock.monotonic() - tuning.START_WINDOW
        with self._lock:
            # An idle loop is about to begin its runs, however slow the machine is.
            is_idle = not (self._tasks or self.problem)
            late = [] if is_idle else [run for run in self._line if run.expected < too_late]
            self._hand_back(late)
            if late:
                self._longest_line = max(self._longest_line // 2, 1)
            return bool(self._line)

    def interrupt(self, run: ActiveRun) -> None:
        self._loop.call_soon_threadsafe(self._cancel, run)

    def close(self) -> None:
        with self._lock:
            self._hand_back(list(self._line))
        self._closing.set()
        with suppress(RuntimeError):  # it has seen that and closed
            self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(1)

    def _hand_back(self, runs: list[ActiveRun]) -> None:
        for run in runs:
            self._line.remove(run)
            self.context.report(run.record.handed_back(self.problem))

    # The methods from here to `_watch` run on the event loop's thread.

    def _serve(self) -> None:
        connections.note_new_thread()
        asyncio.set_event_loop(self._loop)
        while not self._closing.is_set():
            # A job can stop the loop, and so does a SystemExit in any task that it has created.
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
        with suppress(BaseException):
            self._loop.run_until_complete(self._cancel_remaining_tasks())
        self._loop.close()

    async def _cancel_remaining_tasks(self) -> None:
        """Cancel what jobs have left running, such as the tasks of a shared client."""
        for task in (tasks := asyncio.all_tasks() - {asyncio.current_task()}):
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=0.25)
        await self._loop.shutdown_asyncgens()

    def _make_task(self, loop: Any, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        task: asyncio.Task[Any] = asyncio.Task(coroutine, loop=loop, **options)
        if run := active_run.get():
            self._jobs[task] = run.job
        return task

    def _begin_next(self, line_length: int) -> None:
        """Begin one run in each round of the loop, so that the rest can still be handed back."""
        with self._lock:
            if not self._line:
                return
            run = self._line[0]
            early_by = (run.not_before - self._clock.now()).total_seconds()
            if early_by > 0 and self._clock.monotonic() < run.expected + 1:
                self._loop.call_later(min(early_by, 0.1), self._begin_next, line_length)
                return
            execution = Execution(run.record, self._clock, lambda: run.stop_request is not None)
            task = self._loop.create_task(execution.run_async(), context=contextvars.Context())
            self._tasks[self._line.popleft()], self._jobs[task] = (task, execution), run.record.job
            if not self._line and line_length >= self._longest_line:
                self._longest_line = min(2 * self._longest_line, tuning.BATCH_ROWS)
                self.context.wake()
        task.add_done_callback(partial(self._report, run))
        if timeout := run.record.policy.timeout:
            timer = self._loop.call_later(timeout.total_seconds(), self._time_out, run)
            task.add_done_callback(lambda _: timer.cancel())
        if run.stop_request:
            self._loop.call_soon(self._cancel, run)
        self._loop.call_soon(self._begin_next, line_length)

    def _time_out(self, run: ActiveRun) -> None:
        run.time_out()
        self._cancel(run)

    def _cancel(self, run: ActiveRun, is_repeat: bool = False) -> None:
        """Cancel a run's task, and again after each KILL_GRACE until it has ended."""
        if run not in self._tasks or (run in self._cancelled and not is_repeat):
            return
        task, execution = self._tasks[run]
        if execution.is_in_job:
            self._cancelled.add(run)
            task.cancel()
        if is_repeat and self._warnings.allows(("deaf", run.record.job)):
            logger.warning(
                "Job %s has been cancelled, but goes on. Its run ends when it does. A job that "
                'must be stopped whatever it is doing needs backend="isolated" or "process".',
                run.record.job,
            )
        grace = max(self.context.settings.kill_grace.total_seconds(), 0.1)
        self._loop.call_later(grace, self._cancel, run, True)

    def _report(self, run: ActiveRun, task: asyncio.Task[Outcome]) -> None:
        with self._lock:
            _, execution = self._tasks.pop(run)
        try:
            outcome = task.result()
        except BaseException as error:
            outcome = self.broke_on(run, error)
        else:
            if run in self._cancelled or execution.saw_cancellation:
                outcome = run.as_stopped(outcome)
            log_outcome(outcome, execution.exception)
        self._cancelled.discard(run)
        self.context.report(outcome)

    def _answer(self, answered: threading.Event) -> None:
        with self._lock:
            answered.set()
            was_blocked, self.problem = bool(self.problem), ""
        if was_blocked:
            self.context.wake()

    def _watch(self) -> None:
        """Ask the loop for an answer again and again, and name the job that keeps it from that."""
        while not self._closing.wait(tuning.BLOCKED_LOOP):
            with suppress(RuntimeError):  # the loop has just been closed
                self._loop.call_soon_threadsafe(self._answer, answered := threading.Event())
            while not (answered.wait(tuning.START_WINDOW) or self._closing.is_set()):
                task = asyncio.current_task(self._loop)
                answered.wait(tuning.BLOCKED_LOOP)
                if task is asyncio.current_task(self._loop) and not self.problem:
                    self._note_blocked(self._jobs.get(task) if task else None, answered)

    def _note_blocked(self, job: str | None, answered: threading.Event) -> None:
        frame = sys._current_frames().get(self._thread.ident or 0)
        with self._lock:
            if answered.is_set():
                return
            self.problem = problem = (
                f"{f'Job {job}' if job else 'A job'} is blocking the event loop."
            )
        if self._warnings.allows(job):
            logger.warning(
                "%s That holds up the other asyncio runs. Await the slow call, pass it to "
                'sync_to_async, or use backend="thread". It is here:\n%s',
                problem,
                "".join(traceback.format_stack(frame, limit=4)).rstrip(),
            )
