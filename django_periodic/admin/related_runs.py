"""Finds the other runs that a run's page links to."""

from typing import Any

from django.db.models import QuerySet

from django_periodic.admin.display import status_badge
from django_periodic.core.statuses import UNFINISHED, Status
from django_periodic.models import Entry, Run
from django_periodic.models.records import LIMITED_BELOW
from django_periodic.store.database.sql import rows

_MOST_LINKED = 20


def related_runs(run: Run, runs: QuerySet[Any]) -> dict[str, Any]:
    """Return the template context for the run's neighbours in its chain and its key's holders.

    `runs` are those that the viewer may see.
    """
    runs = runs.only("entry_name", "job", "status").order_by("pk")
    found = {
        "run_before": runs.filter(pk=run.parent_run) if run.parent_run else runs.none(),
        "runs_after": _after(run, runs),
        "holders": _key_holders(run, runs),
    }
    return {name: _links(list(each[: _MOST_LINKED + 1])) for name, each in found.items()}


def _links(found: list[Run]) -> dict[str, Any] | None:
    linked = [(run, status_badge(run)) for run in found[:_MOST_LINKED]]
    return {"runs": linked, "has_more": len(found) > _MOST_LINKED} if found else None


def _after(run: Run, runs: QuerySet[Any]) -> QuerySet[Any]:
    if run.entry_id is None:
        return runs.none()
    # No index finds a run by its parent's, so this goes by the entries and the occurrence.
    dependents = rows(Entry).filter(parent_id=run.entry_id).values("pk")
    return runs.filter(entry__in=dependents, scheduled_for=run.scheduled_for, parent_run=run.pk)


def _key_holders(run: Run, runs: QuerySet[Any]) -> QuerySet[Any]:
    """Return the runs that have the slots of the key for which this run waits in line."""
    if run.status != Status.PENDING or not run.concurrency_key or run.lane >= LIMITED_BELOW:
        return runs.none()
    same = runs.filter(concurrency_key=run.concurrency_key)
    return same.filter(lane__gte=LIMITED_BELOW, status__in=UNFINISHED)
