"""Gives each run what it alone printed and logged, while other threads print beside it."""

import contextlib
import logging
import sys
import threading
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, TextIO

from django_periodic.core.payloads import MAX_BYTES, tail

Sink = Callable[[str], object]
active_sink: ContextVar[Sink | None] = ContextVar("django_periodic_sink", default=None)
#: Where other workers note the end of a task, before they tell us of it.
_WORKER_LOGGERS = frozenset({"celery.app.trace", "django.tasks", "django_tasks"})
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


class _Tee:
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
                self._stream.write(text)
        finally:
            active_sink.reset(token)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class CaptureHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(levelname)s %(name)s: %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        if (sink := active_sink.get()) and record.name not in _WORKER_LOGGERS:
            try:
                sink(self.format(record) + "\n")
            except Exception:
                self.handleError(record)
        elif logging.lastResort and record.levelno >= logging.WARNING and self._is_alone(record):
            logging.lastResort.handle(record)  # as if this handler were not there

    def _is_alone(self, record: logging.LogRecord) -> bool:
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger and all(handler is self for handler in logger.handlers):
            logger = logger.parent if logger.propagate else None
        return logger is None


_handler = CaptureHandler()


def _is_installed() -> bool:
    return type(sys.stdout) is type(sys.stderr) is _Tee and _handler in logging.root.handlers


def install() -> None:
    """Hook the streams and loggers. Each run calls it, since other code may replace them."""
    if _is_installed():
        return
    with _installing:
        for name in ("stdout", "stderr"):
            if not isinstance(stream := getattr(sys, name), _Tee):
                setattr(sys, name, _Tee(stream))
        for logger in (logging.root, *list(logging.root.manager.loggerDict.values())):
            if isinstance(logger, logging.Logger) and not (logger.propagate and logger.parent):
                logger.addHandler(_handler)
