"""The liveness and readiness probes of one node."""

import time
from collections.abc import Callable
from typing import NamedTuple

from django_periodic.beat import Service
from django_periodic.models import Entry, Node, Run
from django_periodic.monitoring.bounded import BoundedQuery, NoAnswerError
from django_periodic.monitoring.liveness import max_tick_age, scheduler_of
from django_periodic.store.database.sql import rows

QUERY_TIMEOUT = 2


class ProbeResult(NamedTuple):
    """Whether a probe passed, and the text of its response."""

    is_ok: bool
    #: Anyone who can reach the port can read this, so it never quotes the database's errors.
    text: str


def touch_tables() -> None:
    """Query each table that the loop needs, since a lock on any one of them stops it."""
    for model in (Node, Entry, Run):
        rows(model).filter(pk=0).exists()


class Probes:
    """Answers the probes from the age of the last tick and the state of the database."""

    def __init__(self, service: Service, monotonic: Callable[[], float] = time.monotonic) -> None:
        self._service, self._monotonic = service, monotonic
        self._database = BoundedQuery(touch_tables, QUERY_TIMEOUT)
        self._started_at = monotonic()
        self._database_failed_at = float("-inf")

    @property
    def tick_age(self) -> float:
        """The seconds since the loop last ticked, or since the start if it has not ticked yet."""
        ticked_at = self._service.ticked_at
        return self._monotonic() - (self._started_at if ticked_at is None else ticked_at)

    def liveness(self) -> ProbeResult:
        """Report whether the node is alive. The probe fails only when a restart would help."""
        max_age = max_tick_age(self._service)
        if self._service.is_stopping:
            return ProbeResult(True, "Shutting down.")
        if self.tick_age <= max_age:
            return ProbeResult(True, "Alive.")
        # A query to a frozen database holds the loop up too, and for a moment after it thaws.
        if self._is_database_down() or self._monotonic() - self._database_failed_at <= max_age:
            return ProbeResult(True, "Waiting for the database.")
        return self._stuck()

    def readiness(self) -> ProbeResult:
        """Report whether the loop is ticking, its store works and it is not shutting down."""
        scheduler = scheduler_of(self._service)
        if self._service.is_stopping:
            return ProbeResult(False, "Shutting down.")
        if scheduler is None or self._service.ticked_at is None:
            return ProbeResult(False, "Starting.")
        if scheduler.outage.cause:
            return ProbeResult(False, f"{scheduler.store_name} is failing; the log says why.")
        if scheduler.refusal:
            return ProbeResult(False, "The database is another environment's; the log says more.")
        if self._is_database_down():
            return ProbeResult(False, "The database does not answer.")
        if self.tick_age > max_tick_age(self._service):
            return self._stuck()
        return ProbeResult(True, "Ready.")

    def _stuck(self) -> ProbeResult:
        return ProbeResult(False, f"The loop has not ticked for {self.tick_age:.0f}s.")

    def _is_database_down(self) -> bool:
        if (scheduler := scheduler_of(self._service)) and not scheduler.keeps_history:
            return False
        try:
            self._database.ask()
        except NoAnswerError:
            self._database_failed_at = self._monotonic()
            return True
        return False
