"""The one definition of each state that an entry can be in."""

from datetime import datetime
from typing import Any

from django.db import models
from django.db.models import Case, Exists, OuterRef, Q, QuerySet, Value, When
from django.utils.translation import gettext_lazy as _

from django_periodic import clock
from django_periodic.core.conf import get_settings
from django_periodic.core.statuses import Status
from django_periodic.core.stoppages import blackout_during
from django_periodic.models.edits import IS_PLANNED
from django_periodic.models.records import BLOCKED_LANE
from django_periodic.models.run import Run
from django_periodic.models.stoppages import Halt


class State(models.TextChoices):
    """An entry is in the first of these that applies."""

    RETIRED = "retired", _("retired")
    BROKEN = "broken", _("broken")
    PAUSED = "paused", _("paused")
    OVERDUE = "overdue", _("overdue")
    RUNNING = "running", _("running")
    FINISHED = "finished", _("finished")
    ACTIVE = "active", _("active")


#: Its latest run failed, and no retry is to come. It can be in any state meanwhile.
FAILING = Q(failing_since__isnull=False, retired=False)
#: It cannot run as it is written, and `error` says why.
BROKEN = Q(has_error__isnull=False, retired=False)
_ENABLED = Q(enabled=True, retired=False)


def overdue_cutoff() -> datetime:
    """Return the instant before which whatever has not started is overdue."""
    return clock.now() - get_settings().overdue_after


def was_stopped(cutoff: datetime) -> Q:
    """Match everything if a halt or a blackout has covered any time since the cutoff."""
    if blackout_during(get_settings().blackouts, cutoff, clock.now()):
        return Q(pk__isnull=False)
    return Q(Exists(Halt.objects.ending_after(cutoff)))


def overdue_runs(cutoff: datetime) -> QuerySet[Run]:
    """Return the runs that have waited too long for a slot or a broker, not for their turn."""
    runs: QuerySet[Run] = Run.objects.filter(~was_stopped(cutoff))
    return runs.filter(status=Status.PENDING, lane__gt=BLOCKED_LANE, due_at__lt=cutoff)


def overdue(cutoff: datetime) -> Q:
    """Match an overdue entry. The database works this out for each row in turn."""
    return _ENABLED & (_is_unclaimed(cutoff) | _has_run(overdue_runs(cutoff)))


def overdue_by_index(cutoff: datetime) -> tuple[Q, Q]:
    """Match the same entries as `overdue`, in two disjoint halves that each start from an index."""
    has_overdue_run = Q(pk__in=overdue_runs(cutoff).values("entry"))
    is_claimed = ~Q(next_run_at__lt=cutoff)
    return _ENABLED & _is_unclaimed(cutoff), _ENABLED & has_overdue_run & is_claimed


def _is_unclaimed(cutoff: datetime) -> Q:
    return Q(next_run_at__lt=cutoff) & ~was_stopped(cutoff)


def _has_run(runs: QuerySet[Run]) -> Q:
    return Q(Exists(runs.filter(entry=OuterRef("pk"))))


def _conditions() -> dict[State, Q]:
    """Return each state's condition, given that no earlier state applies."""
    under_way = Run.objects.filter(status__in=(Status.QUEUED, Status.RUNNING))
    is_waiting = _has_run(Run.objects.filter(status=Status.PENDING))
    return {
        State.RETIRED: Q(retired=True),
        State.BROKEN: BROKEN,
        State.PAUSED: Q(enabled=False),
        State.OVERDUE: overdue(overdue_cutoff()),
        State.RUNNING: _has_run(under_way),
        State.FINISHED: Q(next_run_at=None) & IS_PLANNED & ~is_waiting,
    }


def state_expression() -> Case:
    cases = (When(condition, then=Value(state)) for state, condition in _conditions().items())
    return Case(*cases, default=Value(State.ACTIVE), output_field=models.CharField())


def in_state(entries: Any, state: State) -> Any:
    """Narrow a queryset to one state, starting from an index where there is one."""
    if state == State.OVERDUE:
        entries = entries.overdue()
    for earlier, condition in _conditions().items():
        if earlier == state:
            return entries.filter(condition)
        entries = entries.exclude(condition)
    return entries
