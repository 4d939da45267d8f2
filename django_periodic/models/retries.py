"""Marks an entry as failing when the retry that was to mend its failure is called off."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from django.apps import apps
from django.db.models import Q, QuerySet, Value
from django.db.models.functions import Greatest

from django_periodic.core.statuses import FAILURES, Status
from django_periodic.core.tuning import BATCH_ROWS
from django_periodic.models.guards import unindexed
from django_periodic.models.routing import primary


def count_failures(run_ids: Collection[int | None], now: datetime) -> None:
    """Mark the entries of these failed runs as failing, since their retries will not be made.

    An entry whose last run has succeeded is left alone. The streak only starts here, because a node
    pauses an entry when it sees the streak reach `pause_after_failures`.
    """
    ids = [pk for pk in run_ids if pk]
    for start in range(0, len(ids), BATCH_ROWS):
        failed = _rows("Run").filter(pk__in=ids[start : start + BATCH_ROWS], status__in=FAILURES)
        own = _rows("Entry").filter(pk__in=list(failed.values_list("entry", flat=True)))
        has_succeeded = Q(last_status__in=(Status.SUCCEEDED, Status.SENT))
        own.filter(unindexed(~has_succeeded, failing_since=None)).update(
            failing_since=now, failure_streak=Greatest("failure_streak", Value(1))
        )


def _rows(model: str) -> QuerySet[Any]:
    """Find a model by its name, since both models import this module."""
    rows: QuerySet[Any] = QuerySet(apps.get_model("django_periodic", model), using=primary())
    return rows
