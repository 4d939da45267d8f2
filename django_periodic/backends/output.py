"""Reads what a child process writes, keeps it for the run, and repeats it on our console."""

import codecs
import contextlib
import os
import queue
import threading
import time
from multiprocessing.connection import wait

from django_periodic.backends.capture import Tail

#: They enclose a log record in a child's output. Unicode reserves them for a program's own use.
LOG_START, LOG_END = "\ufdd0", "\ufdd1"


class _Console:
    """Writes to standard output from a thread, so that a stalled reader holds up no timeout."""

    def __init__(self) -> None:
        self._texts: queue.Queue[str] = queue.Queue(maxsize=256)
        self._starting, self._is_stalled = threading.Lock(), False

    def show(self, text: str) -> None:
        """Queue the text, or drop it while the console is not being read."""
        if self._starting.acquire(blocking=False):  # it is never released, so there is one thread
            threading.Thread(target=self._write, name="periodic-console", daemon=True).start()
        try:
            self._texts.put(text, block=not self._is_stalled, timeout=0.2)
            self._is_stalled = False
        except queue.Full:
            self._is_stalled = True

    def flush(self) -> None:
        deadline = time.monotonic() + 1
        while self._texts.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.005)

    def _write(self) -> None:
        while True:
            data = self._texts.get().encode()
            with contextlib.suppress(OSError):
                while data:
                    data = data[os.write(1, data) :]
            self._texts.task_done()


console = _Console()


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
        if text := "".join(shown):
            console.show(text)

    def close(self) -> None:
        """Close it when the last writer has gone. A background program would die of SIGPIPE."""
        self.read()
        threading.Thread(target=self._read_to_end, name="periodic-output", daemon=True).start()

    def _read_to_end(self) -> None:
        with self._file:
            while not self.has_ended:
                wait([self.fileno()])
                self.read()
