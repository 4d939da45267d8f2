"""Reads and ends runs from a worker's main process, which forks its pool and must not block."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from django.db import Error, connections
from django.db.models import Q

from django_periodic import clock
from django_periodic.core.logs import log_outcome
from django_periodic.core.payloads import tail
from django_periodic.core.statuses import Status
from django_periodic.engine.runs import RunRecord
from django_periodic.models.routing import primary
from django_periodic.remote import reporting
from django_periodic.store.database import reports

logger = logging.getLogger("django_periodic")
T = TypeVar("T")

#: Seconds for which the main process tries. The run's own `report_by` covers a longer outage.
_RETRY_SECONDS = 2


def query_or_none(query: Callable[[], T]) -> T | None:
    """Return the query's answer, or None if the database gives none."""
    try:
        with _own_connection():
            return reporting.with_retries(query, _RETRY_SECONDS)
    except (Error, BlockingIOError) as error:
        logger.error("The worker could not read or write a run: %s", error)
        return None


def end_run(which: Q, ending: Callable[[RunRecord], tuple[Status, str]]) -> None:
    """End this run, if it is still open, with the status and the reason that `ending` gives."""

    def attempt() -> None:
        if run := reports.find_open(which):
            status, reason = ending(run)
            if not reporting.write(outcome := run.ended(status, clock.now(), tail(reason))):
                raise BlockingIOError(f"Run {run.id} has changed since it was read.")
            log_outcome(outcome)

    query_or_none(attempt)


@contextmanager
def _own_connection() -> Iterator[None]:
    """Use a new connection outside Django's pool, and close it.

    One that stayed would be dropped while it is idle, and a pool would be inherited by each fork.
    """
    usual = connections[alias := primary()]
    options = {key: value for key, value in usual.settings_dict["OPTIONS"].items() if key != "pool"}
    connections[alias] = own = type(usual)({**usual.settings_dict, "OPTIONS": options}, alias)
    try:
        yield
    finally:
        connections[alias] = usual
        with suppress(Error):
            own.close()
