"""Explains the entries that have no times of their own: "after extract" and "manual"."""

from collections.abc import Callable
from datetime import datetime

from django_periodic.core.wording import sentences
from django_periodic.explaining.answers import Answer, Verdict
from django_periodic.explaining.past import present_timing, timing_at
from django_periodic.explaining.without_run import explain_absence
from django_periodic.models import Entry, Run
from django_periodic.models.chains import ancestors_of
from django_periodic.models.timing import Timing
from django_periodic.schedules import Manual, parent_in
from django_periodic.store.database.sql import rows


def has_no_times(timing: Timing) -> bool:
    parsed = timing._replace(calendar="").parsed()
    return parsed is not None and isinstance(parsed[0], Manual)


def explain_not_started(
    entry: Entry, at: datetime, explain: Callable[[Entry, datetime], Answer]
) -> Answer:
    """Explain a time for which such an entry has no run. `explain` answers for an earlier entry."""
    stretch = timing_at(entry, at)
    timing = stretch.timing if stretch else present_timing(entry)
    if (parent := parent_in(timing.schedule)) is None:
        return Answer(at, Verdict.NOT_DUE, "It runs only by hand, and has no run for that time.")
    ancestors = ancestors_of(timing.schedule)
    if timing.state == Verdict.BROKEN or not ancestors:
        problem = timing.reason or f'No entry is named "{parent}" now'
        return Answer(at, Verdict.BROKEN, sentences("It was broken", problem))
    if stretch is None or timing.state == Verdict.RETIRED:
        return explain_absence(entry, at)
    runs = rows(Run).filter(entry__in=[each.pk for each in ancestors], scheduled_for=at)
    reached = set(runs.values_list("entry", flat=True))
    last = next((each for each in ancestors if each.pk in reached), ancestors[-1])
    if last.pk not in reached and parent_in(last.schedule):  # the chain has lost its beginning
        return Answer(at, Verdict.BROKEN, sentences(f'Its chain is broken at "{last}"', last.error))
    answer = explain(last, at)
    text = sentences(f'It runs after "{parent}", and has no run for that time', f'As for "{last}"')
    text = f"{text[:-1]}: {answer.text}"
    if runs.filter(entry=last.pk, finished_at=None).exists():
        return answer._replace(verdict=Verdict.WAITING, text=text)
    if answer.verdict in (Verdict.RAN, Verdict.FAILED):
        gap = "Either the chain was not as it is now, or the history of its rest is gone."
        return answer._replace(verdict=Verdict.UNKNOWN, text=sentences(text, gap))
    return answer._replace(text=text)
