"""What a running job can learn about its own run."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any


@dataclass(frozen=True, kw_only=True, slots=True)
class CurrentRun:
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
    """The run that this code is part of; None in a plain call.

    `Any` stands for that None, so that a job which only runs as one need not check for it.
    """
    return active_run.get()
