"""Answers "why did it not run?" from an entry's runs, its log of changes and the nodes' uptime."""

from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import Any

from django.db.models import QuerySet

from django_periodic import clock
from django_periodic.core.statuses import Status, Trigger
from django_periodic.core.wording import sentences
from django_periodic.engine.planning import JUST_BEFORE
from django_periodic.explaining.answers import Answer, Verdict
from django_periodic.explaining.days_off import left_out_since
from django_periodic.explaining.past import LONG_AGO, last_occurrence, present_timing, timing_at
from django_periodic.explaining.triggered import explain_not_started, has_no_times
from django_periodic.explaining.with_run import explain_attempts
from django_periodic.explaining.without_run import IS_MISSED, explain_absence
from django_periodic.models import Entry, Run
from django_periodic.models.chains import ancestors_of
from django_periodic.models.readable import Readable
from django_periodic.store.database.sql import rows

__all__ = ["Answer", "explain"]

_FAR_AHEAD = datetime(9998, 1, 1, tzinfo=UTC)


def explain(entry: Entry, at: datetime | None = None) -> Answer:
    """Say what became of the entry at a time, by default that of its last occurrence."""
    if at and not LONG_AGO < at < _FAR_AHEAD:
        return Answer(at, Verdict.NOT_DUE, "It was never due then.")
    if at:
        return _explain(entry, _occurrence_meant(entry, at))
    answer = _explain(entry, _latest(entry))
    if left_out := left_out_since(entry, answer.at):
        return answer._replace(text=sentences(answer.text, left_out))
    return answer


def _explain(entry: Entry, at: datetime) -> Answer:
    runs = list(
        rows(Run)
        .filter(entry=entry.pk, scheduled_for=at)
        .exclude(IS_MISSED)
        .defer("output", "result")
    )
    attempts = [run for run in runs if run.trigger == Trigger.SCHEDULE]
    stretch = timing_at(entry, at)
    if not attempts and has_no_times(stretch.timing if stretch else present_timing(entry)):
        if runs:
            return explain_attempts(entry, runs)
        return explain_not_started(entry, at, _explain)
    answer = explain_attempts(entry, attempts) if attempts else explain_absence(entry, at)
    repeats = [run.pk for run in runs if run.status == Status.SUCCEEDED]
    if repeats and answer.verdict != Verdict.RAN:
        text = sentences(answer.text, f"Run {min(repeats)} has since made up for it")
        return answer._replace(text=text)
    return answer


def _scheduled_times(entry: Entry, start: datetime, end: datetime) -> QuerySet[Any]:
    runs = rows(Run).filter(entry=entry.pk).order_by("scheduled_for")
    if not has_no_times(present_timing(entry)):  # or else each run is an occurrence
        runs = runs.filter(trigger=Trigger.SCHEDULE)
    return runs.filter(scheduled_for__range=(start, end)).values_list(
        Readable("scheduled_for"), flat=True
    )


def _with_first_of_chain(entry: Entry) -> list[Entry]:
    """Return the entry, and the one that begins its chain, whose occurrences it shares."""
    return [entry, *ancestors_of(entry.schedule)[-1:]]


def _latest(entry: Entry) -> datetime:
    """Return the last occurrence. If it has had none, return the last that its schedule names."""
    now = clock.now()
    times = (
        (last_occurrence(each), _scheduled_times(each, LONG_AGO, now).last())
        for each in _with_first_of_chain(entry)
    )
    found = filter(None, chain.from_iterable(times))
    return max(found, default=None) or present_timing(entry).last_occurrence(LONG_AGO, now) or now


def _occurrence_meant(entry: Entry, at: datetime) -> datetime:
    """Return the occurrence within the minute or second that was given, if there is one."""
    stretch = timing_at(entry, at)
    if at.microsecond or (stretch and stretch.timing.last_occurrence(at, at)):
        return at
    entries = _with_first_of_chain(entry)
    timings = [*map(present_timing, entries), *([stretch.timing] if stretch else ())]
    end = at + timedelta(seconds=1 if at.second else 60) - JUST_BEFORE
    spans = [(at, at), (at, end)]
    planned = filter(None, (timing.last_occurrence(*span) for timing in timings for span in spans))
    stored = filter(None, (_scheduled_times(each, at, end).first() for each in entries))
    return next(stored, None) or min(planned, default=at)
