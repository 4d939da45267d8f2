"""The loop."""

import logging
import threading
import time
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from django.db import connections, reset_queries
from django.utils.module_loading import import_string

from django_periodic.beat.database import DatabaseScheduler
from django_periodic.beat.persistent import PersistentScheduler
from django_periodic.beat.scheduler import Scheduler
from django_periodic.core.conf import Settings, get_settings
from django_periodic.core.wording import show, suggest
from django_periodic.errors import ConfigurationError, PeriodicError
from django_periodic.signals import beat_embedded_init, beat_init

logger = logging.getLogger("django_periodic")

_BUILT_IN = {"database": DatabaseScheduler, "shelve": PersistentScheduler, "memory": Scheduler}


def find_scheduler(name: str) -> type[Scheduler]:
    """By built-in alias, entry point or dotted path."""
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    from importlib.metadata import entry_points  # slow to import, and seldom needed

    aliases = entry_points(group="django_periodic.schedulers")
    try:
        is_alias = name in aliases.names
        found = aliases[name].load() if is_alias else import_string(name.replace(":", "."))
    except (ImportError, ValueError, TypeError) as error:
        hint = suggest(name, {*_BUILT_IN, *aliases.names})
        raise ConfigurationError(f"There is no scheduler {show(name)}: {error}.{hint}") from error
    if not (isinstance(found, type) and issubclass(found, Scheduler)):
        raise ConfigurationError(
            f"{show(name)} is not a subclass of django_periodic.beat.Scheduler."
        )
    return found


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
        self._has_stopped = threading.Event()

    @cached_property
    def scheduler(self) -> Scheduler:
        return self.get_scheduler()

    @property
    def is_stopping(self) -> bool:
        return self._is_stopping

    def get_scheduler(self, lazy: bool = False) -> Scheduler:
        choice = self.scheduler_cls or self.settings.scheduler
        scheduler_cls = find_scheduler(choice) if isinstance(choice, str) else choice
        return scheduler_cls(settings=self.settings, max_interval=self.max_interval, lazy=lazy)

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
                    if scheduler.problems:
                        raise PeriodicError(f"Due runs are left: {' '.join(scheduler.problems)}")
                    return
                if not scheduler.outage.cause:
                    patience = time.monotonic() + self.settings.dead_after.total_seconds()
                elif time.monotonic() > patience:
                    raise PeriodicError(f"{scheduler.store_name} failed: {scheduler.outage.cause}")
                scheduler.alarm.wait(wait)

    def stop(self, wait: bool = False) -> None:
        """May be called from any thread or a signal handler."""
        self._is_stopping = True
        if "scheduler" in vars(self):
            self.scheduler.alarm.ring()
        if wait:
            self._has_stopped.wait()

    def _step(self) -> None:
        scheduler = self.scheduler
        wait = scheduler.tick()
        wake_at = time.monotonic() + wait
        scheduler.sync_if_due()
        if self.ticked_at is None:
            logger.info("The scheduler is ready.")
        self.ticked_at = time.monotonic()
        reset_queries()  # DEBUG=True keeps every query
        scheduler.alarm.wait(wake_at - time.monotonic())

    def _running(self, embedded: bool) -> ExitStack:
        """Start everything in order. Whatever started is stopped in reverse, come what may."""
        with ExitStack() as stack:
            stack.callback(self._has_stopped.set)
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
