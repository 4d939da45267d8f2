"""The one definition of each state that an entry can be in."""

from collections import defaultdict
from datetime import datetime
from typing import Any

from django.db import models
from django.db.models import Case, Exists, F, OuterRef, Q, QuerySet, Value, When
from django.db.models.lookups import In
from django.utils.translation import gettext_lazy as _

from django_periodic import clock
from django_periodic.core.conf import get_settings
from django_periodic.core.discovery import jobs_unlike_default, queue_of
from django_periodic.core.queues import DEFAULT_QUEUE, QueueSet
from django_periodic.core.statuses import CUT_OFF, UNDER_WAY, Status
from django_periodic.core.stoppages import blackouts_during
from django_periodic.models.cut_off import is_cut_off
from django_periodic.models.edits import IS_PLANNED
from django_periodic.models.records import BLOCKED_LANE, LIMITED_BELOW
from django_periodic.models.run import Run
from django_periodic.models.stoppages import Halt


class State(models.TextChoices):
    """An entry is in the first of these that applies."""

    RETIRED = "retired", _("retired")
    BROKEN = "broken", _("broken")
    PAUSED = "paused", _("paused")
    OVERDUE = "overdue", _("overdue")
    CUT_OFF = CUT_OFF, _("cut off")
    RUNNING = "running", _("running")
    FINISHED = "finished", _("finished")
    ACTIVE = "active", _("active")


#: Its latest run failed, and no retry is to come. It can be in any state meanwhile.
FAILING = Q(failing_since__isnull=False, retired=False)
#: It cannot run as it is written, and `error` says why.
BROKEN = Q(has_error__isnull=False, retired=False)
_HAS_OWN_TIMES = Q(parent_name=None) & ~Q(schedule__icontains="manual")
#: It is in none of the states that come before being overdue.
_MAY_RUN = Q(enabled=True, retired=False, has_error=None)


def overdue_cutoff() -> datetime:
    """Return the instant before which whatever has not started is overdue."""
    return clock.now() - get_settings().overdue_after


def entry_queue() -> Case:
    """Return an entry's queue, which is its job's unless it has one of its own."""
    jobs = defaultdict(list)
    for name in jobs_unlike_default(QueueSet.of([DEFAULT_QUEUE])):
        jobs[queue_of(name, "")].append(name)
    by_job = (When(queue="", job__in=names, then=Value(queue)) for queue, names in jobs.items())
    default = When(queue="", then=Value(DEFAULT_QUEUE))
    return Case(*by_job, default, default="queue", output_field=models.CharField())


def was_stopped(cutoff: datetime, queue: F | Case | None = None) -> Q:
    """Match the entries whose queue has been halted or blacked out at any time since the cutoff.

    For runs, pass their column as `queue`.
    """
    halts, queue = Halt.objects.ending_after(cutoff), queue or entry_queue()
    is_stopped = Q(Exists(halts.filter(queue=""))) | Q(In(queue, halts.values("queue")))
    for window in blackouts_during(get_settings().blackouts, cutoff, clock.now()):
        is_stopped |= Q(In(queue, window.queues)) if window.queues else Q(pk__isnull=False)
    return is_stopped


def overdue_runs(cutoff: datetime) -> QuerySet[Run]:
    """Return the runs that have waited too long for a slot or a broker, not for their turn."""
    runs: QuerySet[Run] = Run.objects.filter(~was_stopped(cutoff, F("queue")), concurrency_key=None)
    is_free = Q(lane__gt=BLOCKED_LANE) | Q(lane__range=(LIMITED_BELOW, BLOCKED_LANE - 1))
    return runs.filter(is_free, status=Status.PENDING, due_at__lt=cutoff)


def overdue(cutoff: datetime) -> Q:
    """Match an overdue entry. The database works this out for each row in turn."""
    return _MAY_RUN & (_is_unclaimed(cutoff) | _has_run(overdue_runs(cutoff)))


def overdue_by_index(cutoff: datetime) -> tuple[Q, Q]:
    """Match the same entries as `overdue`, in two disjoint halves that each start from an index."""
    has_overdue_run = Q(pk__in=overdue_runs(cutoff).values("entry"))
    is_claimed = ~Q(next_run_at__lt=cutoff)
    return _MAY_RUN & _is_unclaimed(cutoff), _MAY_RUN & has_overdue_run & is_claimed


def has_cut_off_run() -> Q:
    """Match an entry with a run that is cut off. It starts from the index of the running runs."""
    return Q(pk__in=Run.objects.filter(is_cut_off(), entry__isnull=False).values("entry"))


def _is_unclaimed(cutoff: datetime) -> Q:
    return Q(next_run_at__lt=cutoff) & ~was_stopped(cutoff)


def _has_run(runs: QuerySet[Run]) -> Q:
    return Q(Exists(runs.filter(entry=OuterRef("pk"))))


def _conditions() -> dict[State, Q]:
    """Return each state's condition, given that no earlier state applies."""
    under_way = Run.objects.filter(status__in=UNDER_WAY)
    is_waiting = _has_run(Run.objects.filter(status=Status.PENDING))
    return {
        State.RETIRED: Q(retired=True),
        State.BROKEN: BROKEN,
        State.PAUSED: Q(enabled=False),
        State.OVERDUE: overdue(overdue_cutoff()),
        State.CUT_OFF: has_cut_off_run(),
        State.RUNNING: _has_run(under_way),
        State.FINISHED: Q(next_run_at=None) & IS_PLANNED & ~is_waiting & _HAS_OWN_TIMES,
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
