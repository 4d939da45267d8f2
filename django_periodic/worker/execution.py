"""Carries out one run, wherever that is, and leaves a true account on its ticket."""

import contextvars
import inspect
import logging
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

from asgiref.sync import async_to_sync

from django_periodic.clock import Clock
from django_periodic.core.context import CurrentRun, active_run
from django_periodic.core.discovery import get_job
from django_periodic.core.payloads import storable_result, tail
from django_periodic.core.statuses import Status
from django_periodic.core.tickets import Ticket
from django_periodic.signals import run_finished, run_started
from django_periodic.worker import capture

logger = logging.getLogger("django_periodic")


class Execution:
    """The span of one run in the current context, for a caller that calls the job itself."""

    def __init__(
        self,
        ticket: Ticket,
        clock: Clock,
        is_cancelled: Callable[[], bool],
        sink: capture.Sink | None = None,
    ) -> None:
        self.ticket, self._clock, self._output = ticket, clock, capture.Tail()
        self._sink = sink or self._output.write
        self._is_cancelled = is_cancelled
        #: Whether the job asked, and was told to stop. One that never asks does all its work.
        self.saw_cancellation = False
        self.exception: BaseException | None = None
        self._run = CurrentRun(
            id=ticket.id,
            entry_name=ticket.entry_name,
            job=ticket.job,
            args=ticket.args,
            kwargs=ticket.kwargs,
            trigger=str(ticket.trigger),
            scheduled_for=ticket.scheduled_for,
            attempt=ticket.attempt,
            _is_cancelled=self._ask_whether_cancelled,
        )

    def _ask_whether_cancelled(self) -> bool:
        self.saw_cancellation = self.saw_cancellation or self._is_cancelled()
        return self.saw_cancellation

    def begin(self) -> None:
        capture.install()
        self._outer = active_run.get(), capture.active_sink.get()
        active_run.set(self._run)
        capture.active_sink.set(self._sink)
        self.ticket.started_at = self._clock.now()
        # Not robust: a job must not run without the tenant that a receiver failed to set.
        run_started.send(CurrentRun, run=self._run)

    def end(self, result: Any, exception: BaseException | None) -> None:
        ticket, self.exception = self.ticket, exception
        if isinstance(exception, SystemExit) and not exception.code:
            self.exception = None
        if self.exception is None:
            ticket.result = storable_result(result)
        else:
            ticket.error = tail("".join(traceback.format_exception(self.exception)))
        status = Status.SUCCEEDED if self.exception is None else Status.FAILED
        ticket.end(status, self._clock.now())
        run_finished.send_robust(
            CurrentRun, run=self._run, status=status.value, exception=self.exception
        )
        self.leave()
        ticket.output = self._output.text()

    def leave(self) -> None:
        active_run.set(self._outer[0])
        capture.active_sink.set(self._outer[1])

    def run(self) -> None:
        """Call the job in a new context, so that nothing it sets reaches the next one."""
        contextvars.Context().run(self.run_here)

    def run_here(self) -> None:
        try:
            self.begin()
            result = _call(self.ticket)
        except BaseException as exception:  # a job's sys.exit() is no reason to stop the node
            self.end(None, exception)
        else:
            self.end(result, None)


def _call(ticket: Ticket) -> Any:
    call = get_job(ticket.job).call
    assert call is not None, "the validator keeps another codebase's tasks off local backends"
    if not (isinstance(ticket.args, list) and isinstance(ticket.kwargs, dict)):
        raise TypeError("The run's stored arguments are not a JSON list and a JSON object.")
    # Copies, so that a job which changes its arguments does not change those of its retry.
    result = call(*map(_copy, ticket.args), **_copy(ticket.kwargs))
    return async_to_sync(_await)(result) if inspect.isawaitable(result) else result


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(member) for key, member in value.items()}
    return [_copy(member) for member in value] if isinstance(value, list) else value


async def _await(awaitable: Awaitable[Any]) -> Any:
    return await awaitable
