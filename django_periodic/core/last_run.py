"""An entry's last-run state, and how an outcome changes it."""

from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from typing import Any

from django_periodic.core.statuses import FAILURES, Status
from django_periodic.core.tickets import Ticket

_FAR_AHEAD = timedelta(hours=1)


@dataclass(slots=True)
class LastRun:
    last_run_at: datetime | None = None
    last_status: str = ""
    run_count: int = 0
    failure_streak: int = 0
    failing_since: datetime | None = None

    def note(self, ticket: Ticket, *, is_correction: bool = False, is_final: bool = True) -> None:
        """Take in an ended run. A failure counts against the entry once no retry is to come."""
        if ticket.status in (Status.SKIPPED, Status.EXPIRED):
            return
        self.run_count += not is_correction
        began = ticket.started_at or ticket.due_at
        is_latest = self.last_run_at is None or began >= self.last_run_at
        # A start time from a clock that has since been set back must not win for ever.
        ended = ticket.finished_at
        is_from_future = self.last_run_at and ended and self.last_run_at - ended > _FAR_AHEAD
        if is_latest or is_from_future:
            self.last_run_at, self.last_status = began, str(ticket.status)
        elif is_correction:
            return
        if ticket.status in (Status.SUCCEEDED, Status.SENT):
            self.failure_streak, self.failing_since = 0, None
        elif ticket.status in FAILURES and is_final:
            self.failure_streak = max(self.failure_streak + (not is_correction), 1)
            self.failing_since = self.failing_since or ended

    def columns(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in LAST_RUN_COLUMNS}


LAST_RUN_COLUMNS = tuple(column.name for column in fields(LastRun))
