"""Explains a time for which an entry has no run of its own."""

from datetime import datetime, timedelta

from django.db.models import Q

from django_periodic import clock
from django_periodic.core.conf import get_settings
from django_periodic.core.discovery import queue_of
from django_periodic.core.statuses import Status, Trigger
from django_periodic.core.stoppages import foreign_database
from django_periodic.core.times import local_time
from django_periodic.core.wording import sentences
from django_periodic.engine.planning import JUST_BEFORE
from django_periodic.explaining.answers import Answer, Verdict
from django_periodic.explaining.days_off import explain_day_off
from django_periodic.explaining.past import LONG_AGO, Nodes, Stretch, present_timing, timing_at
from django_periodic.models import Entry, Run
from django_periodic.models.node import Coverage
from django_periodic.models.states import State
from django_periodic.models.stoppages import stored_environment
from django_periodic.store.database.sql import rows

#: Matches the records that stand for missed occurrences.
IS_MISSED = Q(trigger=Trigger.SCHEDULE, status=Status.SKIPPED, is_claim=None, parent_run=None)
_HISTORY_IS_GONE = (
    "Its history for that time is gone, or was never kept. KEEP_RUNS and KEEP_RUNS_PER_ENTRY set "
    "how much is kept."
)
_STATES: dict[str, Verdict] = {
    State.PAUSED: Verdict.PAUSED,
    State.BROKEN: Verdict.BROKEN,
    State.RETIRED: Verdict.RETIRED,
}


def explain_absence(entry: Entry, at: datetime) -> Answer:
    if at > clock.now():
        which = "an" if present_timing(entry).last_occurrence(at, at) else "not an"
        if which == "not an" and (day_off := explain_day_off(present_timing(entry), at)):
            return day_off
        return Answer(at, Verdict.NOT_DUE, f"That time has not come, and it is {which} occurrence.")
    if (stretch := timing_at(entry, at)) is None:
        text = sentences("It was never due: the entry did not exist yet", _at_present(entry))
        return Answer(at, Verdict.NOT_DUE, text)
    timing = stretch.timing
    if not timing.schedule:
        return Answer(at, Verdict.UNKNOWN, _HISTORY_IS_GONE)
    is_due = timing.last_occurrence(at, at)
    if timing.state in _STATES and (is_due or not timing.is_readable):
        return Answer(at, _STATES[timing.state], _inactive(stretch))
    return _missed(entry, at, stretch) if is_due else _not_due(entry, at, stretch)


def _at_present(entry: Entry) -> str:
    if (timing := present_timing(entry)).state:
        return sentences(f"It is now {timing.state}", timing.reason)
    return f"Its next run is at {local_time(entry.next_run_at)}." if entry.next_run_at else ""


def _inactive(stretch: Stretch) -> str:
    timing = stretch.timing
    by = f" by {timing.by}" if timing.by else ""
    since = f" from {local_time(stretch.since)}" if stretch.since else ""
    until = f" until {local_time(stretch.until + JUST_BEFORE)}" if stretch.until else ""
    reason = "code did not declare it" if timing.state == State.RETIRED else timing.reason
    return sentences(f"It was {timing.state}{by}{since}{until}{reason and f': {reason}'}")


def _not_due(entry: Entry, at: datetime, stretch: Stretch) -> Answer:
    timing = stretch.timing
    if stretch.since is None and stretch.until and not Nodes(at).is_logged(stretch):
        return Answer(at, Verdict.UNKNOWN, _HISTORY_IS_GONE)
    if day_off := explain_day_off(timing, at):
        return day_off
    schedule = f'"{timing.schedule}" in {timing.timezone}'
    schedule += f', with the calendar "{timing.calendar}"' if timing.calendar else ""
    schedule += f", from {timing.starts_at}" if timing.starts_at else ""
    schedule += f", up to {timing.ends_at}" if timing.ends_at else ""
    if present_timing(entry).last_occurrence(at, at):
        change = f"It was next edited at {local_time(stretch.until)}"
        text = sentences(f"At that time the entry had another schedule: {schedule}", change)
        return Answer(at, Verdict.OTHER_SCHEDULE, text)
    previous = timing.last_occurrence(stretch.since or LONG_AGO, at)
    before = previous and f"The occurrence before that time is {local_time(previous)}"
    text = sentences("It was never due then", f"The schedule was {schedule}", before)
    return Answer(at, Verdict.NOT_DUE, text)


def _missed(entry: Entry, at: datetime, stretch: Stretch) -> Answer:
    """Explain an occurrence of an active entry. It is still owed, or a record covers it."""
    covers = Q(scheduled_for=at) | Q(scheduled_for__lt=at, covers_until__gte=at)
    record = rows(Run).filter(IS_MISSED, covers, entry=entry.pk).order_by("scheduled_for").last()
    jitter = timedelta(milliseconds=entry.delay_ms)
    owed_from = entry.next_run_at - jitter if entry.next_run_at else entry.owed_from
    if not (record or entry.planned_at is None or (owed_from and owed_from <= at)):
        edited = stretch.timing.calendar and "Or its calendar had that day off, until an edit."
        return Answer(at, Verdict.UNKNOWN, sentences(_HISTORY_IS_GONE, edited))
    if (due_at := at + jitter) > clock.now():
        return Answer(
            at, Verdict.WAITING, f"It is waiting for its jitter, until {local_time(due_at)}."
        )
    nodes, run_id = Nodes(due_at), record.pk if record else None
    fate = (
        f"Run {run_id} records that it was missed"
        if record
        else "Its catch_up will decide whether it runs late"
    )
    if stoppage := nodes.stoppage_until(due_at, queue := queue_of(entry.job, entry.queue)):
        text = sentences("Nothing could start then", stoppage, fate)
        return Answer(at, Verdict.HALTED, text, run_id)
    if absence := nodes.absence(stretch, queue):
        refusal = foreign_database(stored_environment(), get_settings().environment)
        return Answer(at, Verdict.NO_NODE, sentences(absence, refusal, fate), run_id)
    if record:
        return Answer(at, Verdict.SKIPPED, sentences("It was missed", record.reason), run_id)
    if entry.error:
        return Answer(at, Verdict.BROKEN, f"It broke before it could start: {entry.error}")
    cause = Coverage.read().queue_problem(entry.job, queue)
    return Answer(at, Verdict.WAITING, sentences("It is waiting for a node to get to it", cause))
