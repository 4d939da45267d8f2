"""Summarizes the current state of a whole page of entries in a fixed number of queries."""

import operator
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, reduce
from typing import Any

from django.db.models import OuterRef, Q, Subquery
from django.utils.translation import gettext as _

from django_periodic import clock
from django_periodic.admin import display
from django_periodic.core.conf import get_settings
from django_periodic.core.times import default_timezone
from django_periodic.errors import PeriodicError
from django_periodic.models import Entry, Node, Run
from django_periodic.models.forecast import FORECAST_COLUMNS, forecast
from django_periodic.models.node import names_in
from django_periodic.models.readable import Readable
from django_periodic.models.routing import primary
from django_periodic.models.states import State
from django_periodic.monitoring.health_queries import StuckRun, stuck_runs
from django_periodic.schedules import Schedule, parse_schedule

NEWEST_FIRST = ("-scheduled_for", "-attempt")
_RUN_COLUMNS = ("entry", "status", "scheduled_for", "attempt", "started_at", "finished_at")


@dataclass(frozen=True, kw_only=True)
class EntrySummary:
    """An entry's state, next run and recent runs, as the admin shows them."""

    entry: Entry
    state: State
    next_run_at: datetime | None
    error: str
    is_unknown_to_nodes: bool
    stuck_run: StuckRun | None
    #: Oldest first, with only the columns that a strip or a chart needs.
    runs: list[Run]

    @cached_property
    def schedule(self) -> Schedule | None:
        entry = self.entry
        try:
            return parse_schedule(
                entry.schedule, entry.timezone or default_timezone(), entry.starts_at
            )
        except PeriodicError:
            return None

    @property
    def badge(self) -> str:
        return display.badge(self.state, self.state.label)

    @property
    def next_run(self) -> str:
        return display.when(self.next_run_at)

    @property
    def notes(self) -> list[tuple[str, str]]:
        """The notes to show beside the state, as pairs of a tone ("quiet" or "bad") and a text."""
        entry, notes = self.entry, []
        if entry.retired:
            return [("quiet", _("Dropped from code. It comes back when code declares it again."))]
        if self.error:
            notes.append(("bad", self.error))
        if self.is_unknown_to_nodes:
            notes.append(("bad", _("No live node knows this job.")))
        if run := self.stuck_run:
            text = _("Stuck: run %(id)d has been under way since %(time)s.")
            notes.append(("bad", text % {"id": run.id, "time": display.time_text(run.since)}))
        if entry.failing_since:
            text = _("Failing since %(time)s.") % {"time": display.time_text(entry.failing_since)}
            notes.append(("bad", text))
        if not entry.enabled and entry.pause_reason:
            notes.append(("quiet", entry.pause_reason))
        if not entry.enabled and entry.paused_by:
            notes.append(("quiet", _("Paused by %(name)s.") % {"name": entry.paused_by}))
        if not entry.enabled and entry.paused_until:
            text = _("Resumes %(time)s.") % {"time": display.time_text(entry.paused_until)}
            notes.append(("quiet", text))
        if self.state == State.FINISHED and entry.ends_at:
            notes.append(
                ("quiet", _("End: %(time)s.") % {"time": display.time_text(entry.ends_at)})
            )
        return notes


def jobs_known_to_nodes() -> set[str] | None:
    """Return the names of the jobs that live nodes know, or None if no node is alive."""
    lists = list(Node.objects.alive().values_list("jobs", flat=True))
    return names_in(lists) if lists else None


def summarize_entries(entries: Iterable[Entry], *, runs_each: int) -> dict[int, EntrySummary]:
    """Return a summary of each entry by primary key, with its newest `runs_each` runs."""
    by_key = {entry.pk: entry for entry in entries}
    history = Run.objects.filter(entry=OuterRef("pk")).order_by("-scheduled_for")
    oldest_shown = Readable(Subquery(history.values("scheduled_for")[runs_each - 1 : runs_each]))
    stored = Entry.objects.using(primary()).filter(pk__in=by_key).with_state()
    found = list(stored.annotate(oldest=oldest_shown).values_list("pk", "state", "oldest"))
    runs = _runs_since({key: oldest for key, _state, oldest in found})
    states = {key: State(state) for key, state, _oldest in found}
    known = jobs_known_to_nodes()
    stuck = {r.entry_id: r for r in stuck_runs(clock.now(), get_settings().overdue_after, by_key)}
    return {
        key: EntrySummary(
            entry=entry,
            runs=runs[key][-runs_each:],
            is_unknown_to_nodes=known is not None and entry.job not in known,
            stuck_run=stuck.get(key),
            **forecast(
                {name: getattr(entry, name) for name in FORECAST_COLUMNS},
                states.get(key, State.FINISHED),
            ),
        )
        for key, entry in by_key.items()
    }


def _runs_since(oldest: dict[int, datetime | None]) -> dict[int, list[Run]]:
    """Return each entry's runs from the given time on, or all of them if the time is None.

    The query reads one short range of the history index for each entry, however long its history
    is.
    """
    ranges = (
        Q(entry=key, scheduled_for__gte=instant) if instant else Q(entry=key)
        for key, instant in oldest.items()
    )
    found = Run.objects.using(primary()).filter(reduce(operator.or_, ranges, Q(pk__in=[])))
    runs: dict[Any, list[Run]] = defaultdict(list)
    for run in sorted(found.only(*_RUN_COLUMNS), key=lambda run: (run.scheduled_for, run.pk)):
        runs[run.entry_id].append(run)
    return runs
