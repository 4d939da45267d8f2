"""Gives a running job the details of its own run."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any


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
    _is_cancelled: Callable[[], bool] = field(repr=False)

    @property
    def cancelled(self) -> bool:
        """Whether the job has been asked to stop."""
        return self._is_cancelled()


active_run: ContextVar[CurrentRun | None] = ContextVar("django_periodic_run", default=None)


def current_run() -> CurrentRun | Any:
    """Return the run that this code is part of, or None if the job was called directly.

    The annotation has `Any` in place of None, so that type checkers do not demand a check for None
    in code that only ever runs as a job.
    """
    return active_run.get()
