"""Where log records go: to the node's console or file, and into the output of their run.

Neither is done by a handler on the root logger. With one there, a job's `logging.basicConfig()`
would do nothing, and its `dictConfig()` would remove ours.
"""

import functools
import logging
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from logging.handlers import WatchedFileHandler
from typing import TextIO

from django_periodic.backends import capture

#: Where workers note the end of a run or task, which is no part of its output.
_WORKER_LOGGERS = frozenset(
    {"celery.app.trace", "django.tasks", "django_periodic", "django_periodic.runs", "django_tasks"}
)
_CAPTURED_FORMAT = logging.Formatter("%(levelname)s %(name)s: %(message)s")
#: Gets the records that reach the root logger.
_node_handler: logging.Handler | None = None


@dataclass(frozen=True)
class LogSetup:
    """What the flags ask for. A project's own LOGGING stands wherever they are silent."""

    level: str | None = None
    file: str | None = None

    def apply(self) -> None:
        global applied
        applied = self
        root, ours = logging.root, logging.getLogger("django_periodic")
        # `disable_existing_loggers` catches ours if Django is set up twice, or settings import us.
        ours.disabled = logging.getLogger("django_periodic.runs").disabled = False
        if self.file or not (root.handlers or ours.handlers):
            handler = (
                WatchedFileHandler(self.file, encoding="utf-8", errors="backslashreplace")
                if self.file
                else logging.StreamHandler(sys.__stderr__)
            )
            handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
            (_set_node_handler if ours.propagate else ours.addHandler)(handler)
        if self.level or ours.level == logging.NOTSET:
            ours.setLevel(self.level or logging.INFO)
        if not root.handlers:
            root.setLevel(self.level or logging.INFO)


#: What this process applied, for its children to apply too.
applied: LogSetup | None = None


def all_loggers() -> Iterator[logging.Logger]:
    for logger in (logging.root, *list(logging.root.manager.loggerDict.values())):
        if isinstance(logger, logging.Logger):
            yield logger


def move_console_handlers(stdout: TextIO, stderr: TextIO) -> None:
    """Have the handlers that write to the standard streams write to these instead."""
    if logging.lastResort and not _node_handler:
        logging.lastResort = logging.StreamHandler(stderr)
        logging.lastResort.setLevel(logging.WARNING)
    for handler in (_node_handler, *(h for logger in all_loggers() for h in logger.handlers)):
        for old, new in ((sys.__stdout__, stdout), (sys.__stderr__, stderr)):
            if isinstance(handler, logging.StreamHandler) and vars(handler).get("stream") is old:
                handler.setStream(new)


@functools.cache
def hook_loggers() -> None:
    """Have each record that passes its logger's filters reach its run and the node's log."""
    call_handlers = logging.Logger.callHandlers

    def route(logger: logging.Logger, record: logging.LogRecord) -> None:
        sink = capture.process_sink or capture.active_sink.get()
        if not (sink or _node_handler):
            call_handlers(logger, record)
            return
        loggers = list(_up_from(logger))
        reaches_root, is_printed = loggers[-1] is logging.root, _is_printed(record, loggers)
        token = capture.active_sink.set(capture.active_sink.get() if is_printed else None)
        try:
            call_handlers(logger, record)
            is_file = isinstance(_node_handler, logging.FileHandler)
            if _node_handler and reaches_root and (is_file or not is_printed):
                _node_handler.handle(record)
        finally:
            capture.active_sink.reset(token)
        if sink and not is_printed and record.name not in _WORKER_LOGGERS:
            try:
                sink(_CAPTURED_FORMAT.format(record) + "\n")
            except Exception:  # logging never raises, and the handlers have reported it
                return

    logging.Logger.callHandlers = route  # type: ignore[method-assign,assignment]


def _set_node_handler(handler: logging.Handler) -> None:
    global _node_handler
    _node_handler, logging.lastResort = handler, logging.NullHandler()
    hook_loggers()


def _up_from(logger: logging.Logger) -> Iterator[logging.Logger]:
    """Yield the loggers whose handlers get this one's records."""
    yield logger
    while logger.propagate and logger.parent:
        yield (logger := logger.parent)


def _is_printed(record: logging.LogRecord, loggers: list[logging.Logger]) -> bool:
    """Whether a handler prints it on a stream that is captured, as `basicConfig`'s does."""
    return any(
        getattr(handler, "stream", None) in (sys.stdout, sys.stderr)
        and record.levelno >= handler.level
        and handler.filter(record)
        for logger in loggers
        for handler in logger.handlers
    )
