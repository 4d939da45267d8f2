"""The scheduler as a program: options, logging, signals and the banner."""

import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from django_periodic.backends.log_setup import LogSetup
from django_periodic.backends.spawning import set_title
from django_periodic.beat.scheduler import Scheduler
from django_periodic.beat.service import Service
from django_periodic.core.conf import get_settings
from django_periodic.core.declarations import declared_entries
from django_periodic.core.discovery import all_jobs
from django_periodic.core.locks import exclusive
from django_periodic.core.tuning import SWITCH_INTERVAL
from django_periodic.core.wording import show
from django_periodic.errors import ConfigurationError
from django_periodic.models.routing import sqlite_lock_warning

logger = logging.getLogger("django_periodic")

#: Seconds beyond the graces after which a shutdown that hangs, as on a frozen database, is cut.
_LAST_SYNC = 5


class Beat:
    """Reads options, builds a `Service`, and runs it as this process's main task."""

    Service = Service

    def __init__(
        self,
        *,
        scheduler: type[Scheduler] | str | None = None,
        schedule: str | Path | None = None,
        max_interval: Any = None,
        concurrency: Any = None,
        autoscale: Any = None,
        loglevel: str | None = None,
        logfile: str | None = None,
        pidfile: str | Path | None = None,
        once: bool = False,
        echo: Callable[[str], object] = print,
    ) -> None:
        settings = get_settings().with_flags(
            max_interval=max_interval, concurrency=concurrency, autoscale=autoscale
        )
        if loglevel and loglevel.upper() not in logging.getLevelNamesMapping():
            raise ConfigurationError(
                f"--loglevel is {show(loglevel)}: use DEBUG, INFO, WARNING, ERROR or CRITICAL."
            )
        self._log_setup = LogSetup(loglevel and loglevel.upper(), logfile)
        self._pidfile, self._once, self._echo = pidfile, once, echo
        self._was_signalled = False
        self.service = self.Service(
            scheduler_cls=scheduler,
            schedule_filename=schedule,
            max_interval=settings.max_interval.total_seconds() if max_interval else None,
            settings=settings,
        )

    def run(self) -> None:
        try:
            self._log_setup.apply()
        except OSError as error:
            raise ConfigurationError(f"Cannot open the log file: {error}") from error
        with ExitStack() as stack:
            if self._pidfile:
                stack.enter_context(exclusive(path := Path(self._pidfile), f"the pidfile {path}"))
                stack.callback(path.unlink, missing_ok=True)
            if threading.current_thread() is threading.main_thread():
                stack.enter_context(self._as_main_program())
            self._echo(self.banner())
            if self.service.scheduler.keeps_history and (warning := sqlite_lock_warning()):
                self._echo(f"  warning    {warning}")
            if self._once:
                self.service.run_once()
            else:
                self.service.start()

    def banner(self) -> str:
        scheduler, settings = self.service.scheduler, self.service.settings
        processes = "{1} to {0}".format(*settings.autoscale) if settings.autoscale else None
        jobs, entries = len(all_jobs()), len(declared_entries())
        return (
            f"django_periodic, process {os.getpid()}\n"
            f"  scheduler  {type(scheduler).__name__} ({scheduler.info})\n"
            f"  code       {jobs} {'job' if jobs == 1 else 'jobs'}, "
            f"{entries} declared {'entry' if entries == 1 else 'entries'}\n"
            f"  pools      up to {settings.concurrency} threads, "
            f"{processes or f'up to {settings.concurrency}'} processes\n"
            f"  tick       at least every {scheduler.max_interval:g}s"
        )

    @contextmanager
    def _as_main_program(self) -> Iterator[None]:
        set_title("django_periodic: runbeat")
        settings = self.service.settings
        grace = (settings.shutdown_grace + settings.kill_grace).total_seconds() + _LAST_SYNC
        self._deadline = threading.Timer(grace, _exit_at_once, ["Shutdown took too long", 1])
        self._deadline.daemon = True
        handlers = {n: signal.signal(n, self._on_signal) for n in (signal.SIGTERM, signal.SIGINT)}
        switch_interval = sys.getswitchinterval()
        sys.setswitchinterval(min(switch_interval, SWITCH_INTERVAL))
        # The collector would walk all of Django again and again, pausing the loop each time.
        gc.freeze()
        try:
            yield
        finally:
            gc.unfreeze()
            self._deadline.cancel()
            sys.setswitchinterval(switch_interval)
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _on_signal(self, number: int, frame: object) -> None:
        if self._was_signalled:
            _exit_at_once("Second signal", 128 + number)
        self._was_signalled = True
        self.service.stop()
        self._deadline.start()


def _exit_at_once(cause: str, status: int) -> None:
    # Not through logging, whose locks the interrupted code may hold.
    os.write(2, f"{cause}; exiting at once. Unfinished runs will be marked lost.\n".encode())
    os._exit(status)
