"""Test your jobs and schedules with a manual clock, no thread and no sleep."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, Self

from django_periodic import clock as clocks
from django_periodic.backends.connections import transaction_depths
from django_periodic.backends.inline import InlineBackend
from django_periodic.beat import DatabaseScheduler
from django_periodic.beat.scheduler import DueRun
from django_periodic.core.conf import get_settings
from django_periodic.core.context import CurrentRun, active_run
from django_periodic.core.declarations import declared_families
from django_periodic.core.payloads import to_json
from django_periodic.core.tracking import Tracker
from django_periodic.core.validation import to_instant
from django_periodic.core.wording import install_hint
from django_periodic.errors import ConfigurationError, PeriodicError
from django_periodic.models import Run
from django_periodic.models.routing import primary
from django_periodic.schedules import parse_duration
from django_periodic.store.database import polling

__all__ = ["ManualScheduler", "running"]

_MOST_TICKS_AT_ONE_INSTANT = 100_000
_KEEP_EVERYTHING: dict[str, Any] = {"keep_runs": timedelta(36500), "keep_runs_per_entry": 2**31}


class _SteppedScheduler(DatabaseScheduler):
    """Says exactly when it is next needed, so that a quiet month takes one step."""

    started: list[int]
    #: Only a job can add objects while the clock moves, so families are refreshed only after one.
    _refresh_at: datetime | None = None

    def apply_entry(self, entry: DueRun) -> None:
        self.started.append(entry.id)
        if not self._refresh_at and declared_families():
            self._refresh_at = self.clock.now() + self.settings.refresh_every
        super().apply_entry(entry)

    def tick_until_idle(self) -> datetime | None:
        """Tick until nothing more happens at this instant; return the next that matters."""
        if self._refresh_at and self._refresh_at <= self.clock.now():
            self._refresh_at = None
            self._store.refresh_soon()
        for _ in range(_MOST_TICKS_AT_ONE_INSTANT):
            wait = self.tick()
            if not self.wakeup.wait(0) and wait:
                instants = [polling.next_instant(self.clock.now()), self._refresh_at]
                instants += [stoppage.until for stoppage in self.stoppages]
                return min(filter(None, instants), default=None)
        raise PeriodicError("Jobs keep enqueueing jobs that are due at once.")

    def _note_outage(self, error: Exception) -> None:
        raise error


class _TravellingClock(clocks.ManualClock):
    """A manual clock that takes the whole process along, through time-machine."""

    _traveller: Any = None

    @contextmanager
    def travelling(self) -> Iterator[None]:
        try:
            import time_machine
        except ImportError:
            hint = install_hint("testing")
            raise ConfigurationError(f"travel=True needs time-machine. {hint}") from None
        # As a timestamp, since a datetime in UTC would also change the process's time zone.
        with time_machine.travel(self.now().timestamp(), tick=False) as self._traveller:
            yield
        self._traveller = None

    def advance(self, duration: timedelta) -> None:
        super().advance(duration)
        if self._traveller:
            self._traveller.move_to(self.now().timestamp())


class ManualScheduler:
    """The real database scheduler, on a clock that you move, running jobs on your thread.

    Use it as a context manager: inside, all of django_periodic reads its clock. With `travel`, so
    do `timezone.now()` and `datetime.now()`.
    """

    def __init__(self, start: datetime | str | None = None, *, travel: bool = False) -> None:
        kind = _TravellingClock if travel else clocks.ManualClock
        self._clock = kind(to_instant(start) if start else clocks.now())
        self._exit = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(clocks.use(self._clock))
            if isinstance(self._clock, _TravellingClock):
                stack.enter_context(self._clock.travelling())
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
        scheduler._store.refresh_soon()
        while (due := scheduler.tick_until_idle()) and due <= end:
            self._clock.advance(due - self.now)
        self._clock.advance(end - self.now)
        runs = Run.objects.using(primary()).in_bulk(scheduler.started)
        return [runs[pk] for pk in scheduler.started if pk in runs]

    def skip(self, duration: timedelta | float | str) -> None:
        """Let time pass as if no scheduler were running, to see what `catch_up` does next."""
        self._clock.advance(parse_duration(duration))


@contextmanager
def running(
    *,
    id: int = 1,
    entry_name: str = "",
    job: str = "",
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    trigger: str = "schedule",
    scheduled_for: datetime | str | None = None,
    attempt: int = 1,
    cancelled: bool = False,
    cursor: Any = None,
    last_success: datetime | str | None = None,
    previous_occurrence: datetime | str | None = None,
) -> Iterator[CurrentRun]:
    """Give a job that is called directly a `current_run()` with these fields. Nothing is stored."""
    previous = to_instant(previous_occurrence) if previous_occurrence else None
    tracker = Tracker(to_json(cursor, tagged=True))
    tracker.checkpoints.outer_depths = transaction_depths()
    run = CurrentRun(
        id=id,
        entry_name=entry_name,
        job=job,
        args=list(args),
        kwargs=dict(kwargs or {}),
        trigger=trigger,
        scheduled_for=to_instant(scheduled_for) if scheduled_for else clocks.now(),
        attempt=attempt,
        last_success=to_instant(last_success) if last_success else None,
        _is_cancelled=lambda: cancelled,
        _find_previous=lambda: previous,
        _tracker=tracker,
    )
    token = active_run.set(run)
    try:
        yield run
    finally:
        active_run.reset(token)
        tracker.checkpoints.close()
