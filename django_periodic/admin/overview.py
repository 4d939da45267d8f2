"""Collects the data for the overview page. Only the counts of families read any number of rows."""

from collections import Counter
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_periodic import clock
from django_periodic.admin import display
from django_periodic.admin.entry_state import summarize_entries
from django_periodic.admin.family_state import family_rows
from django_periodic.admin.timeline import timeline
from django_periodic.core.conf import get_settings
from django_periodic.core.queues import unserved
from django_periodic.core.wording import sentences
from django_periodic.models import Node
from django_periodic.models.members import families_among
from django_periodic.models.node import names_in
from django_periodic.models.states import BROKEN, has_cut_off_run, overdue_by_index, overdue_cutoff
from django_periodic.monitoring import health_queries as health

_MOST_COUNTED = 1000
_SHOWN_OF_EACH, _SHOWN_CALLS = 8, 24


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
    stuck = health.stuck_runs(clock.now(), get_settings().overdue_after)
    retired = health.lately_retired().order_by("-id").values_list("entry_id", "summary")
    advice = dict(retired[: _SHOWN_OF_EACH + 1])
    families = list(families_among(entries))
    # A family has one line for all its members, which must not crowd the other entries out.
    single, members = entries.exclude(family__in=[each.name for each in families]), {}
    troubled = [keys for _label, _query, keys in problems]
    if families:
        troubled = [_keys(single.failing()), _overdue(single), _keys(single.filter(BROKEN))]
        members = health.families_of(stuck)
    groups = [
        *troubled,
        _keys(single.filter(has_cut_off_run())),
        _with_unknown_job(nodes, single),
        [run.entry_id for run in stuck if run.entry_id and run.entry_id not in members],
        list(advice),
    ]
    calls = _calls_needing_attention(stuck)
    shown = {key for keys in groups for key in keys[:_SHOWN_OF_EACH]}
    failures = health.latest_failures(shown)
    return {
        "nodes": [
            (node, display.relative(node.started_at), display.relative(node.last_tick_at))
            for node in nodes
        ],
        "tiles": [(label, query, len(keys), _count(keys)) for label, query, keys in problems],
        "needing_attention": [
            (summary, run, run and display.cause(run), advice.get(key))
            for key, summary in summarize_entries(
                entries.filter(pk__in=shown).order_by("name"), runs_each=1
            ).items()
            for run in [failures.get(key) if summary.entry.failing_since else None]
        ],
        "families": [r for r in family_rows(families, entries, stuck) if r["needs_attention"]],
        "stuck": len(stuck),
        "calls": calls[:_SHOWN_CALLS],
        "has_more_needing_attention": len(calls) > _SHOWN_CALLS
        or any(len(keys) > _SHOWN_OF_EACH for keys in groups),
        "timeline": timeline(entries),
    }


def _calls_needing_attention(stuck: list[health.StuckRun]) -> list[tuple[health.Calls, str, str]]:
    """Return each job's calls that are in trouble, with a label and a sentence."""
    counts = Counter(run.job for run in stuck if not run.entry_id)
    oldest = {run.job: run.id for run in reversed(stuck) if not run.entry_id}
    stranded = health.stranded_calls(overdue_cutoff())
    lines = []
    for calls in health.cut_off_calls():
        text = ngettext("%d call was cut off.", "%d calls were cut off.", calls.number)
        lines.append((calls, _("cut off"), text % calls.number))
    for calls in (health.Calls(job, count, oldest[job]) for job, count in counts.items()):
        text = ngettext("%d call is stuck.", "%d calls are stuck.", calls.number)
        lines.append((calls, _("stuck"), text % calls.number))
    for calls in stranded:
        text = ngettext(
            "%d call waits, and no live node knows its job or backend.",
            "%d calls wait, and no live node knows their job or backend.",
            calls.number,
        )
        if calls.queue:
            text = ngettext("%d call waits.", "%d calls wait.", calls.number)
        cause = unserved(calls.queue) if calls.queue else ""
        lines.append((calls, _("stranded"), sentences(text % calls.number, cause)))
    for calls in health.failed_calls():
        text = ngettext("%d call has failed.", "%d calls have failed.", calls.number)
        lines.append((calls, _("failed"), text % calls.number))
    return lines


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
