"""Time as whole numbers since the Unix epoch, which cannot overflow as datetimes do.

An instant counts real time. A wall time counts what a zone's clocks show, as if that were UTC.
"""

from datetime import UTC, date, datetime, timedelta

from django_periodic.errors import ScheduleError

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
MICROS_PER_SECOND = 1_000_000
SECONDS_PER_DAY = 86_400
#: The seconds in 400 years, after which dates and weekdays repeat.
CALENDAR_CYCLE = 146_097 * SECONDS_PER_DAY

_EPOCH_ORDINAL = EPOCH.toordinal()
FIRST_DAY = date.min.toordinal() - _EPOCH_ORDINAL
LAST_DAY = date.max.toordinal() - _EPOCH_ORDINAL
FIRST_SECOND = FIRST_DAY * SECONDS_PER_DAY
LAST_SECOND = (LAST_DAY + 1) * SECONDS_PER_DAY - 1
FIRST_MICRO = FIRST_SECOND * MICROS_PER_SECOND
LAST_MICRO = (LAST_SECOND + 1) * MICROS_PER_SECOND - 1


def to_micros(instant: datetime) -> int:
    try:
        return (instant - EPOCH) // MICROSECOND
    except TypeError:
        raise ScheduleError(f"{instant!r} is not a datetime with a time zone") from None


def from_micros(micros: int) -> datetime:
    return EPOCH + MICROSECOND * micros


def ceil_seconds(micros: int) -> int:
    return -(-micros // MICROS_PER_SECOND)


def to_wall(moment: datetime) -> int:
    return to_micros(moment.replace(tzinfo=UTC)) // MICROS_PER_SECOND


def to_day(value: date) -> int:
    return value.toordinal() - _EPOCH_ORDINAL


def from_day(day: int) -> date:
    return date.fromordinal(day + _EPOCH_ORDINAL)
