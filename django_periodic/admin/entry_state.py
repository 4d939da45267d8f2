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
from django_periodic.core.discovery import queue_of
from django_periodic.core.statuses import Status, Trigger
from django_periodic.errors import PeriodicError
from django_periodic.models import Entry, Run
from django_periodic.models.calendar import Calendars, find_calendars, schedule_of_entry
from django_periodic.models.cut_off import with_cut_off
from django_periodic.models.forecast import FORECAST_COLUMNS, forecast, parent_problems
from django_periodic.models.node import Coverage
from django_periodic.models.readable import Readable
from django_periodic.models.routing import primary
from django_periodic.models.states import State
from django_periodic.monitoring.health_queries import StuckRun, stuck_runs
from django_periodic.schedules import After, Manual, Schedule

_RUN_COLUMNS = (
    *("entry", "status", "scheduled_for", "due_at", "started_at", "finished_at"),
    *("trigger", "attempt"),
)


@dataclass(frozen=True, kw_only=True)
class EntrySummary:
    """An entry's state, next run and recent runs, as the admin shows them."""

    entry: Entry
    state: State
    next_run_at: datetime | None
    error: str
    #: Why no live node can start it.
    node_problems: list[str]
    stuck_run: StuckRun | None
    #: The id of a run that is cut off.
    cut_off_run: int | None
    #: In the order in which they ran, with only the columns that a strip or a chart needs.
    runs: list[Run]
    calendars: Calendars

    @cached_property
    def schedule(self) -> Schedule | None:
        try:
            return schedule_of_entry(self.entry, self.calendars)
        except PeriodicError:
            return None

    @property
    def badge(self) -> str:
        return display.badge(self.state, self.state.label)

    @property
    def next_run(self) -> str:
        is_stopped = self.state in (State.RETIRED, State.BROKEN, State.PAUSED)
        words = "" if is_stopped else instead_of_time(self.schedule)
        return words or display.when(self.next_run_at)

    @property
    def notes(self) -> list[tuple[str, str]]:
        """The notes to show beside the state, as pairs of a tone ("quiet" or "bad") and a text."""
        entry, notes = self.entry, []
        if entry.retired and entry.family:
            return [("quiet", _("Its object or its family has gone. It comes back if that does."))]
        if entry.retired:
            return [("quiet", _("Dropped from code. It comes back when code declares it again."))]
        if self.error:
            notes.append(("bad", self.error))
        notes += (("bad", text) for text in self.node_problems)
        if self.cut_off_run:
            text = _("Run %(id)d was cut off: its node stopped answering.")
            notes.append(("bad", text % {"id": self.cut_off_run}))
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
        if self.state == State.FINISHED and self.runs and _never_began(self.runs[-1]):
            notes.append(("bad", _("Its last occurrence did not run.")))
        if self.state == State.FINISHED and entry.ends_at:
            notes.append(
                ("quiet", _("End: %(time)s.") % {"time": display.time_text(entry.ends_at)})
            )
        return notes


def overrides_of(entry: Entry) -> dict[str, Any]:
    """Return the entry's overrides, less a pause, which only resuming should end."""
    return {n: value for n, value in entry.overrides.items() if entry.enabled or n != "enabled"}


def _never_began(run: Run) -> bool:
    return (
        run.trigger == Trigger.SCHEDULE
        and run.attempt == 1
        and run.status in (Status.SKIPPED, Status.EXPIRED)
        and not run.started_at
    )


def instead_of_time(schedule: Schedule | None) -> str:
    """Return what stands for the next run of a schedule that has no times, or else ""."""
    if isinstance(schedule, After):
        return _("after “%(name)s”") % {"name": schedule.parent}
    return _("by hand") if isinstance(schedule, Manual) else ""


def node_problems(nodes: Coverage, job: str, queue: str) -> list[str]:
    """Say why none of the live nodes can start this job in this queue."""
    unknown = _("No live node knows this job.") if nodes.lacks_job(job) else ""
    return [text for text in (unknown, nodes.queue_problem(job, queue)) if text]


def summarize_entries(entries: Iterable[Entry], *, runs_each: int) -> dict[int, EntrySummary]:
    """Return a summary of each entry by primary key, with its newest `runs_each` runs."""
    by_key = {entry.pk: entry for entry in entries}
    history = Run.objects.filter(entry=OuterRef("pk")).order_by("-scheduled_for")
    oldest_shown = Readable(Subquery(history.values("scheduled_for")[runs_each - 1 : runs_each]))
    stored = Entry.objects.using(primary()).filter(pk__in=by_key).with_state()
    found = list(stored.annotate(oldest=oldest_shown).values_list("pk", "state", "oldest"))
    runs = _runs_since({key: oldest for key, _state, oldest in found})
    states = {key: State(state) for key, state, _oldest in found}
    nodes = Coverage.read()
    rows = {key: {name: getattr(e, name) for name in FORECAST_COLUMNS} for key, e in by_key.items()}
    orphans = parent_problems(rows.values())
    calendars = find_calendars(entry.calendar for entry in by_key.values())
    stuck = {r.entry_id: r for r in stuck_runs(clock.now(), get_settings().overdue_after, by_key)}
    cut_off = {key: run.pk for key in by_key for run in runs[key] if run.is_cut_off}
    return {
        key: EntrySummary(
            entry=entry,
            runs=runs[key][-runs_each:],
            node_problems=node_problems(nodes, entry.job, queue_of(entry.job, entry.queue)),
            stuck_run=None if key in cut_off else stuck.get(key),
            cut_off_run=cut_off.get(key),
            calendars=calendars,
            **forecast(rows[key], states.get(key, State.FINISHED), calendars, orphans.get(key, "")),
        )
        for key, entry in by_key.items()
    }


def _runs_since(oldest: dict[int, datetime | None]) -> dict[int, list[Run]]:
    """Return each entry's runs from the given time on, or all of them if the time is None.

    A run of an earlier occurrence is included if it has ended since, or is still running. Each of
    these conditions is a short range of an index, however long the history is.
    """
    ranges = (
        Q(entry=key, scheduled_for__gte=at) | Q(entry=key, finished_at__gte=at)
        if at
        else Q(entry=key)
        for key, at in oldest.items()
    )
    is_running = Q(entry__in=list(oldest), status=Status.RUNNING)
    wanted = Run.objects.using(primary()).filter(reduce(operator.or_, ranges, is_running))
    found = with_cut_off(wanted.only(*_RUN_COLUMNS))
    runs: dict[Any, list[Run]] = defaultdict(list)
    for run in sorted(found, key=lambda run: (run.started_at or run.due_at, run.pk)):
        runs[run.entry_id].append(run)
    return runs
