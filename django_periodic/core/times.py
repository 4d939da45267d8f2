"""Writes times as text, for commands, logs and alerts."""

from datetime import UTC, datetime

from django.conf import settings
from django.utils import timezone

from django_periodic.schedules import parse_zone


def default_timezone() -> str:
    return settings.TIME_ZONE or "UTC"


def local_time(instant: datetime | None, zone: str | None = None) -> str:
    """Format a time in `zone`, or else in Django's current zone, which is usually TIME_ZONE."""
    if instant is None:
        return "-"
    try:
        current = timezone.get_current_timezone() if settings.TIME_ZONE else UTC
        local = instant.astimezone(parse_zone(zone) if zone else current)
    except OverflowError:
        local = instant
    precision = "milliseconds" if local.microsecond and zone else "seconds"
    return f"{local.replace(tzinfo=None).isoformat(' ', precision)} {local.tzname()}"
