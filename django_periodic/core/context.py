"""Gives a running job the details of its own run."""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any, TypeVar

from django_periodic.core.tracking import Tracker

if TYPE_CHECKING:
    from django.db.models import Manager, Model, QuerySet

    from django_periodic.engine.runs import RunRecord

_Row = TypeVar("_Row", bound="Model")


@dataclass(frozen=True, kw_only=True, slots=True)
class CurrentRun:
    """The details of a run, as `current_run()` gives them to its job."""

    #: The `Run`'s primary key; just a serial number under the schedulers that keep no history.
    id: int
    entry_name: str
    job: str
    args: list[Any]
    kwargs: dict[str, Any]
    trigger: str
    scheduled_for: datetime
    attempt: int
    #: The latest `scheduled_for` of its entry that had succeeded when it started, backfills aside.
    last_success: datetime | None = None
    _is_cancelled: Callable[[], bool] = field(repr=False)
    _find_previous: Callable[[], datetime | None] = field(default=lambda: None, repr=False)
    _tracker: Tracker = field(default_factory=Tracker, repr=False)
    _record: "RunRecord | None" = field(default=None, repr=False)

    @property
    def cancelled(self) -> bool:
        """Whether the job has been asked to stop."""
        return self._is_cancelled()

    @property
    def previous_occurrence(self) -> datetime | None:
        """The instant of its entry's schedule before `scheduled_for`, whether or not that ran."""
        return self._find_previous()

    @property
    def cursor(self) -> Any:
        """The last checkpoint of this run, or of the one that it continues or retries."""
        return self._tracker.cursor

    def progress(
        self, done: float | Decimal, total: float | Decimal | None = None, note: str = ""
    ) -> None:
        """Say how far the job has come. It makes no query, so call it as often as you like."""
        self._tracker.progress(done, total, note)

    def checkpoint(self, cursor: Any) -> None:
        """Say where the work can go on from. The run ends here if its node is shutting down."""
        self._tracker.checkpoint(cursor)

    def iterate(self, rows: "QuerySet[_Row] | Manager[_Row]") -> Iterator[_Row]:
        """Yield the rows that are not done yet, by primary key, with a checkpoint after each.

        A row counts as done when the next one is asked for, so do not read ahead.
        """
        return self._tracker.iterate(rows)


active_run: ContextVar[CurrentRun | None] = ContextVar("django_periodic_run", default=None)


def current_run() -> CurrentRun | Any:
    """Return the run that this code is part of, or None if the job was called directly.

    The annotation has `Any` in place of None, so that type checkers do not demand a check for None
    in code that only ever runs as a job.
    """
    return active_run.get()
