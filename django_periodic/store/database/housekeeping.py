"""The work that a node does once a minute, in steps that are small enough to fit between runs."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from django_periodic.core import tuning
from django_periodic.core.discovery import all_jobs
from django_periodic.engine.planning import TOLERATED_ROLLBACK
from django_periodic.engine.runs import RunRecord
from django_periodic.store.base import StoreContext
from django_periodic.store.database import chains, entries, pruning


class Housekeeping:
    """Warms up backends, checks planned times and the links of chains, and prunes history."""

    def __init__(self, context: StoreContext) -> None:
        self._context, self._clock = context, context.clock
        self._grown: set[int] = set()
        self._pass: Iterator[None] | None = None
        self._due_at, self._steps_owed = self._clock.monotonic(), 0.0
        self._started_at = self._checked_until = self._clock.now()
        #: How far the wall clock was ahead of the monotonic one at the last pass, and when trusted.
        self._gap = self._trusted_gap = self._started_at.timestamp() - self._due_at
        self._jumped_at = -math.inf

    def note_growth(self, runs: Sequence[RunRecord]) -> None:
        """Note which entries have new history. One that is forgotten will come up again."""
        self._steps_owed += len(runs) / tuning.RUNS_PER_PRUNING_STEP if self._pass else 0
        if len(self._grown) < tuning.MOST_GROWN_ENTRIES:
            self._grown.update(run.entry_id for run in runs if run.entry_id)

    def due_in(self) -> float:
        """Return the seconds until the next step. A new pass is not worth waking up for."""
        left = self._due_at - self._clock.monotonic()
        return left if self._pass or left <= 0 else math.inf

    def owed_step_in(self) -> float:
        """Return zero if pruning has fallen a step behind the runs, and otherwise infinity."""
        return 0 if self._pass and self._steps_owed >= 1 else math.inf

    def keep_pace(self) -> None:
        """Take the steps that the latest runs have earned, so that no load outgrows pruning."""
        while not self.owed_step_in():
            self.step()

    def step(self) -> None:
        self._steps_owed = max(self._steps_owed - 1, 0)
        # An error abandons the pass, and the next one starts over.
        steps, self._pass = self._pass or self._steps(), None
        self._due_at = self._clock.monotonic() + tuning.HOUSEKEEPING_EVERY
        for _ in steps:
            self._pass, self._due_at = steps, self._clock.monotonic() + tuning.HOUSEKEEPING_PAUSE
            return

    def _steps(self) -> Iterator[None]:
        settings, now = self._context.settings, self._clock.now()
        self._warm_up_backends(now)
        until = now + tuning.ZONE_CHECK_AHEAD + timedelta(seconds=self._context.longest_wait())
        for _ in entries.replan_moved(self._checked_until, until, planned_by=self._started_at):
            self._context.wake()
            yield
        self._checked_until = until
        for _ in chains.review():
            self._context.wake()
            yield
        if self._trusts_clock(now):
            grown, self._grown = sorted(self._grown), set()
            yield from pruning.by_age(now - settings.keep_runs)
            yield from pruning.log(now - settings.keep_runs)
            yield from pruning.by_count(grown, settings.keep_runs_per_entry, now)

    def _warm_up_backends(self, now: datetime) -> None:
        """Tell each backend how many of its entries will soon be due in the same second."""
        ahead = timedelta(seconds=tuning.WARM_UP_AHEAD + self._context.longest_wait())
        together: Counter[tuple[str, datetime]] = Counter()
        for entry in entries.planned_between(now, now + ahead):
            if entry.next_run_at and (job := all_jobs().get(entry.fields["job"])):
                backend = job.policy(entry.fields).backend
                together[key := (backend, entry.next_run_at.replace(microsecond=0))] += 1
                self._context.backends.warm_up((job.name, backend), together[key])

    def _trusts_clock(self, now: datetime) -> bool:
        """Whether to prune by this time. A clock that has jumped far ahead must stay there first.

        If it is wrong, pruning would delete the history that says where each entry can resume.
        """
        gap = now.timestamp() - (monotonic := self._clock.monotonic())
        far = TOLERATED_ROLLBACK.total_seconds()
        if gap - self._gap > far:
            self._jumped_at = monotonic
        self._gap, is_recent = gap, monotonic - self._jumped_at < tuning.PRUNING_PAUSE_AFTER_JUMP
        if is_recent and gap - self._trusted_gap > far:
            return False
        self._trusted_gap = gap
        return True
