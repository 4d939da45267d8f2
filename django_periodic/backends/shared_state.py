"""Keeps what one job does to the whole process from harming the node and the other jobs.

Threads share their standard streams, working directory and logging. A change to one of these is
noticed when any run starts or ends, and undone once every run that may have made it has ended.
"""

import gc
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import date, timedelta
from typing import Any, NamedTuple

from django_periodic.backends import capture
from django_periodic.backends.capture import Sink
from django_periodic.backends.log_setup import all_loggers
from django_periodic.core import tuning
from django_periodic.core.backends import ISOLATED
from django_periodic.core.context import active_run
from django_periodic.core.logs import Throttle
from django_periodic.core.registry import JobDefinition

logger = logging.getLogger("django_periodic")
_run_logger = logging.getLogger("django_periodic.runs")
_USE_ISOLATED = f'Use backend="{ISOLATED}" to give each of its runs a process of its own.'
_STREAMS = ("stdin", "stdout", "stderr")
#: Jobs' own wrappers of the standard streams. Freeing one would close what it wraps.
_replaced_streams: list[Any] = []


class _Logging(NamedTuple):
    root_handlers: list[logging.Handler]
    root_level: int
    own_handlers: list[logging.Handler]
    disabled_level: int


def _read() -> dict[str, Any]:
    try:
        directory = os.getcwd()  # noqa: PTH109
    except OSError:  # it has been deleted
        directory = ""
    root = logging.root
    return {
        "stdin": sys.stdin,
        "stdout": sys.stdout,
        "stderr": sys.stderr,
        "directory": directory,
        "logging": (root.handlers[:], root.level, logger.handlers[:], root.manager.disable),
    }


def _restore(name: str, usual: Any, changed: Any) -> None:
    if name == "directory":
        with suppress(OSError):
            os.chdir(usual)
    elif name == "logging":
        _restore_logging(_Logging(*usual))
    else:
        setattr(sys, name, usual)
        with suppress(AttributeError, OSError, ValueError):
            if changed.fileno() <= 2:
                _replaced_streams.append(changed)
            changed.flush()


def _restore_logging(usual: _Logging) -> None:
    added = [handler for handler in logging.root.handlers if handler not in usual.root_handlers]
    logging.root.handlers, logger.handlers = usual.root_handlers[:], usual.own_handlers[:]
    logging.root.setLevel(usual.root_level)
    logging.disable(usual.disabled_level)
    for handler in added:
        if isinstance(handler, logging.FileHandler):  # it opens its file again if it is reused
            with suppress(OSError):
                handler.close()


