"""Outcomes that are not in the database yet. None is dropped until it has been written."""

import logging

from django.db import DataError

from django_periodic.clock import Clock
from django_periodic.core.tickets import Ticket
from django_periodic.store import outcomes

logger = logging.getLogger("django_periodic")

#: Characters of output in one statement, well inside the smallest packet that MySQL allows.
_MOST_TEXT = 1_000_000
_MOST_RUNS = 1000


class Outbox:
    #: Seconds before trying again for outcomes whose rows somebody holds.
    RETRY_AFTER = 0.05

    def __init__(self) -> None:
        self.tickets: list[Ticket] = []
        self._retry_at = 0.0

    def __bool__(self) -> bool:
        return bool(self.tickets)

    def add(self, tickets: list[Ticket]) -> None:
        if tickets:
            self.tickets += tickets
            self._retry_at = float("-inf")

    def is_due(self, monotonic: float) -> bool:
        return bool(self.tickets) and monotonic >= self._retry_at

    def write(self, clock: Clock) -> bool:
        """Write what can be written. True if some run may now start."""
        made_work = False
        for batch in self._batches():
            try:
                receipt = outcomes.record(batch, clock.now())
            except DataError as error:  # such as an emoji for a column that cannot hold one
                logger.warning("Recording outcomes in ASCII, as the database says: %s", error)
                receipt = outcomes.record(list(map(_in_ascii, batch)), clock.now())
            written = set(batch).difference(receipt.deferred)
            self.tickets = [ticket for ticket in self.tickets if ticket not in written]
            made_work |= receipt.made_work
        self._retry_at = clock.monotonic() + self.RETRY_AFTER
        return made_work

    def _batches(self) -> list[list[Ticket]]:
        batches: list[list[Ticket]] = []
        size = 0
        for ticket in self.tickets:
            if not batches or size > _MOST_TEXT or len(batches[-1]) == _MOST_RUNS:
                batches.append([])
                size = 0
            batches[-1].append(ticket)
            size += len(ticket.output) + len(ticket.error)
            size += 0 if ticket.result is None else len(str(ticket.result))
        return batches


def _in_ascii(ticket: Ticket) -> Ticket:
    for name in ("output", "error", "reason"):
        setattr(ticket, name, getattr(ticket, name).encode("ascii", "backslashreplace").decode())
    if not str(ticket.result).isascii():
        ticket.result = ascii(ticket.result)
    return ticket
