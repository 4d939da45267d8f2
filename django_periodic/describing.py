"""What a schedule means, in words."""

from django_periodic.core.times import default_timezone
from django_periodic.schedules import (
    Interval,
    Manual,
    Once,
    Solar,
    convert_schedule,
    parse_schedule,
)


def describe(schedule: object, timezone: str | None = None) -> str:
    """Say in English when a schedule fires.

    The zone is named if it matters, and if the caller or the schedule itself gives one.
    """
    converted = convert_schedule(schedule)
    given = timezone or converted.timezone
    parsed = parse_schedule(converted.text, given or default_timezone())
    is_zone_given = given or parsed.zone.key != default_timezone()
    has_offset = isinstance(parsed, Once) and parsed.written.tzinfo is not None
    if is_zone_given and not (has_offset or isinstance(parsed, Interval | Manual | Solar)):
        return f"{parsed.describe()} ({parsed.zone.key})"
    return parsed.describe()
