"""Runs async jobs as tasks of the node's one event loop."""

import asyncio
import logging
import os
import sys
import threading
import traceback
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, TypeVar

from django_periodic.backends import connections
from django_periodic.backends.base import ActiveRun, Backend, BackendContext
from django_periodic.backends.execution import Execution
from django_periodic.core import tuning
from django_periodic.core.context import active_run
from django_periodic.core.forks import closed_in_forks, exit_fork
from django_periodic.core.logs import Throttle
from django_periodic.core.registry import JobDefinition
from django_periodic.engine.admission import Capacity
from django_periodic.engine.runs import Outcome

logger = logging.getLogger("django_periodic")
T = TypeVar("T")


class _Executor(ThreadPoolExecutor):
    """The threads behind `asyncio.to_thread`. Runs share them, so no call leaves a connection."""

    def __init__(self) -> None:
        super().__init__(thread_name_prefix="periodic-asyncio-thread")
        #: The calls that have not ended, each with the id of its run.
        self._calls: dict[Future[Any], int] = {}

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        def call() -> T:
            try:
                return function(*args, **kwargs)
            finally:
                connections.close_all()

        future = super().submit(call)
        if run := active_run.get():
            self._calls[future] = run.id
            future.add_done_callback(self._calls.pop)
        return future

    def calls_of(self, run_id: int) -> list[Future[Any]]:
        return [future for future, owner in self._calls.copy().items() if owner == run_id]


class _ForkBarrier:
    """Keeps a fork from going on with the other tasks, once the task that made it has ended."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop

    def close(self) -> None:
        for handle in getattr(self._loop, "_ready", ()):
            handle.cancel()
        self._loop.stop()
        # In a fork, Python 3.14 ends that task with an error of its own, raised over the task's.
        self._loop.set_exception_handler(
            lambda _, details: exit_fork(getattr(details.get("exception"), "__context__", None))
        )


class AsyncioBackend(Backend):
    name, is_local = "asyncio", True

    def __init__(self, context: BackendContext, variant: str = "") -> None:
        super().__init__(context)
        self._clock, self._lock = context.clock, threading.Lock()
        #: The runs that have not begun, and the task of each one that has.
        self._line: deque[ActiveRun] = deque()
        self._tasks: dict[ActiveRun, tuple[asyncio.Task[Outcome], Execution]] = {}
        self._cancelled: set[ActiveRun] = set()
        #: How many runs the loop has lately managed to begin within one start window.
        self._batch_size = tuning.FIRST_ASYNC_BATCH
        #: The job that each task works for, the tasks that jobs create included.
        self._jobs: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._warnings, self._closing = Throttle(), threading.Event()
        self._loop = asyncio.new_event_loop()
        self._loop.set_task_factory(self._make_task)
        self._executor, self._fork_barrier = _Executor(), closed_in_forks(_ForkBarrier(self._loop))
        self._loop.set_default_executor(self._executor)
        self._thread = threading.Thread(target=self._serve, name="periodic-asyncio", daemon=True)
        self._thread.start()
        threading.Thread(target=self._watch, name="periodic-asyncio-watch", daemon=True).start()

    def capacity(self, job: JobDefinition) -> Capacity:
        with self._lock:
            unused = self.context.settings.async_concurrency - len(self._tasks) - len(self._line)
            free = 0 if self.problem else max(min(unused, self._batch_size - len(self._line)), 0)
        coming = 0 if self.problem else max(min(unused - free, max(len(self._line), 1)), 0)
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
                self._batch_size = max(self._batch_size // 2, 1)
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
        pid = os.getpid()
        while not self._closing.is_set():
            # A job can stop the loop, and so does a SystemExit in any task that it has created.
            exception = None
            try:
                self._loop.run_forever()
            except (SystemExit, KeyboardInterrupt) as raised:
                exception = raised
            if os.getpid() != pid:
                exit_fork(exception)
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
            while self._line and not self._line[0].may_begin(self._clock):
                self._hand_back([self._line[0]])
            if not self._line:
                return
            run = self._line[0]
            early_by = (run.not_before - self._clock.now()).total_seconds()
            if early_by > 0 and self._clock.monotonic() < run.expected + 1:
                self._loop.call_later(min(early_by, 0.1), self._begin_next, line_length)
                return
            execution = run.execute_here(self._clock)
            task = self._loop.create_task(self._perform(run, execution), context=Context())
            self._tasks[self._line.popleft()], self._jobs[task] = (task, execution), run.record.job
            if not self._line and line_length >= self._batch_size:
                self._batch_size = min(2 * self._batch_size, tuning.BATCH_ROWS)
                self.context.wake()
        task.add_done_callback(partial(self._report, run))
        if timeout := run.record.policy.timeout:
            timer = self._loop.call_later(timeout.total_seconds(), self._time_out, run)
            task.add_done_callback(lambda _: timer.cancel())
        if run.stop_request:
            self._loop.call_soon(self._cancel, run)
        self._loop.call_soon(self._begin_next, line_length)

    async def _perform(self, run: ActiveRun, execution: Execution) -> Outcome:
        outcome = await execution.run_async()
        # Cancelling a task does not stop the thread that it was waiting for.
        if run in self._cancelled and (calls := self._executor.calls_of(run.record.id)):
            await asyncio.gather(*map(asyncio.wrap_future, calls), return_exceptions=True)
            return outcome._replace(finished_at=self._clock.now())
        return outcome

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
        run.end_execution()
        is_stopped = run in self._cancelled or execution.saw_cancellation
        self._cancelled.discard(run)
        if task.cancelled() and self._closing.is_set():
            return  # it has not really ended, so the scheduler records it as lost
        try:
            outcome = run.as_stopped(task.result()) if is_stopped else task.result()
        except BaseException as error:
            outcome = self.broke_on(run, error)
        else:
            execution.log(outcome)
        self.context.report(outcome)

    def _on_ping(self, answered: threading.Event) -> None:
        with self._lock:
            answered.set()
            was_blocked, self.problem = bool(self.problem), ""
        if was_blocked:
            self.context.wake()

    def _watch(self) -> None:
        """Ping the loop at intervals. If one task keeps it from answering, name that task's job."""
        while not self._closing.wait(tuning.BLOCKED_LOOP):
            with suppress(RuntimeError):  # the loop has just been closed
                self._loop.call_soon_threadsafe(self._on_ping, answered := threading.Event())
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
