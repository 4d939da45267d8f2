"""Test your jobs and schedules with a manual clock, no thread and no sleep."""

from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, Self

from django_periodic import clock as clocks
from django_periodic.backends.inline import InlineBackend
from django_periodic.beat import DatabaseScheduler
from django_periodic.beat.scheduler import DueRun
from django_periodic.core.conf import get_settings
from django_periodic.core.validation import to_instant
from django_periodic.errors import PeriodicError
from django_periodic.models import Run
from django_periodic.models.routing import primary
from django_periodic.schedules import parse_duration
from django_periodic.store.database import polling

__all__ = ["ManualScheduler"]

_MOST_TICKS_AT_ONE_INSTANT = 100_000
_KEEP_EVERYTHING: dict[str, Any] = {"keep_runs": timedelta(36500), "keep_runs_per_entry": 2**31}


class _SteppedScheduler(DatabaseScheduler):
    """Says exactly when it is next needed, so that a quiet month takes one step."""

    started: list[int]

    def apply_entry(self, entry: DueRun) -> None:
        self.started.append(entry.id)
        super().apply_entry(entry)

    def tick_until_idle(self) -> datetime | None:
        """Tick until nothing more happens at this instant; return the next that matters."""
        for _ in range(_MOST_TICKS_AT_ONE_INSTANT):
            wait = self.tick()
            if not self.wakeup.wait(0) and wait:
                ends = self.stoppage and self.stoppage.until
                return min(
                    filter(None, [polling.next_instant(self.clock.now()), ends]), default=None
                )
        raise PeriodicError("Jobs keep enqueueing jobs that are due at once.")

    def _note_outage(self, error: Exception) -> None:
        raise error


class ManualScheduler:
    """The real database scheduler, on a clock that you move, running jobs on your thread.

    Use it as a context manager: inside, all of django_periodic reads its clock.
    """

    def __init__(self, start: datetime | str | None = None) -> None:
        self._clock = clocks.ManualClock(to_instant(start) if start else clocks.now())
        self._exit = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(clocks.use(self._clock))
            settings = replace(get_settings(), **_KEEP_EVERYTHING)
            self._scheduler = _SteppedScheduler(settings=settings, sole_backend=InlineBackend)
            stack.callback(self._scheduler.close)
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._exit.close()

    @property
    def now(self) -> datetime:
        return self._clock.now()

    def run_due(self) -> list[Run]:
        """Run what is due, without moving the clock."""
        return self.advance_to(self.now)

    def advance(self, duration: timedelta | float | str) -> list[Run]:
        """Let time pass, running each job on its instant. Returns the runs that were started."""
        return self.advance_to(self.now + parse_duration(duration))

    def advance_to(self, instant: datetime | str) -> list[Run]:
        if (end := to_instant(instant)) < self.now:
            raise ValueError(f"{end} is before the clock, which stands at {self.now}.")
        scheduler = self._scheduler
        scheduler.started = []
        while (due := scheduler.tick_until_idle()) and due <= end:
            self._clock.advance(due - self.now)
        self._clock.advance(end - self.now)
        runs = Run.objects.using(primary()).in_bulk(scheduler.started)
        return [runs[pk] for pk in scheduler.started if pk in runs]

    def skip(self, duration: timedelta | float | str) -> None:
        """Let time pass as if no scheduler were running, to see what `catch_up` does next."""
        self._clock.advance(parse_duration(duration))
