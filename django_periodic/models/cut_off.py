"""The one definition of a run that is cut off: it is stored as running, and its node is dead.

Only a live node records such a run as lost. Until one does, whatever shows the run must ask here.
"""

from typing import Any

from django.db.models import BooleanField, Case, Exists, OuterRef, Q, QuerySet, When

from django_periodic.core.statuses import Status
from django_periodic.models.node import Node


def is_cut_off() -> Q:
    """Match the runs that are cut off. A run on a remote worker has no owner, and needs no node."""
    live_owner = Node.objects.alive().filter(pk=OuterRef("owner"))
    return Q(~Exists(live_owner), status=Status.RUNNING, owner__isnull=False)


def with_cut_off(runs: QuerySet[Any]) -> QuerySet[Any]:
    """Return the runs with `Run.is_cut_off` filled in."""
    flag = Case(When(is_cut_off(), then=True), default=False, output_field=BooleanField())
    flagged: QuerySet[Any] = runs.annotate(is_cut_off=flag)
    return flagged
