"""Runs a store's maintenance tasks at moments when they make no run late."""

import logging
import math
from collections.abc import Callable

from django_periodic.clock import Clock
from django_periodic.core import tuning
from django_periodic.core.logs import Throttle
from django_periodic.store.base import Store, Task

logger = logging.getLogger("django_periodic")


class Maintenance:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store, self._clock = store, clock
        #: For each task that has been put off, when its patience ends.
        self._deadlines: dict[Task, float] = {}
        self._complaints = Throttle()

    def run(self, next_run_in: Callable[[], float]) -> float:
        """Do one step of each due task, and return the seconds until another is due."""
        waits = [math.inf]
        for task in self._store.tasks:
            if task.due_in() <= 0:
                now = self._clock.monotonic()
                deadline = self._deadlines.setdefault(task, now + task.patience)
                if now < deadline and next_run_in() < tuning.MAINTENANCE_MARGIN:
                    waits.append(deadline - now)
                    continue
                self._step(task)
            self._deadlines.pop(task, None)
            waits.append(task.due_in())
        return min(waits)

    def _step(self, task: Task) -> None:
        try:
            task.step()
        except self._store.errors:
            raise
        except Exception:  # one bad row must stop neither the other tasks nor the runs
            if self._complaints.allows(task):
                logger.exception("A maintenance task failed; it will be tried again.")
