"""Carries out one run, wherever that is, and gives its outcome."""

import asyncio
import contextvars
import inspect
import os
import threading
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from asgiref.sync import SyncToAsync, ThreadSensitiveContext, async_to_sync, sync_to_async
from django.db.transaction import TransactionManagementError

from django_periodic import telemetry
from django_periodic.backends import capture, connections, log_setup, shared_state
from django_periodic.backends.hints import hint_for
from django_periodic.backends.stacks import format_stack
from django_periodic.clock import Clock
from django_periodic.core.activity import Activity
from django_periodic.core.context import CurrentRun, active_run
from django_periodic.core.discovery import get_job
from django_periodic.core.forks import exit_fork
from django_periodic.core.logs import log_outcome
from django_periodic.core.payloads import copy_json, is_cut, storable_result, tail
from django_periodic.core.registry import JobDefinition
from django_periodic.core.statuses import Status
from django_periodic.core.tracebacks import exception_in
from django_periodic.core.tracking import Tracker
from django_periodic.engine.runs import REVOKED_WHILE_RUNNING, Outcome, RunRecord
from django_periodic.errors import RunStopped, Skip
from django_periodic.signals import run_finished, run_started


class _Cancellation:
    """Answers a job that asks whether to stop, and remembers if it was told to."""

    __slots__ = ("_is_requested", "was_seen")

    def __init__(self, is_requested: Callable[[], bool]) -> None:
        self._is_requested, self.was_seen = is_requested, False

    def __call__(self) -> bool:
        self.was_seen = self.was_seen or self._is_requested()
        return self.was_seen


