"""The parent's handle on one warm child process. `worker.py` is what the child runs."""

import contextlib
import os
import signal
import socket
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any

from django_periodic.backends import spawning
from django_periodic.backends.capture import Tail
from django_periodic.backends.output import OutputPipe
from django_periodic.backends.worker import Reply
from django_periodic.core.activity import Activity
from django_periodic.core.forks import closed_in_forks
from django_periodic.engine.runs import RunRecord

#: How often a child that has closed its pipe is asked for its exit status, in seconds.
_EXIT_CHECK_EVERY = 0.005
#: The exit code of a child whose status has been taken by a job or by the host program.
UNKNOWN_EXIT = 256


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
    """A process that calls `program`, and the pipes to it."""

    def __init__(self, program: Callable[..., None], arguments: Any, wakeup: WakeupSocket) -> None:
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            ends = []
            for child_reads in (True, False, False):
                ends.append(pair := os.pipe()[:: 1 if child_reads else -1])
                theirs.callback(os.close, pair[0])
                ours.callback(os.close, pair[1])
            passed, (runs, replies, output) = zip(*ends, strict=True)
            self._process = spawning.spawn(
                "django_periodic: worker", program, passed, *arguments, descriptors=passed
            )
            ours.pop_all()
        self._runs = closed_in_forks(Connection(runs, readable=False))
        self._replies = Connection(replies, writable=False)
        self._output, self._wakeup = OutputPipe(output), wakeup
        #: The progress and the cursor that it has last sent.
        self._reported = Activity()
        self._descendants: set[int] = set()
        self._is_closed = False

    @property
    def exit_code(self) -> int | None:
        """None while it runs. `Popen.poll` would take a status that it cannot get for success."""
        if self._process.returncode is None:
            try:
                pid, status = os.waitpid(self._process.pid, os.WNOHANG)
                self._process.returncode = os.waitstatus_to_exitcode(status) if pid else None
            except ChildProcessError:
                self._process.returncode = UNKNOWN_EXIT
        code: int | None = self._process.returncode
        return code

    def activity(self) -> Activity:
        """Return what it has done since it was last sent a run. Any thread may call this."""
        return self._reported._replace(output=self._output.kept.text())

    def final_activity(self, reply: Reply | None) -> Activity:
        if not self._is_closed:
            self._output.read()
        self._reported = (reply and reply.outcome.activity) or self._reported
        return self.activity()

    def send(self, run: RunRecord, modules: list[str]) -> None:
        self._output.read()
        self._output.kept, self._reported = Tail(), Activity(cursor=run.cursor)
        self._runs.send((run, modules))

    def listen(self, timeout: float) -> Any:
        """Wait for the child or the wakeup; return the child's message, if there is one."""
        sources: list[Any] = [self._wakeup]
        sources += [] if self._output.has_ended else [self._output]
        sources += [] if self._replies.closed else [self._replies]
        ready: list[Any] = wait(sources, _EXIT_CHECK_EVERY if self._replies.closed else timeout)
        if self._wakeup in ready:
            self._wakeup.clear()
        self._output.read()
        try:
            while self._replies in ready and self._replies.poll():
                if not isinstance(message := self._replies.recv(), Activity):
                    return message
                self._reported = message
        except (EOFError, OSError):
            self._replies.close()
        return None

    def ask_to_suspend(self) -> None:
        """Close the pipe of runs. A checkpoint looks at it, and no signal disturbs other jobs."""
        self._runs.close()

    def ask_to_stop(self) -> None:
        # Noted now: once the child has gone, nothing says whose they were.
        self._descendants |= spawning.descendants(self._process.pid)
        with contextlib.suppress(OSError):
            os.kill(self._process.pid, signal.SIGUSR2)

    def shut_down(self, patience: float) -> None:
        """Let an idle child exit by itself, flushing what it has buffered."""
        self._runs.close()
        deadline = time.monotonic() + patience
        while not self._is_closed and self.exit_code is None and time.monotonic() < deadline:
            self.listen(_EXIT_CHECK_EVERY)

    def kill(self) -> None:
        """End it and all that it started."""
        if not self._is_closed:
            pid = self._process.pid
            if self.exit_code is None:
                self._descendants |= {pid, *spawning.descendants(pid)}
            spawning.kill_family(pid, self._descendants)
            self.close_pipes()

    def close_pipes(self) -> None:
        """Close the pipes of a child that has exited, and leave alone what it started."""
        while self.exit_code is None:
            time.sleep(_EXIT_CHECK_EVERY)
        self._is_closed = True
        spawning.cut_lifeline(self._process)
        for pipe in (self._runs, self._replies, self._output):
            pipe.close()
