"""What can be asked of, and done to, many entries at once."""

from datetime import datetime
from typing import TYPE_CHECKING, Any

from django.db import models, transaction
from django.db.models import Case, Exists, OuterRef, Q, Value, When
from django.utils.translation import gettext_lazy as _

from django_periodic import clock
from django_periodic.core.conf import get_settings
from django_periodic.core.payloads import storable_text
from django_periodic.core.statuses import Status
from django_periodic.core.tickets import ENTRY_DELETED, HELD
from django_periodic.core.validation import InvalidFieldsError, to_instant
from django_periodic.models.columns import InstantField
from django_periodic.models.routing import primary, wake_nodes
from django_periodic.models.run import Run

if TYPE_CHECKING:
    from django_periodic.models.entry import Entry


class State(models.TextChoices):
    """An entry is in the first of these that applies."""

    RETIRED = "retired", _("retired")
    BROKEN = "broken", _("broken")
    PAUSED = "paused", _("paused")
    OVERDUE = "overdue", _("overdue")
    RUNNING = "running", _("running")
    FINISHED = "finished", _("finished")
    ACTIVE = "active", _("active")


def overdue_cutoff() -> datetime:
    return clock.now() - get_settings().overdue_after


def runs_stuck_since(cutoff: datetime) -> "models.QuerySet[Run]":
    """Runs that wait for a slot or a broker, rather than for their turn."""
    runs: models.QuerySet[Run] = Run.objects.all()
    return runs.filter(status=Status.PENDING, lane__gt=HELD, due_at__lt=cutoff)


class EntryQuerySet(models.QuerySet["Entry"]):
    def get_by_natural_key(self, name: str) -> "Entry":
        return self.get(name=name)

    def with_state(self) -> "EntryQuerySet":
        """Annotate `state` with a value of `State`."""
        cutoff, own = overdue_cutoff(), Q(entry=OuterRef("pk"))
        is_stuck = Exists(runs_stuck_since(cutoff).filter(own))
        is_running = Exists(Run.objects.filter(own, status__in=(Status.QUEUED, Status.RUNNING)))
        is_waiting = Exists(Run.objects.filter(own, status=Status.PENDING))
        is_spent = Q(next_run_at=None, needs_planning=None) & ~is_waiting
        state = Case(
            When(retired=True, then=Value(State.RETIRED)),
            When(~Q(error=""), then=Value(State.BROKEN)),
            When(enabled=False, then=Value(State.PAUSED)),
            When(Q(next_run_at__lt=cutoff) | is_stuck, then=Value(State.OVERDUE)),
            When(is_running, then=Value(State.RUNNING)),
            When(is_spent, then=Value(State.FINISHED)),
            default=Value(State.ACTIVE),
            output_field=models.CharField(),
        )
        return self.annotate(state=state)

    def overdue(self) -> "EntryQuerySet":
        """Entries that should have started more than OVERDUE_AFTER ago."""
        cutoff = overdue_cutoff()
        is_late, stuck = Q(next_run_at__lt=cutoff), runs_stuck_since(cutoff).exclude(entry=None)
        if stuck.exists():  # seldom so, and with the OR the database reads the whole table
            is_late |= Q(pk__in=stuck.values("entry"))
        return self.filter(is_late, enabled=True, retired=False)

    def failing(self) -> "EntryQuerySet":
        """Entries whose latest run failed, with no retry to come."""
        return self.filter(failing_since__isnull=False, retired=False)

    def pause(self, *, reason: str = "", until: datetime | None = None) -> int:
        now = clock.now()
        if until is not None and (until := to_instant(until)) <= now:
            raise InvalidFieldsError({"paused_until": f"{until} is in the past."})
        return self.update(
            changed_at=self._now_where(Q(enabled=True)),
            enabled=False,
            pause_reason=storable_text(reason),
            paused_until=until,
        )

    def resume(self) -> int:
        """Go on from now; the time spent paused is not made up."""
        return self.filter(enabled=False).update(
            enabled=True, pause_reason="", paused_until=None, changed_at=clock.now()
        )

    @staticmethod
    def _now_where(condition: Q) -> Case:
        now = Value(clock.now(), output_field=InstantField())
        return Case(When(condition, then=now), default="changed_at")

    def update(self, **kwargs: Any) -> int:
        if count := super().update(**kwargs):
            wake_nodes(self.db)
        return count

    def bulk_create(self, *args: Any, **kwargs: Any) -> list["Entry"]:
        entries = super().bulk_create(*args, **kwargs)
        wake_nodes(self.db)
        return entries

    def delete(self) -> tuple[int, dict[str, int]]:
        with transaction.atomic(primary()):
            waiting = Run.objects.filter(entry__in=self.values("pk"), status=Status.PENDING)
            waiting.revoke(reason=ENTRY_DELETED)
            return super().delete()

    # As in Django: `Entry.objects.delete()` must not exist.
    delete.queryset_only = True  # type: ignore[attr-defined]