class Guard:
    """Watches the shared state of a process that belongs to the scheduler."""

    def __init__(self) -> None:
        self._lock, self._warnings = threading.RLock(), Throttle()
        #: The name of each job that is running, by its run's sink.
        self._running: dict[Sink, str] = {}
        self._usual, self._left_at = _read(), float("-inf")
        #: For each thing that is changed, its value and the runs that may have changed it.
        self._changes: dict[str, tuple[Any, set[Sink]]] = {}
        self._disabled_loggers = {each for each in all_loggers() if each.disabled}
        self._inspected: set[str] = set()
        self._first_day = date.today()
        #: The directory and the environment from before the first run, for starting children.
        self.before_jobs: dict[str, Any] = {}
        #: Whether a run has changed a standard stream or the directory.
        self.was_changed = False
        self.run_ended = threading.Event()

    def enter(self, sink: Sink, job: JobDefinition) -> None:
        """Note that a run is starting."""
        with self._lock:
            if self._running:
                self._notice_changes()
                self._shield_new_runs_from_redirects()
            elif time.monotonic() > self._left_at + tuning.BACK_TO_BACK:
                capture.install()
                self._usual = _read()
            if not self.before_jobs:
                self.before_jobs = {"cwd": self._usual["directory"] or None, "env": {**os.environ}}
            self._running[sink] = job.name
        if job.name not in self._inspected:
            self._inspected.add(job.name)
            with suppress(TypeError, ValueError):  # not every subclass of date has a day
                self._warn_of_kept_dates(job)

    def leave(self, sink: Sink) -> None:
        """Note that a run has ended, and undo what no remaining run can be relying on."""
        with self._lock:
            self._notice_changes()
            self._running.pop(sink, None)
            for name, (value, candidates) in list(self._changes.items()):
                candidates.discard(sink)
                if not candidates or getattr(value, "closed", False):
                    _restore(name, self._usual[name], value)
                    del self._changes[name]
            self._left_at = time.monotonic()
        if not self.run_ended.is_set():
            self.run_ended.set()

    def keep_logging(self) -> None:
        """Enable the loggers again if a job has disabled them all, as `dictConfig` does."""
        if _run_logger.disabled and _run_logger not in self._disabled_loggers:
            for each in set(all_loggers()) - self._disabled_loggers:
                each.disabled = False
            self.warn("disabled the other loggers")

    def warn(self, action: str, job: str = "", harm: str = "affects other jobs") -> None:
        """Log what a job has done. Unless it is named, any that is running may be the one."""
        with self._lock:
            jobs = job or " or ".join(sorted(set(self._running.values())))
        if self._warnings.allows((jobs, action)):
            logger.warning("Job %s %s, which %s. %s", jobs, action, harm, _USE_ISOLATED)

    def _notice_changes(self) -> None:
        self.keep_logging()
        if (state := _read()) == self._usual:
            self._changes.clear()
            return
        for name, value in state.items():
            known, candidates = self._changes.pop(name, (self._usual[name], set()))
            if value == self._usual[name]:
                continue
            self._changes[name] = value, candidates
            if value != known:
                candidates.update(self._running)
                # Any call of `logging.info()` adds a root handler, so that is undone in silence.
                if name != "logging":
                    self.was_changed = True
                    is_stream = name in _STREAMS
                    self.warn(f"replaced sys.{name}" if is_stream else "changed the directory")

    def _shield_new_runs_from_redirects(self) -> None:
        for name in self._changes.keys() & {"stdout", "stderr"}:
            stream, candidates = self._changes[name]
            if not isinstance(stream, capture.Tee):
                setattr(
                    sys, name, tee := capture.RedirectedTee(stream, candidates, self._usual[name])
                )
                self._changes[name] = tee, candidates

    def _warn_of_kept_dates(self, job: JobDefinition) -> None:
        """Warn of a line such as `TODAY = now()`, which this process has run only once."""
        defaults = job.signature.parameters.items() if job.signature else ()
        names = dict(getattr(sys.modules.get(job.module), "__dict__", {}))
        for name, value in (*names.items(), *((name, each.default) for name, each in defaults)):
            if issubclass(type(value), date):  # asking the type leaves lazy objects unevaluated
                day = date(value.year, value.month, value.day)
                if abs(day - self._first_day) <= timedelta(days=2):
                    message = "Job %s keeps %s from when %s was imported, so it will go stale. %s"
                    logger.warning(message, job.name, name, job.module, _USE_ISOLATED)


#: Set while this process belongs to the scheduler. A host program's state is the host's to keep.
guard: Guard | None = None


def _warn_of_fork() -> None:
    """Warn that a fork of the node inherits the locks that its other threads hold just then."""
    if guard and (run := active_run.get()) and not capture.process_sink:
        guard.warn("forked the node", run.job, "can hang on a lock that another thread held")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_parent=_warn_of_fork)


@contextmanager
def owning_process() -> Iterator[Guard]:
    """Guard this process, give its jobs no input, and free their garbage soon after they end."""
    global guard
    guard = own = Guard()
    gc.freeze()  # or each collection would walk all of Django, and pause the loop for that long
    thresholds = gc.get_threshold()
    # A threshold of zero means that the project has switched automatic collection off.
    gc.set_threshold(thresholds[0] and max(thresholds[0], tuning.YOUNG_OBJECTS))
    arguments = (own.run_ended, lambda: guard is own)
    threading.Thread(target=_collect, args=arguments, name="periodic-gc", daemon=True).start()
    try:
        with _without_input():
            yield own
    finally:
        guard = None
        own.run_ended.set()
        gc.set_threshold(*thresholds)
        gc.unfreeze()


def _collect(run_ended: threading.Event, is_wanted: Callable[[], bool]) -> None:
    """Collect garbage after runs. Python itself goes by the number of objects, not their size."""
    pause = tuning.COLLECTION_DELAY
    while run_ended.wait() and is_wanted():
        time.sleep(pause)
        run_ended.clear()
        began = time.thread_time()
        if gc.isenabled():
            gc.collect()
        pause = max((time.thread_time() - began) / tuning.COLLECTION_SHARE, tuning.COLLECTION_DELAY)
        if not is_wanted():
            return


@contextmanager
def _without_input() -> Iterator[None]:
    """Put the null device on standard input, so that a prompt fails where it would hang."""
    with open(os.devnull) as null:  # noqa: PTH123
        original = os.dup(0)
        os.dup2(null.fileno(), 0)
        try:
            yield
        finally:
            os.dup2(original, 0)
            os.close(original)
