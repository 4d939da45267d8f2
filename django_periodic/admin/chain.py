"""Draws an entry's chain with the outcomes of one occurrence."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.db.models import Case, Count, OuterRef, Subquery, Value, When

from django_periodic.admin import display
from django_periodic.core.statuses import CUT_OFF
from django_periodic.core.validation import UNREADABLE_INSTANT
from django_periodic.explaining.without_run import IS_MISSED
from django_periodic.models import Entry, Run
from django_periodic.models.cut_off import is_cut_off, with_cut_off
from django_periodic.models.readable import Readable
from django_periodic.store.database import sql
from django_periodic.store.database.chain_walk import chain_depths

#: How many of the entries that come after one are drawn.
MOST_DRAWN = 50


@dataclass
class Step:
    """One box of the drawing: an entry with its run, or a family with the count of its runs."""

    entry: Entry | None = None
    run: Run | None = None
    family: str = ""
    members: str = ""
    outcomes: list[str] = field(default_factory=list)
    following: list["Step"] = field(default_factory=list)

    @property
    def status(self) -> str:
        return display.status_label(self.run) if self.run else ""

    @property
    def cause(self) -> str:
        return display.cause(self.run) if self.run else ""


def draw_chain(entry: Entry, entries: Any, at: datetime | None) -> dict[str, Any] | None:
    """Return the template context for the chain, or None if the entry is in none.

    `entries` are those that the viewer may see. With no time, it is the latest occurrence's.
    """
    depths = chain_depths(entry.pk, most_later=MOST_DRAWN + 1)
    later = [pk for pk, depth in depths.items() if depth > 0]
    shown = list(entries.filter(pk__in=depths.keys() - later[MOST_DRAWN:]).order_by("name"))
    steps = {each.pk: Step(each) for each in shown}
    singles = [each.pk for each in shown if depths[each.pk] >= 0 and not each.family]
    members = entries.filter(parent_id__in=[-1, *singles], family__isnull=False, retired=False)
    sizes = list(
        members.order_by("family").values_list("parent_id", "family").annotate(Count("id"))
    )
    if len(steps) < 2 and not sizes:
        return None
    query, first = at and at.isoformat(), min(steps, key=depths.__getitem__)
    at, before, after = _occurrences([first, entry.pk], at)
    if at:
        _add_runs(steps, at)
    roots: list[Step] = []
    for each in shown:
        is_linked = each.parent_id in steps and depths[each.parent_id] < depths[each.pk]
        (steps[each.parent_id].following if is_linked else roots).append(steps[each.pk])
    outcomes = _outcomes(members, at) if at and sizes else {}
    for parent_id, family, size in sizes:
        counts = outcomes.get((parent_id, family), [])
        steps[parent_id].following.append(Step(family=family, members=f"{size:,}", outcomes=counts))
    return {
        "marks": list(_flatten(roots)),
        "time": at and display.time_text(at),
        "query": query,
        "before": before and before.isoformat(),
        "after": after and after.isoformat(),
        "has_more": len(later) > MOST_DRAWN,
    }


def _occurrences(ids: list[int], at: datetime | None) -> tuple[datetime | None, ...]:
    """Return the occurrence to draw, and those before and after it, from these entries' runs."""

    def nearest(order: str, **bound: Any) -> list[datetime]:
        runs = Run.objects.filter(~IS_MISSED, entry=OuterRef("pk"), **bound).order_by(order)
        time = Readable(Subquery(runs.values("scheduled_for")[:1]))
        found = sql.rows(Entry, ids).values_list(time, flat=True)
        return [each for each in found if each and each != UNREADABLE_INSTANT]

    if (at := at or max(nearest("-scheduled_for"), default=None)) is None:
        return None, None, None
    before = max(nearest("-scheduled_for", scheduled_for__lt=at), default=None)
    return at, before, min(nearest("scheduled_for", scheduled_for__gt=at), default=None)


def _add_runs(steps: dict[int, Step], at: datetime) -> None:
    """Give each entry its newest run for the occurrence, which is a retry or a repeat if any is."""
    runs = sql.rows(Run).filter(sql.Among("entry", steps), scheduled_for=at).order_by("pk")
    for run in with_cut_off(runs.only("entry", "status", "reason", "error")):
        steps[run.entry_id].run = run


def _outcomes(members: Any, at: datetime) -> dict[tuple[int, str], list[str]]:
    """Return badges that count the statuses of the members' newest runs, by parent and family."""
    runs = Run.objects.filter(entry=OuterRef("pk"), scheduled_for=at).order_by("-pk")
    shown = runs.values_list(Case(When(is_cut_off(), then=Value(CUT_OFF)), default="status"))
    found = members.annotate(outcome=Subquery(shown[:1])).order_by("outcome")
    badges: dict[tuple[int, str], list[str]] = defaultdict(list)
    for *key, status, count in found.values_list("parent_id", "family", "outcome").annotate(
        Count("id")
    ):
        if status:
            badge = display.badge(status, f"{count:,} {display.STATUS_LABELS.get(status, status)}")
            badges[key[0], key[1]].append(badge)
    return badges


def _flatten(steps: list[Step]) -> Iterator[Step | str]:
    """Yield the tree as marks for a template's loop, since a template cannot recurse that deep."""
    for step in steps:
        yield step
        if step.following:
            yield "open"
            yield from _flatten(step.following)
            yield "close"
        yield "end"
