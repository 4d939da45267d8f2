"""Refuses the schedules that an untrusted person must not choose."""

import re
from datetime import timedelta

from django.core.exceptions import ValidationError
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from django_periodic import clock
from django_periodic.core.times import default_timezone
from django_periodic.errors import ScheduleError
from django_periodic.schedules import Manual, Schedule, parse_schedule, parse_zone
from django_periodic.schedules.durations import spell_duration
from django_periodic.schedules.gaps import gap_under

MAX_LENGTH = 200
#: The code of the error for a schedule with no time to come.
FINISHED = "finished"
# Each "W" term of a cron expression is a search of its own, and the rest lengthen an RRULE's.
_NEAREST_WEEKDAY = re.compile(r"[0-9l]w\b", re.IGNORECASE)
_MOST_NEAREST_WEEKDAYS = 2
_COSTLY_RULE = re.compile(
    r"BYWEEKNO|BYYEARDAY|INTERVAL=\+?0*[1-9][0-9]{2}|COUNT=\+?0*[1-9][0-9]{3}"
)


def is_costly(text: str) -> bool:
    """Say whether a text may take long to read or to follow, without reading it."""
    return (
        len(text) > MAX_LENGTH
        or len(_NEAREST_WEEKDAY.findall(text)) > _MOST_NEAREST_WEEKDAYS
        or _COSTLY_RULE.search(text.upper()) is not None
    )


def usable_zone(zone: object) -> str:
    """Return the name of a zone or `ZoneInfo`, or else TIME_ZONE. Its own field reports faults."""
    try:
        return parse_zone(str(zone).strip()).key if zone else default_timezone()
    except ScheduleError:
        return default_timezone()


def check_schedule(text: str, zone: str, min_interval: timedelta) -> Schedule:
    """Return the schedule if anybody may choose it, and otherwise raise ValidationError."""
    if is_costly(text):
        raise ValidationError(_("This schedule is too complex. Choose a simpler one."), "costly")
    now = clock.now()
    try:
        schedule = parse_schedule(text, zone)
        is_finished = schedule.next_after(now) is None
        gap = gap_under(schedule, min_interval, now)
    except ScheduleError as error:
        cause = str(capfirst(str(error)))
        raise ValidationError(cause if cause.endswith("?") else f"{cause}.", "invalid") from None
    if isinstance(schedule, Manual):
        raise ValidationError(_("Choose a schedule that has times of its own."), "no_times")
    if is_finished:
        raise ValidationError(_("No time to come matches this, so it would never run."), FINISHED)
    if gap is not None:
        raise ValidationError(
            _("Runs must be at least %(limit)s apart, and this has some that are %(gap)s apart."),
            "too_frequent",
            {"limit": spell_duration(min_interval), "gap": spell_duration(gap)},
        )
    return schedule
