"""What a node does when the process is its own: it takes signals, and exits on time."""

import atexit
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from django_periodic.backends.shared_state import owning_process
from django_periodic.beat.pacing import Wakeup
from django_periodic.beat.service import Service
from django_periodic.core.forks import handling_signals
from django_periodic.core.tuning import SWITCH_INTERVAL

#: Seconds beyond the graces after which a shutdown that hangs, as on a frozen database, is cut.
_LAST_SYNC = 5
#: Seconds that exit handlers get, and threads that finished jobs have left behind.
_WAIT_FOR_THREADS = 4


@contextmanager
def as_main_program(service: Service) -> Iterator[None]:
    """Run the service inside the `with` block, on the main thread."""
    shutdown, switch_interval = _Shutdown(service), sys.getswitchinterval()
    sys.setswitchinterval(min(switch_interval, SWITCH_INTERVAL))
    handlers = dict.fromkeys((signal.SIGTERM, signal.SIGINT), shutdown.on_signal)
    try:
        with handling_signals(handlers), owning_process():  # type: ignore[arg-type]
            yield
    finally:
        sys.setswitchinterval(switch_interval)
        shutdown.call_off_deadline()
    if shutdown.was_signalled or service.scheduler.has_abandoned_runs:
        _exit_promptly(service.scheduler.has_abandoned_runs)


class _Shutdown:
    """Stops the service at the first signal, and the process at the second or at the deadline."""

    def __init__(self, service: Service) -> None:
        self._service, self.was_signalled = service, False
        self._signalled, self._stopped = Wakeup(), threading.Event()
        # Started now, because under gevent a signal handler cannot start a thread.
        threading.Thread(target=self._keep_deadline, name="periodic-deadline", daemon=True).start()

    def on_signal(self, number: int, frame: object) -> None:
        if self.was_signalled:
            _exit_at_once("Second signal", 128 + number)
        self.was_signalled = True
        self._service.stop()
        self._signalled.set()

    def call_off_deadline(self) -> None:
        self._stopped.set()
        self._signalled.set()

    def _keep_deadline(self) -> None:
        settings = self._service.settings
        self._signalled.wait(None)
        graces = (settings.shutdown_grace + settings.kill_grace).total_seconds()
        if not self._stopped.wait(graces + _LAST_SYNC):
            _exit_at_once("Shutdown took too long", 1)


def _exit_promptly(has_abandoned_runs: bool) -> None:
    """When Python exits, keep it from waiting for the threads that jobs have started."""
    exiting = threading.Event()

    def exit_later() -> None:
        exiting.wait()
        time.sleep(_WAIT_FOR_THREADS)
        os._exit(0)

    def on_exit() -> None:
        exiting.set()
        if has_abandoned_runs:
            _exit_without_jobs()

    threading.Thread(target=exit_later, name="periodic-exit", daemon=True).start()
    # Unlike `atexit`, this is called before the wait for those threads.
    threading._register_atexit(on_exit)  # type: ignore[attr-defined]


def _exit_without_jobs() -> NoReturn:
    """Exit now. A job that is recorded as lost must not go on beside its own retry."""
    for child in multiprocessing.active_children():
        child.kill()
    atexit._run_exitfuncs()
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(0)


def _exit_at_once(cause: str, status: int) -> NoReturn:
    # Not through logging, whose locks the interrupted code may hold.
    os.write(2, f"{cause}; exiting at once. Unfinished runs will be marked lost.\n".encode())
    os._exit(status)
