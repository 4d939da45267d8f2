"""Liveness and readiness of one node."""

import time
from collections.abc import Callable
from typing import NamedTuple

from django_periodic.beat import Service
from django_periodic.models import Entry, Node, Run
from django_periodic.monitoring.bounded import BoundedQuery, NoAnswerError
from django_periodic.monitoring.liveness import longest_silence, scheduler_of
from django_periodic.store.database.sql import rows

QUERY_TIMEOUT = 2


class Verdict(NamedTuple):
    is_ok: bool
    #: For whoever can reach the port, so it never quotes the database's errors.
    text: str


def touch_tables() -> None:
    """Each table that the loop needs, since a lock on any one of them stops it."""
    for model in (Node, Entry, Run):
        rows(model).filter(pk=0).exists()


class Probes:
    def __init__(self, service: Service, monotonic: Callable[[], float] = time.monotonic) -> None:
        self._service, self._monotonic = service, monotonic
        self._database = BoundedQuery(touch_tables, QUERY_TIMEOUT)
        self._started_at = monotonic()
        self._database_failed_at = float("-inf")

    @property
    def silence(self) -> float:
        """Seconds since the loop last came round."""
        ticked_at = self._service.ticked_at
        return self._monotonic() - (self._started_at if ticked_at is None else ticked_at)

    def liveness(self) -> Verdict:
        """False only where a restart would help."""
        patience = longest_silence(self._service)
        if self._service.is_stopping:
            return Verdict(True, "Shutting down.")
        if self.silence <= patience:
            return Verdict(True, "Alive.")
        # A query to a frozen database holds the loop up too, and for a moment after it thaws.
        if self._is_database_down() or self._monotonic() - self._database_failed_at <= patience:
            return Verdict(True, "Waiting for the database.")
        return self._stuck()

    def readiness(self) -> Verdict:
        scheduler = scheduler_of(self._service)
        if self._service.is_stopping:
            return Verdict(False, "Shutting down.")
        if scheduler is None or self._service.ticked_at is None:
            return Verdict(False, "Starting.")
        if scheduler.outage.cause:
            return Verdict(False, f"{scheduler.store_name} is failing; the log says why.")
        if self._is_database_down():
            return Verdict(False, "The database does not answer.")
        if self.silence > longest_silence(self._service):
            return self._stuck()
        return Verdict(True, "Ready.")

    def _stuck(self) -> Verdict:
        return Verdict(False, f"The loop has not ticked for {self.silence:.0f}s.")

    def _is_database_down(self) -> bool:
        if (scheduler := scheduler_of(self._service)) and not scheduler.keeps_history:
            return False
        try:
            self._database.ask()
        except NoAnswerError:
            self._database_failed_at = self._monotonic()
            return True
        return False
