"""When a schedule fires, without storing anything."""

from contextlib import nullcontext
from datetime import datetime

from django.apps import apps
from django.db import connections, transaction

from django_periodic import clock
from django_periodic.core.times import default_timezone
from django_periodic.core.validation import to_instant
from django_periodic.errors import ScheduleError
from django_periodic.schedules import Schedule, convert_schedule, parse_schedule
from django_periodic.schedules.calendars import WorkingDays, code_calendar, on_working_days


def next_runs(
    schedule: object,
    timezone: str | None = None,
    *,
    after: datetime | None = None,
    count: int = 5,
    starts_at: datetime | None = None,
    calendar: str | None = None,
    on_day_off: str | None = None,
) -> list[datetime]:
    """The next `count` occurrences, or as many as there are, in UTC."""
    converted = convert_schedule(schedule)
    rule = parse_schedule(
        converted.text,
        timezone or converted.timezone or default_timezone(),
        None if starts_at is None else to_instant(starts_at),
    )
    rule = with_calendar(rule, calendar, on_day_off)
    instant = clock.now() if after is None else to_instant(after)
    found: list[datetime] = []
    while len(found) < count and (following := rule.next_after(instant)):
        found.append(following)
        instant = following
    return found


def with_calendar(schedule: Schedule, calendar: str | None, on_day_off: str | None) -> Schedule:
    """Put a schedule under the calendar of this name, if one is given. A code needs no database."""
    if not calendar:
        if on_day_off:
            raise ScheduleError("on_day_off needs a calendar, which says what a day off is")
        return schedule
    if not isinstance(calendar, str):
        raise ScheduleError(f'a calendar is a name or a code such as "DE", not {calendar!r}')
    days = _stored_or_code(calendar) if apps.ready else code_calendar(calendar)
    if isinstance(days, str):
        raise ScheduleError(days)
    return on_working_days(schedule, days, on_day_off or "")


def _stored_or_code(name: str) -> WorkingDays | str:
    try:
        from django_periodic.models.calendar import find_calendars
        from django_periodic.models.routing import primary

        # A missing table must not spoil the caller's transaction.
        is_in_transaction = connections[primary()].in_atomic_block
        with transaction.atomic(primary()) if is_in_transaction else nullcontext():
            return find_calendars([name])[name]
    except Exception as failure:  # test runners that forbid queries each have their own error
        try:
            return code_calendar(name)
        except ScheduleError as error:
            cause = f"the stored calendars cannot be read ({failure}), and {error}"
            raise ScheduleError(cause) from failure
