"""Builds the one row that stands for a family in the list of entries and on the overview."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from django_periodic.admin import display
from django_periodic.admin.entry_state import instead_of_time, node_problems
from django_periodic.errors import PeriodicError
from django_periodic.models import Family
from django_periodic.models.members import FamilySummary, summarize_families
from django_periodic.models.node import Coverage
from django_periodic.monitoring.health_queries import StuckRun, families_of
from django_periodic.schedules import parse_schedule

#: Each count's label, its colour, and the filter of the list that shows those members.
_COUNTS = {
    "fine": (gettext_lazy("fine"), "active", ""),
    "failing": (gettext_lazy("failing"), "failed", "outcome=failing"),
    "broken": (gettext_lazy("broken"), "broken", "state=broken"),
    "overdue": (gettext_lazy("overdue"), "overdue", "state=overdue"),
    "cut off": (gettext_lazy("cut off"), "cut_off", "state=cut_off"),
    "paused": (gettext_lazy("paused"), "paused", "state=paused"),
    "retired": (gettext_lazy("retired"), "retired", "state=retired"),
}


def family_rows(
    families: Iterable[Family], entries: Any, stuck: Sequence[StuckRun]
) -> list[dict[str, Any]]:
    """Return what the templates show of each family. The viewer may see `entries`."""
    if not (summaries := summarize_families(families, entries)):
        return []
    nodes, stuck_members = Coverage.read(), Counter(families_of(stuck).values())
    return [_row(each, nodes, stuck_members[each.family.name]) for each in summaries]


def _row(summary: FamilySummary, nodes: Coverage, stuck: int) -> dict[str, Any]:
    family, schedule = summary.family, None
    with suppress(PeriodicError):
        schedule = parse_schedule(family.schedule, "UTC")
    problems = sorted({text for route in summary.routes for text in node_problems(nodes, *route)})
    if family.error:
        problems.insert(0, family.error)
    if family.retired:
        problems.append(_("Dropped from code. It comes back when code declares it again."))
    if stuck:
        problems.append(ngettext("%d member is stuck.", "%d members are stuck.", stuck) % stuck)
    return {
        "family": family,
        "counts": [
            (f"{summary.counts[name]:,}", *rest)
            for name, rest in _COUNTS.items()
            if summary.counts[name]
        ],
        "has": summary.counts,
        "problems": problems,
        "needs_attention": summary.needs_attention or stuck,
        "words": schedule.describe() if schedule else "",
        "next_run": instead_of_time(schedule) or display.when(summary.next_run_at),
        "last_run": display.when(summary.last_run_at),
        "refreshed": display.when(family.refreshed_at),
    }
