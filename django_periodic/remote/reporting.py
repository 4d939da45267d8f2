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
from django_periodic.backends.activity_thread import ActivityThread
from django_periodic.backends.execution import Execution
from django_periodic.core.conf import get_settings
from django_periodic.core.logs import log_outcome
from django_periodic.core.statuses import Status
from django_periodic.core.stoppages import foreign_database
from django_periodic.core.tuning import ACTIVITY_EVERY
from django_periodic.engine.runs import REVOKED_WHILE_RUNNING, Outcome, RunRecord
from django_periodic.models.routing import primary, wake_nodes
from django_periodic.models.stoppages import stored_environment
from django_periodic.store.database import activity, outcomes, reports, sql, successes
from django_periodic.store.database.batches import outage_errors

logger = logging.getLogger("django_periodic")
T = TypeVar("T")

#: Seconds for which a worker waits out a database outage.
_RETRY_SECONDS = 60
#: Seconds for which a task that is being stopped leaves it to its worker's main process to say why.
_WAIT_FOR_MAIN_PROCESS = 0.5

_WORKER_STARTED_AT = clock.now()

#: A status and a reason that replace those of an outcome.
Ending = tuple[Status, str]
WORKER_STOPPED: Ending = Status.LOST, "Its worker was stopped before it ended."


def with_retries(attempt: Callable[[], T], seconds: float = _RETRY_SECONDS) -> T:
    """Call `attempt`, and retry database errors and locked rows for up to this long."""
    deadline, pause = time.monotonic() + seconds, 0.02
    while True:
        try:
            return attempt()
        except (Error, BlockingIOError):
            sql.drop_connection()
            if time.monotonic() > deadline:
                raise
        time.sleep(pause)
        pause = min(pause * 2, 2)


def _start_details() -> tuple[str, datetime, timedelta]:
    return f"{socket.gethostname()}:{os.getpid()}", clock.now(), get_settings().report_timeout


class _CancellationCheck:
    """A callable that returns whether a run has been asked to stop.

    It asks the database at most once a second, and on a thread, since the job may be async.
    """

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
        sql.drop_connection()


class _RemoteExecution(Execution):
    """An execution that stores its own activity, on a thread with a connection of its own."""

    def __init__(self, record: RunRecord, remote_id: str, *, is_carried: bool) -> None:
        if record.remote_id != remote_id:  # this worker was quicker than the node's own record
            with_retries(lambda: reports.set_remote_id(record.id, remote_id))
        facts = with_retries(lambda: successes.read_facts(record.entry_id))
        record = record.but(remote_id=remote_id, entry_facts=facts)
        must_suspend = (lambda: False) if is_carried else None
        super().__init__(record, clock.current(), _CancellationCheck(record.id), must_suspend)
        self._stored = activity.nothing_yet(record)
        self._storing = ActivityThread(self._store_and_disconnect, ACTIVITY_EVERY)
        self._storing.start()

    def leave(self) -> None:
        self._storing.stop(wait=False)  # a late write finds that the run has ended
        super().leave()

    def store_activity(self) -> None:
        change, now = activity.Change(self._record, self.activity(), self._stored), clock.now()
        if change.activity != change.before and not activity.store([change], now):
            if change.activity.has_moved_since(change.before):
                reports.extend_deadline(self._record, now + get_settings().report_timeout)
            self._stored = change.activity

    def _store_and_disconnect(self) -> None:
        with suppress(*outage_errors()):
            self.store_activity()
        sql.drop_connection()


def run_carried(
    run_id: int,
    remote_id: str,
    is_worker_stopping: Callable[[BaseException | None], bool] = lambda exception: False,
) -> Any:
    """Run one of our own jobs, unless this run has been started, revoked or has expired."""
    # A copy of a database holds the queue of django-tasks-db too.
    own = get_settings().environment
    if own and (refusal := foreign_database(with_retries(stored_environment), own)):
        logger.error("Run %s is not started. %s", run_id, refusal)
        return None
    if (record := with_retries(lambda: reports.claim(run_id, *_start_details()))) is None:
        logger.info("Run %s is no longer waiting to start; dropping its message.", run_id)
        return None
    execution = _RemoteExecution(record, remote_id, is_carried=True)
    outcome, raised = execution.run(), execution.raised
    was_stopped = is_worker_stopping(raised)
    _report(outcome, execution, WORKER_STOPPED if was_stopped else None)
    if raised is not None and was_stopped:
        raise raised
    if isinstance(execution.exception, Exception):
        raise execution.exception  # so that the worker's own records say that it failed
    return outcome.result


def note_redelivery(run_id: int) -> None:
    """End a started run whose message has come again, unless its worker is known to be alive."""
    run = with_retries(lambda: reports.find_open(Q(id=run_id, status=Status.RUNNING)))
    if run and not _is_alive_here(run):
        reason = f"Its message came again, so its worker, {run.node}, has probably died."
        outcome = run.ended(Status.LOST, clock.now(), reason)
        if with_retries(lambda: write(outcome)):
            log_outcome(outcome)


def _is_alive_here(run: RunRecord) -> bool:
    host, _, pid = run.node.rpartition(":")
    if host != socket.gethostname() or not pid.isdecimal() or os.name != "posix":
        return False
    try:
        is_ours = os.getpgid(int(pid)) == os.getpgrp()
    except OSError:
        return False
    # A container that has been restarted has the same name and process ids as before.
    return not (is_ours and run.started_at and run.started_at < _WORKER_STARTED_AT)


#: The worker's own tasks that are under way in this process, by their id there.
_watched: dict[str, _RemoteExecution] = {}


def watch(run: Q, remote_id: str) -> bool:
    """Begin to report on a worker's own task. Return False if no run matches the task."""

    def start() -> RunRecord | None:
        started = reports.note_start(run, remote_id, *_start_details())
        return started or reports.find_open(Q(remote_id=remote_id, status=Status.RUNNING))

    if (record := with_retries(start)) is None:
        return False
    _watched[remote_id] = execution = _RemoteExecution(record, remote_id, is_carried=False)
    execution.begin()
    return True


def finish_watching(
    remote_id: str, result: Any, exception: BaseException | None, ending: Ending | None = None
) -> None:
    if execution := _watched.pop(remote_id, None):
        _report(execution.end(result, exception), execution, ending)


def pause_watching(remote_id: str) -> None:
    """Leave the run unfinished, since the worker will try the task again itself."""
    if execution := _watched.pop(remote_id, None):
        execution.leave()
        with_retries(execution.store_activity)


def write(outcome: Outcome) -> bool:
    """Try once to store an outcome. Return False if it no longer applies."""
    receipt = outcomes.store([outcome], clock.now())
    if receipt.deferred:
        raise BlockingIOError(f"Run {outcome.run.id} or its entry is locked.")
    if receipt.made_work:
        wake_nodes(primary())
    return bool(receipt.stored)


def _report(outcome: Outcome, execution: Execution, ending: Ending | None) -> None:
    if ending == WORKER_STOPPED:
        time.sleep(_WAIT_FOR_MAIN_PROCESS)  # a run that was revoked must not be retried as lost
    elif type(execution.exception).__name__ == "SoftTimeLimitExceeded":
        ending = Status.TIMED_OUT, "It ran for longer than its time limit."
    elif execution.saw_cancellation:
        ending = Status.REVOKED, REVOKED_WHILE_RUNNING
    if ending:
        outcome = outcome._replace(status=ending[0], reason=ending[1])
    if with_retries(lambda: write(outcome)):
        execution.log(outcome)
