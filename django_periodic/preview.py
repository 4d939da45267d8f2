"""When a schedule fires, without storing anything."""

from datetime import datetime

from django_periodic import clock
from django_periodic.core.times import default_timezone
from django_periodic.core.validation import to_instant
from django_periodic.schedules import convert_schedule, parse_schedule


def next_runs(
    schedule: object,
    timezone: str | None = None,
    *,
    after: datetime | None = None,
    count: int = 5,
    starts_at: datetime | None = None,
) -> list[datetime]:
    """The next `count` occurrences, or as many as there are, in UTC."""
    converted = convert_schedule(schedule)
    rule = parse_schedule(
        converted.text,
        timezone or converted.timezone or default_timezone(),
        None if starts_at is None else to_instant(starts_at),
    )
    instant = clock.now() if after is None else to_instant(after)
    found: list[datetime] = []
    while len(found) < count and (following := rule.next_after(instant)):
        found.append(following)
        instant = following
    return found
