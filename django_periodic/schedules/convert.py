"""Schedules given as Python objects, Celery's among them, as text. Celery is never imported."""

from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from typing import Any

from django_periodic.errors import ScheduleError
from django_periodic.schedules.celery_fields import FIELDS, CeleryField, crontab_text
from django_periodic.schedules.durations import format_duration, parse_duration
from django_periodic.schedules.zones import parse_zone

_MINUTE = timedelta(minutes=1)
_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)
_TIMING_METHODS = ("is_due", "remaining_estimate", "remaining_delta")
_ZONED_CRONTAB = "django_celery_beat.tzcrontab.TzAwareCrontab"


@dataclass(frozen=True)
class ConvertedSchedule:
    """A schedule's text, and the zone that the original named, if any."""

    text: str
    timezone: str | None = None


def convert_schedule(value: object) -> ConvertedSchedule:
    """Convert text, seconds, a timedelta, a datetime or a Celery schedule."""
    if isinstance(value, str):
        return ConvertedSchedule(value)
    if isinstance(value, timedelta | int | float):
        return ConvertedSchedule(_every(parse_duration(value)))
    if isinstance(value, datetime):
        return ConvertedSchedule(f"at {value.isoformat(sep=' ')}")
    for cls in type(value).__mro__:
        if convert := _CELERY_KINDS.get(_path(cls)):
            _refuse_own_timing(value, cls)
            return convert(value)
    raise ScheduleError(
        f"cannot use a {type(value).__name__} as a schedule; give text, seconds, a timedelta, "
        "a datetime, or Celery's schedule, crontab or solar"
    )


def _path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__name__}"


def _every(period: timedelta) -> str:
    return f"every {format_duration(period)}"


def _refuse_own_timing(value: object, celery_class: type) -> None:
    classes = type(value).__mro__
    added = [cls for cls in classes[: classes.index(celery_class)] if _path(cls) != _ZONED_CRONTAB]
    for method in _TIMING_METHODS:
        if any(method in vars(holder) for holder in (value, *added)):
            raise ScheduleError(
                f"{type(value).__name__} has its own {method}(), which no schedule text can "
                "express; write the schedule as text, and move the condition into the job"
            )


def _from_interval(value: Any) -> ConvertedSchedule:
    period = parse_duration(value.run_every)
    if not value.relative:
        return ConvertedSchedule(_every(period))
    return ConvertedSchedule(relative_text(period), _clock_zone(value))


def relative_text(period: timedelta) -> str:
    """Celery rounds each deadline down to a whole local day, hour or minute, by the period."""
    if period >= 2 * _DAY:
        return f"DTSTART:19700101T000000 RRULE:FREQ=DAILY;INTERVAL={period.days}"
    if period >= _DAY:
        return "0 0 * * *"
    if period >= _HOUR:
        hours = period // _HOUR
        if 24 % hours:
            raise ScheduleError(
                f"relative=True every {hours} hours keeps to whole local hours but not to the day, "
                f'which no schedule text can express; write "every {hours}h" with a starts_at on '
                "the hour"
            )
        return "0 * * * *" if hours == 1 else f"0 */{hours} * * *"
    return _every(period - period % _MINUTE if period >= _MINUTE else period)


def _from_crontab(value: Any) -> ConvertedSchedule:
    fields = [
        CeleryField(getattr(value, f"_orig_{name}", None), getattr(value, name)) for name in FIELDS
    ]
    # Every crontab has a `tz`, but on the others it is only the Celery app's zone.
    zoned = any(_path(cls) == _ZONED_CRONTAB for cls in type(value).__mro__)
    zone = zone_name(value.tz) if zoned else _clock_zone(value)
    return ConvertedSchedule(crontab_text(fields), zone)


def _from_solar(value: Any) -> ConvertedSchedule:
    place = (f"{float(degrees):.8f}".rstrip("0").rstrip(".") for degrees in (value.lat, value.lon))
    return ConvertedSchedule(" ".join((value.event, *place)))


def _clock_zone(value: Any) -> str | None:
    """Return the zone of the schedule's own clock, if it has one."""
    if value.nowfun is None and value.now.__module__ == "celery.schedules":
        return None
    try:
        zone = value.now().tzinfo
    except Exception as error:  # the user's own function
        raise ScheduleError(f"the schedule's nowfun gave no datetime: {error!r}") from error
    return None if zone is None else zone_name(zone)


def zone_name(zone: tzinfo) -> str:
    # zoneinfo, then pytz, then dateutil, which knows only its file.
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    name = name or str(getattr(zone, "_filename", "")).rpartition("zoneinfo/")[2]
    if name:
        return parse_zone(name).key
    offset = zone.utcoffset(None)  # None unless the offset is fixed
    if offset is not None and not offset:
        return "UTC"
    if offset is not None and not offset % _HOUR:
        return parse_zone(f"Etc/GMT{-offset // _HOUR:+}").key  # these names have the sign reversed
    raise ScheduleError(
        f'the schedule\'s zone {zone!r} has no IANA name; use one such as ZoneInfo("Asia/Kolkata")'
    )


_CELERY_KINDS = {
    "celery.schedules.schedule": _from_interval,
    "celery.schedules.crontab": _from_crontab,
    "celery.schedules.solar": _from_solar,
}
