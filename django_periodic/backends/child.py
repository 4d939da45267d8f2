"""One warm child process: its own loop, and the parent's handle on it."""

import codecs
import contextlib
import importlib
import os
import signal
import socket
import time
from collections.abc import Collection
from multiprocessing.connection import wait
from typing import Any

from django_periodic.backends import spawning
from django_periodic.backends.capture import Tail
from django_periodic.backends.execution import Execution
from django_periodic.backends.thread import close_stale_connections
from django_periodic.clock import Clock
from django_periodic.core.discovery import all_jobs
from django_periodic.core.logs import log_outcome
from django_periodic.core.statuses import Status
from django_periodic.engine.runs import RunRecord


class JobInterrupted(BaseException):
    """Raised in a job that is asked to stop, so that its `finally` blocks run."""


def serve(runs: Any, output: Any, lifeline: Any, modules: Collection[str]) -> None:
    """Run in the child: carry out each run that the parent sends, until it is stopped."""
    spawning.die_with_parent(lifeline)
    for module in modules:
        importlib.import_module(module)
    all_jobs()
    was_asked = False

    def interrupt(number: int, frame: Any) -> None:
        nonlocal was_asked
        if not was_asked:
            was_asked = True
            raise JobInterrupted

    def forward(text: str) -> None:
        # Sent as it is written, so that it outlives a kill.
        data = text.encode(errors="backslashreplace")
        while data:
            data = data[os.write(output.fileno(), data) :]

    # systemd sends SIGTERM to every process of a unit, and it is the parent's to act on.
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.signal(signal.SIGUSR2, interrupt)
    runs.send(None)
    with contextlib.suppress(EOFError, JobInterrupted):
        while not was_asked:
            record = runs.recv()
            close_stale_connections()
            execution = Execution(record, Clock(), lambda: was_asked, forward)
            outcome = execution.run()
            if outcome.status == Status.FAILED and not was_asked:
                log_outcome(outcome, execution.exception)  # only here is there an exception to log
            close_stale_connections()
            runs.send(outcome)


class WakeupSocket:
    """Lets any thread end another's wait on pipes."""

    def __init__(self) -> None:
        self._inside, self._outside = socket.socketpair()
        self._outside.setblocking(False)

    def fileno(self) -> int:
        return self._inside.fileno()

    def set(self) -> None:
        with contextlib.suppress(OSError):
            self._outside.send(b"!")

    def clear(self) -> None:
        self._inside.recv(4096)

    def close(self) -> None:
        self._inside.close()
        self._outside.close()


class Child:
    """The parent's handle on one child process."""

    def __init__(self, wakeup: WakeupSocket) -> None:
        pipe = spawning.context().Pipe
        self._runs, their_runs = pipe()
        self._output, their_output = pipe(duplex=False)
        their_lifeline, self._lifeline = pipe(duplex=False)
        modules = {job.function.__module__ for job in all_jobs().values() if job.function}
        self._process = spawning.spawn(
            "django_periodic: worker",
            serve,
            (their_runs, their_output, their_lifeline),
            sorted(modules - {"__main__"}),
        )
        os.set_blocking(self._output.fileno(), False)
        self._wakeup = wakeup
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._descendants: set[int] = set()
        self._exit_code: int | None = None
        self.printed = Tail()
        self.has_exited = False

    def send(self, record: RunRecord) -> None:
        self.printed = Tail()
        self._runs.send(record)

    def listen(self, timeout: float) -> list[Any]:
        """Wait for the child or the wakeup; return the child's message, if there is one."""
        sources: list[Any] = [self._runs, self._output, self._wakeup]
        ready: list[Any] = wait(sources, timeout)
        # A process that the job forked may keep the pipes open after the child has died.
        has_exited = not ready and spawning.exit_code(self._process) is not None
        if self._wakeup in ready:
            self._wakeup.clear()
        with contextlib.suppress(BlockingIOError):
            self.printed.write(self._decoder.decode(os.read(self._output.fileno(), 1 << 20)))
        try:
            if self._runs in ready:
                return [self._runs.recv()]
        except (EOFError, OSError):
            has_exited = True
        self.has_exited = has_exited
        return []

    def ask_to_stop(self) -> None:
        # Noted now: once the child has gone, nothing says whose they were.
        self._descendants |= spawning.descendants(self._process.pid)
        with contextlib.suppress(OSError):
            os.kill(self._process.pid, signal.SIGUSR2)

    def shut_down(self, patience: float) -> None:
        """Let an idle child exit by itself, flushing what it has buffered."""
        self._runs.close()
        deadline = time.monotonic() + patience
        while spawning.exit_code(self._process) is None and time.monotonic() < deadline:
            time.sleep(0.01)

    def kill(self) -> int:
        """End it and all that it started; return its exit code."""
        pid = self._process.pid
        if self._exit_code is not None:
            return self._exit_code
        if self.has_exited:
            self.shut_down(0.2)  # its pipes close a moment before its own status is there to read
        if spawning.exit_code(self._process) is None:
            self._descendants |= {pid, *spawning.descendants(pid)}
        spawning.kill_family(pid, self._descendants)
        while (code := spawning.exit_code(self._process)) is None:
            time.sleep(0.002)
        for pipe in (self._runs, self._output, self._lifeline):
            pipe.close()
        self._exit_code = code
        return code
