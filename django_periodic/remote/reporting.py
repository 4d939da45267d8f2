"""Reports a run's start and end from a worker that is not one of our nodes."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, TypeVar

from django.db import Error
from django.db.models import Q

from django_periodic import clock
from django_periodic.core.conf import get_settings
from django_periodic.core.statuses import Status
from django_periodic.core.tickets import Ticket
from django_periodic.models.routing import primary, wake_nodes
from django_periodic.store import outcomes, reports, sessions
from django_periodic.worker.execution import Execution
from django_periodic.worker.logs import log_run

logger = logging.getLogger("django_periodic")
T = TypeVar("T")

#: Seconds for which a worker waits out a database outage.
_PATIENCE = 60


def _persistently(attempt: Callable[[], T]) -> T:
    deadline, pause = time.monotonic() + _PATIENCE, 0.02
    while True:
        try:
            return attempt()
        except (Error, BlockingIOError):
            sessions.drop_connection()
            if time.monotonic() > deadline:
                raise
        time.sleep(pause)
        pause = min(pause * 2, 2)


def _start_details() -> tuple[str, datetime, timedelta]:
    return f"{socket.gethostname()}:{os.getpid()}", clock.now(), get_settings().report_timeout


class _Cancellation:
    """Asks the database at most once a second, and on a thread, since the job may be async."""

    def __init__(self, run_id: int) -> None:
        self._run_id, self._asked_at, self._is_cancelled = run_id, time.monotonic(), False

    def __call__(self) -> bool:
        if time.monotonic() - self._asked_at >= 1:
            self._asked_at = time.monotonic()
            (asking := threading.Thread(target=self._ask, daemon=True)).start()
            asking.join(0.5)
        return self._is_cancelled

    def _ask(self) -> None:
        with suppress(Error):
            self._is_cancelled = reports.is_cancelled(self._run_id)
        sessions.drop_connection()


def _execution(ticket: Ticket, remote_id: str) -> Execution:
    if ticket.remote_id != remote_id:  # this worker was quicker than the node's own record
        ticket.remote_id = remote_id
        _persistently(lambda: reports.set_remote_id(ticket.id, remote_id))
    return Execution(ticket, clock.current(), _Cancellation(ticket.id))


def run_carried(run_id: int, remote_id: str) -> Any:
    """Run one of our own jobs, unless this run has been started, revoked or has expired."""
    if (ticket := _persistently(lambda: reports.claim(run_id, *_start_details()))) is None:
        logger.info("Run %s is no longer waiting to start; dropping its message.", run_id)
        return None
    execution = _execution(ticket, remote_id)
    execution.run()
    _report(execution)
    if isinstance(execution.exception, Exception):
        raise execution.exception  # so that the worker's own records say that it failed
    return ticket.result


#: The worker's own tasks that are under way in this process, by their id there.
_watched: dict[str, Execution] = {}


def watch(run: Q, remote_id: str) -> bool:
    """The worker is starting a task of its own; false if it is not for a run that waits."""
    ticket = reports.note_start(run, *_start_details()) or reports.find_running(remote_id)
    if ticket is None:
        return False
    _watched[remote_id] = execution = _execution(ticket, remote_id)
    execution.begin()
    return True


def finish_watching(remote_id: str, result: Any, exception: BaseException | None) -> None:
    if execution := _watched.pop(remote_id, None):
        execution.end(result, exception)
        _report(execution)


def pause_watching(remote_id: str) -> None:
    """The worker will try the task again itself; the run goes on until that has ended."""
    if execution := _watched.pop(remote_id, None):
        execution.leave()


def report_killed(remote_id: str, status: Status, reason: str) -> None:
    """For a worker's supervisor, when the process that ran the task can say nothing."""
    if remote_id not in _watched and (ticket := reports.find_running(remote_id)):
        ticket.end(status, clock.now(), reason)
        _record(ticket, None)


def _report(execution: Execution) -> None:
    ticket = execution.ticket
    if type(execution.exception).__name__ == "SoftTimeLimitExceeded":
        ticket.status, ticket.reason = Status.TIMED_OUT, "It ran for longer than its time limit."
    elif execution.saw_cancellation:
        ticket.status, ticket.reason = Status.REVOKED, "Revoked while it ran."
    _record(ticket, execution.exception)


def _record(ticket: Ticket, exception: BaseException | None) -> None:
    def write() -> None:
        receipt = outcomes.record([ticket], clock.now())
        if receipt.deferred:
            raise BlockingIOError(f"Run {ticket.id} or its entry is locked.")
        if receipt.made_work:
            wake_nodes(primary())

    ticket.report_by = None
    _persistently(write)
    log_run(ticket, exception)
