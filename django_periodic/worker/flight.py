"""A run between the commit of its start and the report of its end."""

from dataclasses import dataclass
from datetime import datetime

from django_periodic.core.statuses import Status
from django_periodic.core.tickets import Ticket


@dataclass(slots=True, eq=False)
class Flight:
    ticket: Ticket
    start_at: datetime
    #: Its start on the monotonic clock.
    expected: float
    #: When a thread took it up, on the same clock.
    began: float = 0
    #: The share of a slot that it was given.
    weight: float = 1.0
    #: Set to stop it: the status that it then ends in, and why.
    halt: tuple[Status, str] | None = None

    def is_halted(self) -> bool:
        return self.halt is not None
