"""What can be asked of, and done to, many entries at once."""

from array import array
from collections import Counter
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self

from django.db import models, transaction
from django.db.models import Case, Q, Value, When
from django.db.models.deletion import Collector

from django_periodic import clock
from django_periodic.core.actors import current_actor
from django_periodic.core.payloads import storable_text
from django_periodic.core.statuses import Status
from django_periodic.core.tuning import DELETED_AT_ONCE
from django_periodic.core.validation import InvalidFieldsError, to_instant
from django_periodic.engine.runs import ENTRY_DELETED
from django_periodic.models import chains, states
from django_periodic.models.columns import InstantField
from django_periodic.models.routing import wake_nodes, write_transaction
from django_periodic.models.run import Run

if TYPE_CHECKING:
    from django_periodic.models.entry import Entry


def prepare_deletion(ids: list[int]) -> None:
    """Revoke the pending runs of these entries, and have their dependents planned again."""
    Run.objects.filter(entry__in=ids, status=Status.PENDING).revoke(reason=ENTRY_DELETED)
    chains.replan_dependents(ids)


class EntryQuerySet(models.QuerySet["Entry"]):
    def get_by_natural_key(self, name: str) -> "Entry":
        return self.get(name=name)

    def with_state(self) -> Self:
        """Annotate `state` with a value of `State`."""
        annotation: dict[str, Any] = {"state": states.state_expression()}
        return self.annotate(**annotation)

    def overdue(self) -> Self:
        """Return the entries that should have started more than OVERDUE_AFTER ago."""
        cutoff = states.overdue_cutoff()
        is_unclaimed, has_overdue_run = states.overdue_by_index(cutoff)
        # There are seldom such runs, and with the OR the database reads the whole table.
        if states.overdue_runs(cutoff).exclude(entry=None).exists():
            return self.filter(is_unclaimed | has_overdue_run)
        return self.filter(is_unclaimed)

    def failing(self) -> Self:
        """Return the entries whose latest run failed, with no retry to come."""
        return self.filter(states.FAILING)

    def pause(self, *, reason: str = "", until: datetime | None = None) -> int:
        """Pause those that are enabled, until that time if one is given, and return their number.

        An existing pause keeps its reason and its end, so that ending this one does not end it.
        """
        return self.filter(enabled=True)._set_pause(reason, until)

    def _set_pause(self, reason: str, until: datetime | None) -> int:
        if until is not None and (until := to_instant(until)) <= clock.now():
            raise InvalidFieldsError({"paused_until": f"{until} is in the past."})
        return self.update(
            changed_at=self._now_where(Q(enabled=True) | Q(changed_at=None)),
            enabled=False,
            pause_reason=storable_text(reason),
            paused_until=until,
            paused_by=current_actor(),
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

    def bulk_create(self, *args: Any, **kwargs: Any) -> list[Any]:
        entries = super().bulk_create(*args, **kwargs)
        wake_nodes(self.db)
        return entries

    def delete(self) -> tuple[int, dict[str, int]]:
        """Delete in batches, all in one transaction, since Django loads each row that it deletes.

        The ids are read first and in one statement, because a filter with a subquery could match
        other entries once some have gone.
        """
        super(EntryQuerySet, self.none()).delete()  # Django refuses slices, unions and values()
        chosen: Any = self.order_by("pk").values_list("pk", flat=True).distinct()
        chosen._for_write, chosen.query.select_for_update = True, False  # as Django does
        entries = self.model._base_manager.using(chosen.db)
        deleted: Counter[str] = Counter()
        with write_transaction(), transaction.atomic(entries.db, savepoint=False):
            ids = array("q", chosen.iterator(DELETED_AT_ONCE))
            for start in range(0, len(ids), DELETED_AT_ONCE):
                batch = ids[start : start + DELETED_AT_ONCE].tolist()
                prepare_deletion(batch)
                collector = Collector(entries.db, origin=self)
                collector.collect(entries.filter(pk__in=batch))
                deleted.update(collector.delete()[1])
        self._result_cache = None
        return deleted.total(), dict(deleted)

    # As in Django: `Entry.objects.delete()` must not exist.
    delete.queryset_only = True  # type: ignore[attr-defined]


if TYPE_CHECKING:
    # Spelled out, since only mypy's Django plugin can see the methods that `from_queryset` adds.
    class EntryManager(EntryQuerySet, models.Manager["Entry"]): ...

else:
    EntryManager = models.Manager.from_queryset(EntryQuerySet)
