"""Gives each run what it alone printed, while other threads print beside it."""

import contextlib
import sys
import threading
from collections.abc import Callable, Collection, Iterable
from contextvars import ContextVar
from typing import Any, BinaryIO, TextIO

from django_periodic.core.payloads import MAX_BYTES, tail

Sink = Callable[[str], object]
active_sink: ContextVar[Sink | None] = ContextVar("django_periodic_sink", default=None)
#: Set in a child process. Its parent reads all that it prints, so only its log needs a sink.
process_sink: Sink | None = None
_installing = threading.Lock()


class Tail:
    """Keeps the end of what is written to it, in bounded memory."""

    __slots__ = ("_parts", "_size")

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._size = 0

    def write(self, text: str) -> None:
        self._parts.append(text)
        self._size += len(text) or 1
        if self._size > 2 * MAX_BYTES:
            self._parts, self._size = ["".join(self._parts)[-MAX_BYTES:]], MAX_BYTES

    def text(self) -> str:
        return tail("".join(self._parts))


class Tee:
    """Stands in for sys.stdout or sys.stderr, and copies a run's writes to its sink."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        if (sink := active_sink.get()) is None or not isinstance(text, str):
            return self._stream.write(text)
        sink(text)
        # Celery turns prints into log records, which must not be captured a second time.
        token = active_sink.set(None)
        try:
            # A console that is closed, or cannot show the text, is no fault of the job's.
            with contextlib.suppress(OSError, ValueError, AttributeError):
                self._stream_for(sink).write(text)
        finally:
            active_sink.reset(token)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def flush(self) -> None:
        with contextlib.suppress(OSError, ValueError, AttributeError):
            self._stream_for(active_sink.get()).flush()

    def close(self) -> None:
        """Only flush, since the node and the other runs still need the stream."""
        self.flush()

    def detach(self) -> BinaryIO:
        """Return a buffer of the job's own, for the same reason."""
        self.flush()
        return open(self._stream.fileno(), "wb", closefd=False)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _stream_for(self, sink: Sink | None) -> TextIO:
        return self._stream


class RedirectedTee(Tee):
    """Stands in for a stream that some run has redirected. Later runs keep the usual one."""

    def __init__(self, stream: TextIO, owners: Collection[Sink], usual: TextIO) -> None:
        super().__init__(stream)
        self._owners, self._usual = owners, usual

    def _stream_for(self, sink: Sink | None) -> TextIO:
        return self._stream if sink is None or sink in self._owners else self._usual


def install() -> None:
    """Hook the streams. Each run calls it, since other code may replace them."""
    if process_sink or (isinstance(sys.stdout, Tee) and isinstance(sys.stderr, Tee)):
        return
    with _installing:
        for name in ("stdout", "stderr"):
            if not isinstance(stream := getattr(sys, name), Tee):
                setattr(sys, name, Tee(stream))
