"""Schedules written as an RFC 5545 RRULE."""

from dataclasses import dataclass, replace
from datetime import date
from zoneinfo import ZoneInfo

from django_periodic.errors import ScheduleError
from django_periodic.schedules.recurrence_rule import Frequency, Pattern, RecurrenceRule
from django_periodic.schedules.recurrence_syntax import WrittenRule, parse_written_rule
from django_periodic.schedules.timeline import (
    FIRST_DAY,
    FIRST_MICRO,
    FIRST_SECOND,
    LAST_DAY,
    LAST_SECOND,
    SECONDS_PER_DAY,
    ceil_seconds,
    from_day,
    to_day,
)
from django_periodic.schedules.wall_clock import WallClockSchedule
from django_periodic.schedules.wording import (
    MONTHS,
    WEEKDAYS,
    clock_time,
    join,
    month_names,
    ordinal,
    plural,
    spans,
)
from django_periodic.schedules.zones import first_instant, offset_at

# The calendar repeats every 400 years. A later start may run out of years without being at fault.
_LAST_FULL_CYCLE = to_day(date(9600, 1, 1))


@dataclass(frozen=True, kw_only=True)
class Recurrence(WallClockSchedule[RecurrenceRule]):
    """An RRULE that is daily or slower."""

    written: WrittenRule

    def describe(self) -> str:
        pattern, interval = self.rule.pattern, self.rule.interval
        unit = pattern.frequency.value
        text = f"Every {unit if interval == 1 else plural(interval, unit)}"
        text = " ".join([text, *_days(pattern), _times(pattern)])
        if pattern.positions:
            text += f", keeping the {_ordinals(pattern.positions)} of these in each {unit}"
        if self.written.start or interval > 1 or self.written.count:
            text += f", from {_date(self.rule.first_wall)}"
        if self.written.count:
            text += f", {plural(self.written.count, 'time')} in all"
        if self.written.until:
            text += f", until {_date(self.last_second + offset_at(self.zone, self.last_second))}"
        return text

    def warnings(self) -> list[str]:
        found = []
        pattern, stated = self.rule.pattern, self.written.pattern
        if self._first_from(self.not_before) is None:
            found.append("The rule ends before the entry starts, so it never runs.")
        if stated.hours and (
            pattern.minutes - stated.minutes | pattern.seconds - stated.seconds
        ) - {0}:
            found.append(
                "The minute and second that the rule leaves out come from its start; "
                "set them with BYMINUTE and BYSECOND."
            )
        day = min(pattern.month_days, default=0)
        if day > 28 and pattern.frequency is Frequency.MONTHLY and not pattern.positions:
            found.append(
                f"Months without a day {day} are skipped; "
                "for the last day of every month write BYMONTHDAY=-1."
            )
        return found


def parse_recurrence(text: str, zone: ZoneInfo, starts_at: int | None) -> Recurrence:
    written = parse_written_rule(text)
    if written.start:
        zone, start = written.start.zone or zone, written.start.wall
    elif starts_at is not None:
        second = ceil_seconds(starts_at)
        start = min(max(second + offset_at(zone, second), FIRST_SECOND), LAST_SECOND)
    else:
        _refuse_if_start_matters(written)
        start = FIRST_SECOND
    rule = RecurrenceRule(
        pattern=_complete(written.pattern, start), interval=written.interval, first_wall=start
    )
    start_day = start // SECONDS_PER_DAY
    if not any(rule.days(start_day, LAST_DAY)) and start_day < _LAST_FULL_CYCLE:
        raise ScheduleError(
            "the RRULE never fires; check that its BY... parts fit its start and each other"
        )
    if written.count:
        rule = replace(rule, last_wall=_nth_wall(rule, written.count))
    last_second = LAST_SECOND
    if until := written.until:
        last_second = first_instant(until.zone or zone, until.wall)
    schedule = Recurrence(zone=zone, rule=rule, written=written, last_second=last_second)
    if written.start and until and schedule._first_from(FIRST_MICRO) is None:
        raise ScheduleError("the RRULE never fires: its UNTIL comes before its first occurrence")
    return schedule if starts_at is None else schedule._starting(starts_at)


def _lacks_day(pattern: Pattern) -> bool:
    stated = pattern.weekdays or pattern.month_days or pattern.year_days
    return pattern.frequency is not Frequency.DAILY and not stated


def _refuse_if_start_matters(written: WrittenRule) -> None:
    if written.interval > 1:
        reason = f"INTERVAL={written.interval} counts from its start"
    elif written.count:
        reason = f"COUNT={written.count} counts from its start"
    elif _lacks_day(written.pattern):
        reason = "it names no day, and so takes its start's"
    else:
        return
    raise ScheduleError(
        f"the RRULE needs a start, since {reason}; "
        'set starts_at, or put "DTSTART:20270104T090000" before it'
    )


def _complete(pattern: Pattern, start: int) -> Pattern:
    """Take from the start what the rule leaves unstated."""
    day, time = from_day(start // SECONDS_PER_DAY), start % SECONDS_PER_DAY
    if _lacks_day(pattern):
        if pattern.frequency is Frequency.WEEKLY or pattern.weeks:
            pattern = replace(pattern, weekdays=frozenset({(0, day.weekday())}))
        else:
            pattern = replace(pattern, month_days=frozenset({day.day}))
            if pattern.frequency is Frequency.YEARLY and not pattern.months:
                pattern = replace(pattern, months=frozenset({day.month}))
    return replace(
        pattern,
        hours=pattern.hours or frozenset({time // 3600}),
        minutes=pattern.minutes or frozenset({time // 60 % 60}),
        seconds=pattern.seconds or frozenset({time % 60}),
    )


def _nth_wall(rule: RecurrenceRule, count: int) -> int:
    for day, times in rule.days(rule.first_wall // SECONDS_PER_DAY, LAST_DAY):
        if count <= len(times):
            return day * SECONDS_PER_DAY + times[count - 1]
        count -= len(times)
    return LAST_SECOND


def _date(wall: int) -> str:
    day = from_day(min(max(wall // SECONDS_PER_DAY, FIRST_DAY), LAST_DAY))
    return f"{day.day} {MONTHS[day.month - 1]} {day.year}"


def _ordinals(numbers: frozenset[int]) -> str:
    from_end = [ordinal(number) for number in sorted(numbers) if number < 0]
    return join(spans((number for number in numbers if number > 0), ordinal) + from_end)


def _days(pattern: Pattern) -> list[str]:
    days = []
    if pattern.month_days:
        days.append(f"the {_ordinals(pattern.month_days)} day of the month")
    if pattern.year_days:
        days.append(f"the {_ordinals(pattern.year_days)} day of the year")
    if pattern.weekdays:
        names = spans((day for nth, day in pattern.weekdays if not nth), WEEKDAYS.__getitem__)
        names += [f"the {ordinal(n)} {WEEKDAYS[day]}" for n, day in sorted(pattern.weekdays) if n]
        days.append(join(names))
    phrases = [f"on {' but only on '.join(days)}"] if days else []
    if pattern.weeks:
        phrases.append(f"in the {_ordinals(pattern.weeks)} week")
    if pattern.months:
        phrases.append(f"in {month_names(pattern.months)}")
    return phrases


def _times(pattern: Pattern) -> str:
    times = pattern.times()
    if len(times) > 6:
        return f"at {len(times)} times from {clock_time(times[0])} to {clock_time(times[-1])}"
    return f"at {join([clock_time(time) for time in times])}"
