"""The parent's handle on one warm child process. `worker.py` is what the child runs."""

import codecs
import contextlib
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any

from django_periodic.backends import spawning
from django_periodic.backends.capture import Tail
from django_periodic.backends.worker import LOG_END, LOG_START
from django_periodic.core.forks import closed_in_forks

#: How often a child that has closed its pipe is asked for its exit status, in seconds.
_EXIT_CHECK_EVERY = 0.005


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


class OutputPipe:
    """Reads a child's standard output and error, keeps their end, and shows them on our console."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._file = open(descriptor, "rb", buffering=0)  # noqa: SIM115
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._is_in_log_record = self.has_ended = False
        self.kept = Tail()

    def fileno(self) -> int:
        return self._file.fileno()

    def read(self) -> None:
        """Take in what has been written. Log records are only kept: the child has shown them."""
        data = self._file.read(1 << 20)
        self.has_ended = data == b""
        shown = []
        for number, part in enumerate(self._decoder.decode(data or b"").split(LOG_START)):
            self._is_in_log_record |= number > 0
            self.kept.write(part.replace(LOG_END, ""))
            if self._is_in_log_record:
                _, end, part = part.partition(LOG_END)
                self._is_in_log_record = not end
            shown.append(part)
        if (text := "".join(shown)) and sys.__stdout__:
            with contextlib.suppress(OSError, ValueError):
                sys.__stdout__.write(text)
                sys.__stdout__.flush()

    def close(self) -> None:
        """Close it once nothing writes to it, or a program that a run left behind would die."""
        self.read()
        threading.Thread(target=self._read_to_end, name="periodic-output", daemon=True).start()

    def _read_to_end(self) -> None:
        with self._file:
            while not self.has_ended:
                wait([self.fileno()])
                self.read()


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
        self._descendants: set[int] = set()
        self._is_released = False

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    @property
    def output(self) -> str:
        """The end of what it has written since it was last sent a run."""
        if not self._is_released:
            self._output.read()
        return self._output.kept.text()

    def send(self, message: Any) -> None:
        self._output.read()
        self._output.kept = Tail()
        self._runs.send(message)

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
            return self._replies.recv() if self._replies in ready else None
        except (EOFError, OSError):
            self._replies.close()
            return None

    def ask_to_stop(self) -> None:
        # Noted now: once the child has gone, nothing says whose they were.
        self._descendants |= spawning.descendants(self._process.pid)
        self._process.send_signal(signal.SIGUSR2)

    def shut_down(self, patience: float) -> None:
        """Let an idle child exit by itself, flushing what it has buffered."""
        self._runs.close()
        deadline = time.monotonic() + patience
        while not self._is_released and self.exit_code is None and time.monotonic() < deadline:
            self.listen(_EXIT_CHECK_EVERY)

    def kill(self) -> None:
        """End it and all that it started."""
        if not self._is_released:
            pid = self._process.pid
            if self.exit_code is None:
                self._descendants |= {pid, *spawning.descendants(pid)}
            spawning.kill_family(pid, self._descendants)
            self.release()

    def release(self) -> None:
        """Close the pipes of a child that has exited, and leave alone what it started."""
        self._process.wait()
        self._is_released = True
        spawning.cut_lifeline(self._process)
        for pipe in (self._runs, self._replies, self._output):
            pipe.close()
