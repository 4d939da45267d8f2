"""Collects the data for the overview page. Every query here reads a bounded number of rows."""

from collections.abc import Collection
from typing import Any

from django.db.models import OuterRef, Subquery
from django.utils.translation import gettext as _

from django_periodic.admin import display
from django_periodic.admin.entry_state import NEWEST_FIRST, summarize_entries
from django_periodic.admin.timeline import timeline
from django_periodic.core.statuses import FAILURES
from django_periodic.models import Entry, Node, Run
from django_periodic.models.node import names_in
from django_periodic.models.routing import primary
from django_periodic.models.states import BROKEN, overdue_by_index, overdue_cutoff

_MOST_COUNTED = 1000
_SHOWN_OF_EACH = 8


def latest_failures(keys: Collection[int]) -> dict[int | None, Run]:
    """Return the newest failed run of each of these entries, by the entry's primary key."""
    failures = Run.objects.filter(entry=OuterRef("pk"), status__in=FAILURES)
    newest = Subquery(failures.order_by(*NEWEST_FIRST).values("pk")[:1])
    found = Entry.objects.using(primary()).filter(pk__in=keys).values_list(newest, flat=True)
    # As a list: MySQL takes no LIMIT inside IN. The -1 keeps the number of queries fixed.
    runs = Run.objects.using(primary()).filter(pk__in=[-1, *filter(None, found)])
    return {run.entry_id: run for run in runs.defer("output", "result")}


def overview(entries: Any) -> dict[str, Any]:
    """Return the overview's template context. `entries` are those that the viewer may see."""
    entries = entries.order_by()
    nodes = list(Node.objects.alive().order_by("host", "pid"))
    broken = entries.filter(BROKEN)
    problems = [
        (_("failing"), "outcome=failing", _keys(entries.failing())),
        (_("overdue"), "state=overdue", _overdue(entries)),
        (_("broken"), "state=broken", _keys(broken)),
    ]
    groups = [*(keys for _label, _query, keys in problems), _with_unknown_job(nodes, entries)]
    shown = {key for keys in groups for key in keys[:_SHOWN_OF_EACH]}
    failures = latest_failures(shown)
    return {
        "nodes": [
            (node, display.relative(node.started_at), display.relative(node.last_tick_at))
            for node in nodes
        ],
        "tiles": [(label, query, len(keys), _count(keys)) for label, query, keys in problems],
        "needing_attention": [
            (summary, run, run and display.cause(run))
            for key, summary in summarize_entries(
                entries.filter(pk__in=shown).order_by("name"), runs_each=1
            ).items()
            for run in [failures.get(key) if summary.entry.failing_since else None]
        ],
        "has_more_needing_attention": any(len(keys) > _SHOWN_OF_EACH for keys in groups),
        "timeline": timeline(entries),
    }


def _keys(entries: Any) -> list[int]:
    return list(entries.values_list("pk", flat=True)[: _MOST_COUNTED + 1])


def _overdue(entries: Any) -> list[int]:
    is_unclaimed, has_overdue_run = overdue_by_index(overdue_cutoff())
    unclaimed = entries.filter(is_unclaimed).order_by("next_run_at")
    return [*_keys(unclaimed), *_keys(entries.filter(has_overdue_run))]


def _count(keys: list[int]) -> str:
    return f"{_MOST_COUNTED:,}+" if len(keys) > _MOST_COUNTED else f"{len(keys):,}"


def _with_unknown_job(nodes: list[Node], entries: Any) -> list[int]:
    """Return the keys of the edited entries that wait because no live node knows their job.

    An entry that was already planned is not included, since it becomes overdue instead.
    """
    known = names_in(node.jobs for node in nodes)
    waiting = entries.filter(needs_planning=True, enabled=True, retired=False)
    sample = waiting.values_list("pk", "job")[:_MOST_COUNTED]
    return [key for key, job in sample if nodes and job not in known]
