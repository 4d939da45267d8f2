"""Gives each run a new process, as cron does. The process is started before the run is due."""

import time

from django_periodic.backends import worker
from django_periodic.backends.base import ActiveRun, BackendContext
from django_periodic.backends.child import Child, WakeupSocket
from django_periodic.backends.process import ProcessBackend
from django_periodic.core import tuning
from django_periodic.core.context import CurrentRun
from django_periodic.core.discovery import get_job
from django_periodic.signals import run_finished, run_started


class IsolatedBackend(ProcessBackend):
    """Keeps one spare child warm, and more when several runs will soon be due together."""

    name = "isolated"
    awaits_exit = True

    def __init__(self, context: BackendContext, variant: str = "") -> None:
        super().__init__(context)
        self.size, self._min_size = context.settings.concurrency, 1
        self._idle_timeout = tuning.WARM_UP_AHEAD + tuning.HOUSEKEEPING_EVERY

    def start_child(self, wakeup: WakeupSocket) -> Child:
        return Child(worker.serve_one, (), wakeup)

    def modules_for(self, job: str) -> list[str]:
        """Return the modules of the job, and of the receivers that must see its runs."""
        modules = {
            getattr(receiver, "__module__", None) or "__main__"
            for signal in (run_started, run_finished)
            for receivers in signal._live_receivers(CurrentRun)
            for receiver in receivers
        }
        return [name for name in (*sorted(modules), get_job(job).module) if name != "__main__"]

    def warm_up(self, runs: int) -> None:
        with self.lock:
            for slot in [slot for slot in self.slots if slot.active is None][:runs]:
                slot.idle_since = time.monotonic()
        self.grow(runs)

    def submit(self, runs: list[ActiveRun]) -> None:
        super().submit(runs)
        self.grow(1)
