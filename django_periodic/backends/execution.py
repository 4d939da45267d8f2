"""Carries out one run, wherever that is, and gives its outcome."""

import contextvars
import inspect
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

from asgiref.sync import async_to_sync

from django_periodic.backends import capture
from django_periodic.clock import Clock
from django_periodic.core.context import CurrentRun, active_run
from django_periodic.core.discovery import get_job
from django_periodic.core.payloads import copy_json, storable_result, tail
from django_periodic.core.statuses import Status
from django_periodic.engine.runs import Outcome, RunRecord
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
        sink: capture.Sink | None = None,
    ) -> None:
        self._record, self._clock, self._output = record, clock, capture.Tail()
        self._sink = sink or self._output.write
        self._cancellation = _Cancellation(is_cancelled)
        self.exception: BaseException | None = None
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
            _is_cancelled=self._cancellation,
        )

    @property
    def saw_cancellation(self) -> bool:
        """Whether the job asked, and was told to stop. One that never asks does all its work."""
        return self._cancellation.was_seen

    def begin(self) -> None:
        """Make this the current run, and send `run_started`."""
        capture.install()
        self._outer = active_run.get(), capture.active_sink.get()
        active_run.set(self._run)
        capture.active_sink.set(self._sink)
        self._started_at = self._clock.now()
        # Not robust: a job must not run without the tenant that a receiver failed to set.
        run_started.send(CurrentRun, run=self._run)

    def end(self, result: Any, exception: BaseException | None) -> Outcome:
        """Send `run_finished`, and return the outcome."""
        is_clean_exit = isinstance(exception, SystemExit) and not exception.code
        self.exception = exception = None if is_clean_exit else exception
        result = None if exception is not None else storable_result(result)
        error = "" if exception is None else tail("".join(traceback.format_exception(exception)))
        status, now = Status.SUCCEEDED if exception is None else Status.FAILED, self._clock.now()
        run_finished.send_robust(
            CurrentRun, run=self._run, status=status.value, exception=exception
        )
        self.leave()
        record, output = self._record, self._output.text()
        return Outcome(
            record, status, now, "", self._started_at, output, error, result, record.remote_id
        )

    def leave(self) -> None:
        active_run.set(self._outer[0])
        capture.active_sink.set(self._outer[1])

    def run(self) -> Outcome:
        """Call the job in a new context, so that nothing it sets reaches the next one."""
        return contextvars.Context().run(self._run_here)

    def _run_here(self) -> Outcome:
        try:
            self.begin()
            result = _call(self._run)
        except BaseException as exception:  # a job's sys.exit() is no reason to stop the node
            return self.end(None, exception)
        return self.end(result, None)


def _call(run: CurrentRun) -> Any:
    call = get_job(run.job).call
    assert call is not None, "the validator keeps another codebase's tasks off local backends"
    if not (isinstance(run.args, list) and isinstance(run.kwargs, dict)):
        raise TypeError("The run's stored arguments are not a JSON list and a JSON object.")
    result = call(*run.args, **run.kwargs)
    is_awaitable = result is not None and inspect.isawaitable(result)
    return async_to_sync(_await)(result) if is_awaitable else result


async def _await(awaitable: Awaitable[Any]) -> Any:
    return await awaitable
