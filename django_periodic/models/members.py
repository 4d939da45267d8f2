"""Counts the members of families by their state, so that a family can be shown as one row."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.db.models import Count, Exists, Max, Min, OuterRef, Q, QuerySet

from django_periodic.core.discovery import queue_of
from django_periodic.models import states
from django_periodic.models.family import Family
from django_periodic.models.readable import Readable
from django_periodic.models.routing import primary


@dataclass
class FamilySummary:
    family: Family
    #: How many members are fine, failing, broken, overdue, cut off, paused and retired, without the
    #: zeros. A failing member may also be counted by its state.
    counts: Counter[str] = field(default_factory=Counter)
    #: The soonest next run and the latest last run of any member.
    next_run_at: datetime | None = None
    last_run_at: datetime | None = None
    #: The jobs and queues of the members that are not retired.
    routes: set[tuple[str, str]] = field(default_factory=set)

    @property
    def needs_attention(self) -> bool:
        has_trouble = self.counts.keys() & {"failing", "broken", "overdue", "cut off"}
        return bool(has_trouble or self.family.error or self.family.retired)


def all_families() -> QuerySet[Family]:
    return Family.objects.using(primary()).order_by("name")


def families_among(entries: QuerySet[Any]) -> QuerySet[Family]:
    """Return all families, or if `entries` is filtered, those that have a member there."""
    if not entries.query.has_filters():
        return all_families()
    return all_families().filter(Exists(entries.filter(family=OuterRef("name"))))


def summarize_families(families: Iterable[Family], entries: QuerySet[Any]) -> list[FamilySummary]:
    """Summarize each family's members among `entries`. One query reads all those members."""
    found = {family.name: FamilySummary(family) for family in families}
    conditions = _conditions()
    members = entries.filter(family__in=list(found)).order_by()
    totals = members.values("family", "job", "queue", "retired").annotate(
        soonest=Readable(Min("next_run_at")),
        latest=Readable(Max("last_run_at")),
        **{f"count_{n}": Count("id", filter=each) for n, each in enumerate(conditions.values())},
    )
    counts: dict[str, Counter[str]] = {name: Counter() for name in found}
    for row in totals:
        if (own := found.get(row["family"])) is None:  # MariaDB ignores spaces at a name's end
            continue
        counts[row["family"]].update({name: row[f"count_{n}"] for n, name in enumerate(conditions)})
        own.next_run_at = min(filter(None, [own.next_run_at, row["soonest"]]), default=None)
        own.last_run_at = max(filter(None, [own.last_run_at, row["latest"]]), default=None)
        if not row["retired"]:
            own.routes.add((row["job"], queue_of(row["job"], row["queue"])))
    for name, own in found.items():
        own.counts = +counts[name]
    return list(found.values())


def _conditions() -> dict[str, Q]:
    is_unclaimed, has_overdue_run = states.overdue_by_index(states.overdue_cutoff())
    is_sound = Q(retired=False, has_error=None)
    is_overdue, is_cut_off = is_unclaimed | has_overdue_run, states.has_cut_off_run()
    return {
        "fine": is_sound & Q(enabled=True, failing_since=None) & ~is_overdue & ~is_cut_off,
        "failing": states.FAILING,
        "broken": states.BROKEN,
        "overdue": is_overdue,
        "cut off": is_sound & Q(enabled=True) & ~is_overdue & is_cut_off,
        "paused": is_sound & Q(enabled=False),
        "retired": Q(retired=True),
    }
