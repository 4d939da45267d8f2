"""The scheduler as a program: options, logging, the pidfile and the banner."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from django_periodic.backends.log_setup import LogSetup
from django_periodic.backends.spawning import set_title
from django_periodic.beat.program import as_main_program
from django_periodic.beat.scheduler import Scheduler
from django_periodic.beat.service import Service
from django_periodic.core.conf import get_settings
from django_periodic.core.declarations import declared_entries, declared_families
from django_periodic.core.discovery import distinct_jobs
from django_periodic.core.locks import exclusive
from django_periodic.core.queues import describe_served
from django_periodic.core.wording import show
from django_periodic.errors import ConfigurationError
from django_periodic.models.routing import sqlite_lock_warning


class Beat:
    """Reads options, builds a `Service`, and runs it as this process's main task."""

    Service = Service

    def __init__(
        self,
        *,
        scheduler: type[Scheduler] | str | None = None,
        schedule: str | Path | None = None,
        max_interval: Any = None,
        queues: Any = None,
        concurrency: Any = None,
        autoscale: Any = None,
        loglevel: str | None = None,
        logfile: str | None = None,
        pidfile: str | Path | None = None,
        once: bool = False,
        echo: Callable[[str], object] = print,
    ) -> None:
        settings = get_settings().with_flags(
            max_interval=max_interval, queues=queues, concurrency=concurrency, autoscale=autoscale
        )
        if loglevel and loglevel.upper() not in logging.getLevelNamesMapping():
            raise ConfigurationError(
                f"--loglevel is {show(loglevel)}: use DEBUG, INFO, WARNING, ERROR or CRITICAL."
            )
        self._log_setup = LogSetup(loglevel and loglevel.upper(), logfile)
        self._pidfile, self._once, self._echo = pidfile, once, echo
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
                set_title("django_periodic: runbeat")
                stack.enter_context(as_main_program(self.service))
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
        jobs, entries = len(distinct_jobs()), len(declared_entries()) + len(declared_families())
        return (
            f"django_periodic, process {os.getpid()}\n"
            f"  scheduler  {type(scheduler).__name__} ({scheduler.info})\n"
            f"  code       {jobs} {'job' if jobs == 1 else 'jobs'}, "
            f"{entries} declared {'entry' if entries == 1 else 'entries'}\n"
            f"  pools      up to {settings.concurrency} threads, "
            f"{processes or f'up to {settings.concurrency}'} processes, "
            f"{settings.async_concurrency:,} async runs\n"
            f"  queues     {describe_served(settings.queues)}\n"
            f"  tick       at least every {scheduler.max_interval:g}s"
        )
