"""Raises the alerts about failing, overdue and recovered entries, which `Entry.alerted` tracks.

Members of families are left to `family_alerts`.

Nodes of the first release keep that column too. Until they have mailed an alert, it holds the first
letter of the kind, and then the time from which any node may mail it.
"""

from collections.abc import Sequence
from typing import Any

from django.db.models import Q, QuerySet
from django.db.models.functions import Length
from django.db.models.lookups import Exact

from django_periodic.core.discovery import all_jobs, queue_of
from django_periodic.core.wording import sentences
from django_periodic.engine.runs import cause_of
from django_periodic.models import Entry, Incident, Run, states
from django_periodic.models.alerts import AlertKind
from django_periodic.models.node import Coverage
from django_periodic.models.routing import primary
from django_periodic.monitoring.health_queries import latest_failures
from django_periodic.monitoring.looks import Alert, Look
from django_periodic.store.database.sql import Among, lock_ids, on_indexes, rows

IS_FAILING = states.FAILING | states.BROKEN
_BATCH_SIZE = 500
#: The limit for each lookup in one look. The remaining rows wait for the next.
_MOST_BATCHES = 20
_KINDS = (AlertKind.FAILING, AlertKind.OVERDUE, AlertKind.RECOVERED)
_VERBS = {
    AlertKind.FAILING: "is failing",
    AlertKind.OVERDUE: "is overdue",
    AlertKind.STUCK: "is stuck",
    AlertKind.RECOVERED: "has recovered",
    AlertKind.RETIRED: "is retired",
}


def about_entry(kind: AlertKind, entry: Entry, detail: str = "", run: Run | None = None) -> Alert:
    headline = f'Periodic entry "{entry.name}" {_VERBS[kind]}'
    return Alert(kind=kind.value, headline=headline, detail=detail, entry=entry, run=run)


def how_it_ended(run: Run) -> str:
    verb = "ended" if run.is_finished else "is"
    return f"Run {run.pk} {verb} {run.status}. {cause_of(run.reason, run.error)}"


def raise_changes(look: Look) -> None:
    """Raise an alert for each entry whose state differs from `Entry.alerted`."""
    entries = rows(Entry).filter(family=None)
    for condition in (states.FAILING, states.BROKEN):
        _change(look, entries.filter(condition), AlertKind.FAILING)
    for condition in states.overdue_by_index(look.cutoff):
        _change(look, entries.filter(condition).exclude(IS_FAILING), AlertKind.OVERDUE)
    alerted = entries.filter(alerted__isnull=False)
    # A retired entry has not recovered, and a stuck one will when its run ends.
    stuck = rows(Incident).filter(kind=AlertKind.STUCK, entry_id__isnull=False).values("entry_id")
    is_well = ~IS_FAILING & ~states.overdue(look.cutoff)
    _set(look, alerted.filter(Q(retired=True) | Q(is_well, pk__in=stuck)), None)
    is_hidden = _is_on_record(AlertKind.OVERDUE) & is_overdue_behind_stoppage(look)
    _change(look, alerted.filter(is_well, retired=False).exclude(is_hidden), AlertKind.RECOVERED)
    # An older node takes a member for an entry like any other.
    _set(look, rows(Entry).filter(is_well, alerted__isnull=False, family__isnull=False), None)
    _take_over_unmailed(look)


def is_overdue_behind_stoppage(look: Look) -> Q:
    """Match the entries that have not recovered, since a halt only hides that they are overdue."""
    waiting = rows(Run).filter(status="pending", due_at__lt=look.cutoff, entry__isnull=False)
    is_still_due = Q(next_run_at__lt=look.cutoff) | Q(pk__in=waiting.values("entry"))
    return states.was_stopped(look.cutoff) & is_still_due


def _is_on_record(kind: AlertKind) -> Q:
    return Q(alerted__startswith=kind[0])


def _change(look: Look, entries: QuerySet[Any], kind: AlertKind) -> None:
    _set(look, entries.exclude(_is_on_record(kind)), kind)


def _take_over_unmailed(look: Look) -> None:
    """Mail what a node of the first release has announced, and has not lived to mail."""
    marked = rows(Entry).filter(Exact(Length("alerted"), 10), alerted__isnull=False)
    for kind in _KINDS if marked.exists() else ():
        lapsed = f"{kind[0]}{int(look.now.timestamp() // 10):09d}"
        _set(look, marked.filter(_is_on_record(kind), alerted__lte=lapsed), kind, only_by_mail=True)


def _set(
    look: Look, lookup: QuerySet[Any], kind: AlertKind | None, *, only_by_mail: bool = False
) -> None:
    """Record and raise this kind of alert for the entries that still match once they are locked."""
    for _ in range(_MOST_BATCHES):
        with on_indexes():
            if not (found := list(lookup[:_BATCH_SIZE])):
                return
        alerts = describe(look, kind, found) if kind else {}
        with look.raising(only_by_mail=only_by_mail) as raised:
            locked = lock_ids(lookup.filter(Among("id", (entry.pk for entry in found))))
            rows(Entry, locked).update(alerted=None if kind == AlertKind.RECOVERED else kind)
            raised += (alerts[pk] for pk in locked if kind)
        if len(found) < _BATCH_SIZE or not locked:
            return


def describe(look: Look, kind: AlertKind, entries: Sequence[Entry]) -> dict[int, Alert]:
    """Return this kind of alert for each entry, with its cause."""
    ids = [entry.pk for entry in entries]
    runs: dict[int | None, Run] = {}
    nodes = Coverage([])
    if kind == AlertKind.FAILING:
        runs = latest_failures([entry.pk for entry in entries if not entry.error])
    elif kind == AlertKind.OVERDUE:
        waiting = states.overdue_runs(look.cutoff).filter(Among("entry", ids))
        runs = {run.entry_id: run for run in waiting.using(primary())[: 4 * _BATCH_SIZE]}
        # A node's last look comes after it has left, and it must still count itself.
        nodes = Coverage.read((list(all_jobs()), look.settings.queues))
    alerts = {}
    for entry in entries:
        detail = ""
        if run := runs.get(entry.pk):
            detail = how_it_ended(run)
        elif kind == AlertKind.FAILING and entry.error:
            detail = f"It is broken, and will not run until it is mended. {entry.error}"
        queue = run.queue if run else queue_of(entry.job, entry.queue)
        if (cause := nodes.queue_problem(entry.job, queue)) and cause not in detail:
            detail = sentences(detail, cause)
        alerts[entry.pk] = about_entry(kind, entry, detail, run)
    return alerts
