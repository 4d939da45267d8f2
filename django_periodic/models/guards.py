"""Conditions for a statement that changes a row only if it is still in some state."""

from typing import Any

from django.db.models import Case, Q, When


def unindexed(*conditions: Q, **lookups: Any) -> Case:
    """Return a filter that no index can answer, so that the rows are found by their ids alone.

    Given `id = 1 AND status = 'running'`, MariaDB may lock the index of statuses before the row.
    That deadlocks with a node, which has locked the row and goes on to change its status. Without
    statistics, PostgreSQL may read all the runs that have the status.
    """
    return Case(When(Q(*conditions, **lookups), then=True), default=False)