class Execution:
    """One run in the current context. A worker that calls the job itself uses `begin` and `end`."""

    def __init__(
        self,
        record: RunRecord,
        clock: Clock,
        is_cancelled: Callable[[], bool],
        must_suspend: Callable[[], bool] | None = None,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        """Without `must_suspend` no checkpoint raises, since another system calls the job."""
        self._record, self._clock, self._output = record, clock, capture.Tail()
        self._cancellation = is_cancelled = _Cancellation(is_cancelled)

        def stop_if_asked() -> None:
            if must_suspend and (must_suspend() or is_cancelled()):
                raise RunStopped("The run ends at this checkpoint; do not catch this exception.")

        self._tracker = Tracker(record.cursor, on_progress, stop_if_asked)
        self._guard: shared_state.Guard | None = None
        #: What the job raised, and what the run failed with. They differ for `sys.exit(0)`.
        self.raised: BaseException | None = None
        self.exception: BaseException | None = None
        #: Whether the job has yet to return or raise.
        self.is_in_job = True
        #: Where the job runs: the id of a thread, and the task if it is async.
        self._thread = 0
        self._task: asyncio.Task[Any] | None = None
        # Made here, since the job's own context is empty and lacks the tags that it inherits.
        self._attempt = telemetry.prepare(record)
        self._run = CurrentRun(
            id=record.id,
            entry_name=record.entry_name,
            job=record.job,
            # Copies, so that a change of the arguments reaches no other run and no retry.
            args=copy_json(record.args),
            kwargs=copy_json(record.kwargs),
            trigger=str(record.trigger),
            scheduled_for=record.scheduled_for,
            attempt=record.attempt,
            last_success=record.entry_facts.last_success_for if record.entry_facts else None,
            _is_cancelled=self._cancellation,
            _find_previous=record.previous_occurrence,
            _tracker=self._tracker,
            _record=record,
        )

    @property
    def saw_cancellation(self) -> bool:
        """Whether the job asked, and was told to stop. One that never asks does all its work."""
        return self._cancellation.was_seen

    def activity(self) -> Activity:
        """Return what the run has done so far. Any thread may call this."""
        return self._tracker.activity(self._output.text())

    def stack(self) -> str:
        """Return where the job is just now. Any thread may call this."""
        return format_stack(self._thread, self._task) if self.is_in_job else ""

    def log(self, outcome: Outcome) -> None:
        """Log and report the run's outcome, once its status is final."""
        log_outcome(outcome, self.exception, self._attempt)

    def run(
        self,
        find_job: Callable[[str], JobDefinition] = get_job,
        wait_to_begin: Callable[[], bool] = lambda: True,
    ) -> Outcome:
        """Call the job in a new context, so that nothing it sets reaches the next one.

        The run is handed back if `wait_to_begin` returns False.
        """
        return contextvars.Context().run(self._run_here, find_job, wait_to_begin)

    async def run_async(self) -> Outcome:
        """Await the job in the current task, which must have a context of its own.

        As in a request under ASGI, the run gets a thread when it first calls synchronous code, and
        with that thread its own database connections.
        """
        async with ThreadSensitiveContext() as thread:
            result, exception = None, None
            self._enter()
            self._task = asyncio.current_task()
            try:
                job = self._guarded(get_job(self._record.job))
                self._note_start()
                if run_started.has_listeners(CurrentRun):
                    await sync_to_async(self._send_started)()
                result = _call(job, self._run)
                result = await result if inspect.isawaitable(result) else result
            except GeneratorExit:  # the loop has been closed, so nothing more can be awaited
                raise
            except BaseException as raised:
                exception = raised
            self._leave_job(exception)
            has_thread = thread in SyncToAsync.context_to_thread_executor
            try:
                if has_thread or run_finished.has_listeners(CurrentRun):
                    return await sync_to_async(self._end_and_disconnect)(result, exception)
                return self.end(result, exception)
            finally:
                self._leave_attempt()

    def begin(self) -> None:
        """Make this the current run, and send `run_started`."""
        self._enter()
        capture.install()
        self._note_start()
        self._send_started()

    def end(self, result: Any, exception: BaseException | None) -> Outcome:
        """Send `run_finished`, and return the outcome."""
        self.raised = exception
        if isinstance(exception, SystemExit) and not exception.code:
            exception = None
        error, error_class, reason = "", None, ""
        if (left_open := connections.roll_back_to(self._depths)) and exception is None:
            reason = f'It left atomic() open on "{left_open[0]}", so its writes were rolled back.'
            exception = TransactionManagementError(reason)
        elif connections.is_autocommit_left_off():
            reason = "It left autocommit off, so whatever it had not committed is rolled back."
        if exception is None:
            status, result = Status.SUCCEEDED, storable_result(result)
        elif ending := self._ending_on_purpose(exception):
            (status, reason), result, exception = ending, None, None
        else:
            status, result, kind = Status.FAILED, None, type(exception)
            error_class = tail(f"{kind.__module__}.{kind.__qualname__}")
            error = "".join(traceback.format_exception(exception))
            if is_cut(tail(error)):  # a long message would push out the line that names it
                error += f"{exception_in(error)}\n"
            hint = hint_for(tail(error), self._record.policy.backend)
            error, reason = tail(f"{error}{hint}\n" if hint else error), hint or reason
        self.exception, now = exception, self._clock.now()
        if run_finished.receivers:
            with suppress(BaseException):  # it is robust only against an Exception
                run_finished.send_robust(
                    CurrentRun, run=self._run, status=status.value, exception=exception
                )
        self.leave()
        record, began, done = self._record, self._started_at, self.activity()
        return Outcome(
            record,
            status,
            now,
            reason,
            began,
            error,
            result,
            record.remote_id,
            None,
            error_class,
            done,
        )

    def leave(self) -> None:
        """Stop being the current run."""
        self._tracker.checkpoints.close()
        active_run.set(self._outer[0])
        capture.active_sink.set(self._outer[1])
        if self._guard:
            self._guard.leave(self._output.write)
        if not self._task:  # a task's run may end on another thread, and so in another context
            self._leave_attempt()

    def _ending_on_purpose(self, exception: BaseException) -> tuple[Status, str] | None:
        """Return the status and the reason, if the job has skipped its run or met a checkpoint."""
        while isinstance(exception, BaseExceptionGroup):  # as from a TaskGroup
            if exception.split((Skip, RunStopped))[1]:
                return None
            exception = (exception.subgroup(RunStopped) or exception).exceptions[0]
        if isinstance(exception, Skip):
            return Status.SKIPPED, tail(str(exception)[:1000]) or "The job had nothing to do."
        if not isinstance(exception, RunStopped):
            return None
        if self.saw_cancellation:
            return Status.REVOKED, REVOKED_WHILE_RUNNING
        return Status.SUSPENDED, "Its node shut down. Another run goes on from its last checkpoint."

    def _leave_attempt(self) -> None:
        self._task = None
        if self._attempt:
            self._attempt.leave()

    def _note_start(self) -> None:
        self._started_at = self._clock.now()
        if self._attempt:
            self._attempt.begin()
            self._attempt.enter()

    def _enter(self) -> None:
        log_setup.hook_loggers()
        self._outer = active_run.get(), capture.active_sink.get()
        active_run.set(self._run)
        capture.active_sink.set(self._output.write)
        self._depths, self._pid = connections.transaction_depths(), os.getpid()
        self._tracker.checkpoints.outer_depths = self._depths
        self._started_at, self._thread = self._clock.now(), threading.get_ident()

    def _guarded(self, job: JobDefinition) -> JobDefinition:
        if guard := shared_state.guard:
            self._guard = guard
            guard.enter(self._output.write, job)
        capture.install()
        return job

    def _send_started(self) -> None:
        # Not robust: a job must not run without the tenant that a receiver failed to set.
        run_started.send(CurrentRun, run=self._run)

    def _run_here(
        self, find_job: Callable[[str], JobDefinition], wait_to_begin: Callable[[], bool]
    ) -> Outcome:
        self._enter()
        try:
            job = self._guarded(find_job(self._record.job))
            if not wait_to_begin():  # as late as possible, so that getting ready makes no run late
                self.leave()
                return self._record.handed_back()
            self._note_start()
            self._send_started()
            result = _call(job, self._run)
            if result is not None and inspect.isawaitable(result):
                result = async_to_sync(self._await)(result)
        except BaseException as exception:  # a job's sys.exit() is no reason to stop the node
            self._leave_job(exception)
            return self.end(None, exception)
        self._leave_job(None)
        return self.end(result, None)

    async def _await(self, awaitable: Awaitable[Any]) -> Any:
        """Await an async job. A fork of it ends here, since it has no other thread to return to."""
        self._thread, self._task = threading.get_ident(), asyncio.current_task()
        try:
            result = await awaitable
        except BaseException as exception:
            self._leave_job(exception)
            raise
        finally:
            self._task = None
        self._leave_job(None)
        return result

    def _leave_job(self, exception: BaseException | None) -> None:
        """End the process if it is a fork of the job, or it would go on to run other jobs."""
        self.is_in_job = False
        if os.getpid() != self._pid:
            exit_fork(exception)

    def _end_and_disconnect(self, result: Any, exception: BaseException | None) -> Outcome:
        try:
            return self.end(result, exception)
        finally:
            connections.close_all()


def _call(job: JobDefinition, run: CurrentRun) -> Any:
    assert job.call is not None, "the validator keeps another codebase's tasks off local backends"
    if not (isinstance(run.args, list) and isinstance(run.kwargs, dict)):
        raise TypeError("The run's stored arguments are not a JSON list and a JSON object.")
    return job.call(*run.args, **run.kwargs)
