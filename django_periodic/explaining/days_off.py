"""Explains the times that an entry's calendar has left out or moved."""

from datetime import datetime, timedelta

from django_periodic import clock
from django_periodic.core.wording import sentences
from django_periodic.engine.planning import JUST_BEFORE
from django_periodic.explaining.answers import Answer, Verdict
from django_periodic.explaining.past import timing_at
from django_periodic.models import Entry
from django_periodic.models.timing import Timing
from django_periodic.schedules.calendars import OnWorkingDays
from django_periodic.schedules.days_off import day_text, days_off, left_out_note

_DAY = timedelta(days=1)


def explain_day_off(timing: Timing, at: datetime) -> Answer | None:
    """Explain a time that is no occurrence, if the calendar is the cause.

    The log keeps a calendar's name and not its days, so this goes by the calendar as it is now.
    """
    if not timing.calendar:
        return None
    if (parsed := timing.parsed()) is None:
        text = f'Its calendar "{timing.calendar}" cannot be used now, so its days are not known.'
        return Answer(at, Verdict.UNKNOWN, text)
    schedule, ends_at = parsed
    if not isinstance(schedule, OnWorkingDays) or (ends_at and at > ends_at):
        return None
    day = at.astimezone(schedule.zone).date()
    if day not in days_off(schedule, at - 2 * _DAY, at + 2 * _DAY):
        return None
    reason = schedule.days.why_off(day)
    target = schedule.working_day_for(day)
    fate = f"moves to {day_text(target)}" if target else "is left out"
    cause = f'{day_text(day)} is a day off in the calendar "{timing.calendar}": {reason}'
    return Answer(at, Verdict.DAY_OFF, sentences(cause, f"What falls on that day {fate}"))


def left_out_since(entry: Entry, at: datetime) -> str | None:
    """Name the days off on which the entry has not run since this time."""
    now = clock.now()
    stretch = timing_at(entry, now) if entry.calendar else None
    if not stretch or stretch.timing.state or (parsed := stretch.timing.parsed()) is None:
        return None
    schedule, ends_at = parsed
    start = max(at, stretch.since or at) + JUST_BEFORE
    return left_out_note(schedule, start, min(now, ends_at or now))
