"""What a child process runs: many runs for the process backend, or one for the isolated one."""

import contextlib
import importlib
import io
import os
import signal
import sys
from collections.abc import Callable, Collection, Sequence
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from django_periodic.backends import capture, connections, log_setup, shared_state, spawning
from django_periodic.backends.activity_thread import ActivityThread
from django_periodic.backends.execution import Execution
from django_periodic.backends.output import LOG_END, LOG_START
from django_periodic.clock import Clock
from django_periodic.core.discovery import all_jobs, get_job, import_job
from django_periodic.core.forks import closed_in_forks, handling_signals
from django_periodic.core.registry import JobDefinition
from django_periodic.core.statuses import Status
from django_periodic.core.tuning import CHILD_ACTIVITY_EVERY
from django_periodic.engine.runs import Outcome, RunRecord

READY = "ready"
#: Stays entered until the process has gone, since a job's threads and exit handlers are part of it.
_lifetime = contextlib.ExitStack()


class JobInterrupted(BaseException):
    """Raised in a job that is asked to stop, so that its `finally` blocks run."""


class Reply(NamedTuple):
    outcome: Outcome
    #: Whether the run has left the process as it found it.
    is_reusable: bool


def serve_many(lifeline: int, pipes: Sequence[int], modules: Collection[str]) -> None:
    """Import the jobs, and carry out each run that the parent sends."""
    worker = _Worker(lifeline, pipes)
    for module in modules:
        importlib.import_module(module)
    all_jobs()
    guard = _lifetime.enter_context(shared_state.owning_process())
    handlers = _signal_handlers()
    worker.replies.send(READY)
    with contextlib.suppress(EOFError, JobInterrupted):
        while not worker.is_stopping:
            record, _ = worker.receive()
            connections.close_stale()
            outcome = worker.perform(record, get_job)
            connections.close_stale()
            if has_own_handlers := _signal_handlers() != handlers:
                guard.warn("installed a signal handler", record.job)
            is_changed = guard.was_changed or has_own_handlers
            worker.replies.send(Reply(outcome, not is_changed and _can_print()))


def serve_one(lifeline: int, pipes: Sequence[int]) -> None:
    """Carry out one run, and exit. Its job is imported only when it is due, as under cron."""
    worker = _Worker(lifeline, pipes)
    connections.close_all()  # one that start-up has opened would be idle until the run is due
    worker.replies.send(READY)
    with contextlib.suppress(EOFError, JobInterrupted):
        record, modules = worker.receive()
        worker.replies.send(Reply(worker.perform(record, partial(import_job, modules)), False))


class _Worker:
    def __init__(self, lifeline: int, pipes: Sequence[int]) -> None:
        spawning.die_with_parent(lifeline)
        for descriptor in pipes:
            os.set_inheritable(descriptor, False)
        runs, replies, output = pipes
        self._runs = closed_in_forks(Connection(runs, writable=False))
        self.replies = closed_in_forks(Connection(replies, readable=False))
        self.is_stopping = False
        _send_output_to(output)
        # systemd sends SIGTERM to every process of a unit, and it is the parent's to act on.
        handlers = {signal.SIGTERM: lambda *_: None, signal.SIGUSR2: self._interrupt}
        _lifetime.enter_context(handling_signals(handlers))  # type: ignore[arg-type]

    def receive(self) -> Any:
        wait([self._runs])  # under gevent, a plain read would stop the other threads too
        return self._runs.recv()

    def perform(self, record: RunRecord, find_job: Callable[[str], JobDefinition]) -> Outcome:
        sent = None

        def send_activity() -> None:
            nonlocal sent
            if (activity := execution.activity()) != sent:
                with contextlib.suppress(OSError):  # the parent has gone, or this is a fork
                    self.replies.send(sent := activity)

        # It starts at the job's first report, so that other jobs have no thread beside them.
        sender = ActivityThread(send_activity, CHILD_ACTIVITY_EVERY)
        execution = Execution(
            record, Clock(), lambda: self.is_stopping, self._must_suspend, sender.start
        )
        outcome = execution.run(find_job)
        sender.stop(wait=True)
        if outcome.status == Status.FAILED and not self.is_stopping:
            execution.log(outcome)  # only here is there an exception to log
        return outcome

    def _must_suspend(self) -> bool:
        """Whether the parent has closed the pipe of runs, as it does when its node shuts down."""
        return not self._runs.closed and self._runs.poll()

    def _interrupt(self, number: int, frame: Any) -> None:
        if not self.is_stopping:
            self.is_stopping = True
            raise JobInterrupted


def _can_print() -> bool:
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except (OSError, ValueError):  # the job has closed one of them, or taken its buffer
        return False
    return True


def _signal_handlers() -> list[Any]:
    return [signal.getsignal(number) for number in sorted(signal.valid_signals())]


def _send_output_to(pipe: int) -> None:
    """Give the parent all output as it is written, so that it outlives a kill.

    The standard descriptors are replaced, which covers subprocesses and C code. The log handlers
    keep the console, and the parent gets each record once, between marks.
    """

    def send_log_record(text: str) -> None:
        data = f"{LOG_START}{text}{LOG_END}".encode(errors="backslashreplace")
        while data:
            data = data[os.write(pipe, data) :]

    consoles = (open(os.dup(n), "w", errors="backslashreplace") for n in (1, 2))  # noqa: SIM115, PTH123
    log_setup.move_console_handlers(*consoles)
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(pipe, descriptor)
        file = io.FileIO(descriptor, "w", closefd=False)
        stream = io.TextIOWrapper(file, "utf-8", "backslashreplace", write_through=True)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    capture.process_sink = send_log_record
    log_setup.hook_loggers()
