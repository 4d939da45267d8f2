"""The loop that ticks a scheduler, and starts and stops what runs beside it."""

import logging
import threading
import time
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from django.db import connections, reset_queries

from django_periodic.backends.spawning import refuse_unguarded_main
from django_periodic.beat.scheduler import Scheduler
from django_periodic.core.conf import Settings, get_settings
from django_periodic.core.schedulers import find_scheduler
from django_periodic.errors import PeriodicError
from django_periodic.signals import beat_embedded_init, beat_init

logger = logging.getLogger("django_periodic")


def _close_own_connections() -> None:
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:  # else it is the caller's
            connection.close()


class Service:
    """Ticks a scheduler until it is told to stop."""

    #: A class, alias or dotted path; the SCHEDULER setting if left None.
    scheduler_cls: type[Scheduler] | str | None = None

    def __init__(
        self,
        *,
        scheduler_cls: type[Scheduler] | str | None = None,
        max_interval: float | None = None,
        schedule_filename: str | Path | None = None,
        settings: Settings | None = None,
    ) -> None:
        self.settings = settings or get_settings()
        if schedule_filename:
            self.settings = replace(self.settings, schedule_file=str(schedule_filename))
        self.scheduler_cls = scheduler_cls or self.scheduler_cls or self.settings.scheduler
        self.max_interval = max_interval
        #: When the loop last came round, on the monotonic clock; it does so in an outage too.
        self.ticked_at: float | None = None
        self._parts: list[AbstractContextManager[Any]] = []
        self._is_stopping = False
        #: The loop's thread holds it from the start until everything has stopped.
        self._running_lock = threading.RLock()

    @cached_property
    def scheduler(self) -> Scheduler:
        return self.get_scheduler()

    @property
    def is_stopping(self) -> bool:
        return self._is_stopping

    def get_scheduler(self, lazy: bool = False) -> Scheduler:
        choice = self.scheduler_cls or self.settings.scheduler
        cls: type[Scheduler] = find_scheduler(choice) if isinstance(choice, str) else choice
        return cls(settings=self.settings, max_interval=self.max_interval, lazy=lazy)

    def add_part(self, part: AbstractContextManager[Any]) -> None:
        """Run something beside the loop. Parts start in order, and stop in reverse."""
        self._parts.append(part)

    def start(self, *, embedded: bool = False) -> None:
        """Run the loop on this thread until `stop()`."""
        with self._running(embedded):
            while not self._is_stopping:
                self._step()

    def run_once(self) -> None:
        """Run what is due now, wait for it, and return."""
        with self._running(embedded=False):
            scheduler = self.scheduler
            scheduler.until = scheduler.clock.now()
            patience = time.monotonic() + self.settings.dead_after.total_seconds()
            while not self._is_stopping:
                wait = scheduler.tick()
                self.ticked_at = time.monotonic()
                if scheduler.sync_if_due() and scheduler.is_idle:
                    if scheduler.refusal:
                        raise PeriodicError(scheduler.refusal)
                    if scheduler.problems:
                        raise PeriodicError(f"Due runs are left: {' '.join(scheduler.problems)}")
                    return
                if not scheduler.outage.cause:
                    patience = time.monotonic() + self.settings.dead_after.total_seconds()
                elif time.monotonic() > patience:
                    raise PeriodicError(f"{scheduler.store_name} failed: {scheduler.outage.cause}")
                scheduler.wakeup.wait(wait)

    def stop(self, wait: bool = False) -> None:
        """Ask the loop to stop. It may be called from any thread, or from a signal handler."""
        self._is_stopping = True
        if "scheduler" in vars(self):
            self.scheduler.wakeup.set()
        if wait:
            with self._running_lock:
                pass

    def _step(self) -> None:
        scheduler = self.scheduler
        wait = scheduler.tick()
        wake_at = time.monotonic() + wait
        if wait:  # otherwise the next claim stores the outcomes, in its own transaction
            scheduler.sync_if_due()
        if self.ticked_at is None:
            logger.info("The scheduler is ready.")
        self.ticked_at = time.monotonic()
        reset_queries()  # DEBUG=True keeps every query
        scheduler.wakeup.wait(wake_at - time.monotonic())

    def _running(self, embedded: bool) -> ExitStack:
        """Start everything in order, and return the stack that stops it all in reverse."""
        refuse_unguarded_main()
        with ExitStack() as stack:
            stack.enter_context(self._running_lock)
            stack.callback(_close_own_connections)
            scheduler = self.scheduler
            # Parts such as alerts outlast the last sync, so that they see its outcomes.
            parts = stack.enter_context(ExitStack())
            stack.callback(scheduler.close)
            beat_init.send(self)
            if embedded:
                beat_embedded_init.send(self)
            for part in (*scheduler.parts(), *self._parts):
                parts.enter_context(part)
            stack.callback(scheduler.drain)
            return stack.pop_all()
