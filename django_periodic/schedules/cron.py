"""Cron schedules, and how they read in English."""

from dataclasses import dataclass, field

from django_periodic.schedules.cron_rule import CronRule
from django_periodic.schedules.wall_clock import WallClockSchedule
from django_periodic.schedules.wording import (
    WEEKDAYS,
    clock_time,
    join,
    month_names,
    ordinal,
    runs,
    spans,
)

_MOST_TIMES_LISTED = 4
_SHORTEST_MONTHS = dict(enumerate((31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31), 1))


@dataclass(frozen=True, kw_only=True)
class Cron(WallClockSchedule[CronRule]):
    """Five-field cron, by Debian's rules."""

    #: Whether it was written in words, whose author has no use for advice about cron's fields.
    in_words: bool = field(default=False, compare=False)

    def describe(self) -> str:
        rule = self.rule
        times, days = _times(rule), describe_days(rule)
        if not days and len(rule.minute.values) * len(rule.hour.values) <= _MOST_TIMES_LISTED:
            times += " every day"
        if len(rule.month.values) == 12:
            return f"{times} {days}".strip()
        return f"{times} {days}".strip() + f", in {month_names(rule.month.values)}"

    def warnings(self) -> list[str]:
        if self.in_words:
            return _short_months(self.rule, last_day="the last day")
        checks = (_every_minute_slip, _two_day_fields, _uneven_steps, _short_months)
        return [warning for check in checks for warning in check(self.rule)]


def _even_step(values: frozenset[int], size: int) -> int | None:
    """Return n if the values are 0, n, 2n... and the last is n before the next 0."""
    step = size // len(values)
    return step if size % step == 0 and values == set(range(0, size, step)) else None


def _times(rule: CronRule) -> str:
    minutes, hours = rule.minute.values, rule.hour.values
    times = sorted(hour * 3600 + minute * 60 for hour in hours for minute in minutes)
    if len(times) <= _MOST_TIMES_LISTED:
        return f"At {join([clock_time(time) for time in times])}"
    window = f"from {clock_time(times[0])} to {clock_time(times[-1])}"
    step, hour_step = _even_step(minutes, 60), _even_step(hours, 24)
    in_hours = f"hour{'s' * (len(hours) > 1)} {join(spans(hours))}"
    if len(minutes) == 1:
        past = f" at minute {min(minutes)}" if min(minutes) else ""
        if hour_step:
            return f"Every hour{past}" if hour_step == 1 else f"Every {hour_step} hours{past}"
        if len(runs(hours)) == 1:
            return f"Every hour {window}"
        return f"At minute {min(minutes)} of {in_hours}"
    if step is None:
        return (
            f"At minutes {join(spans(minutes))} of {'every hour' if hour_step == 1 else in_hours}"
        )
    every = "Every minute" if step == 1 else f"Every {step} minutes"
    if hour_step == 1:
        return every
    return f"{every} {window}" if len(runs(hours)) == 1 else f"{every} in {in_hours}"


def _month_days(rule: CronRule) -> str:
    """Name the days of the month, or nothing if all match."""
    if len(rule.day.values) == 31:
        return ""
    words = spans(rule.day.values, ordinal)
    words += [
        "last weekday" if day == 31 else f"weekday nearest the {ordinal(day)}"
        for day in sorted(rule.nearest_weekdays)
    ]
    return f"the {join(words + ['last day'] * rule.last_day)} of the month"


def _weekdays(rule: CronRule) -> str:
    """Name the weekdays, or nothing if all match."""
    if len(rule.weekday.values) == 7:
        return ""
    words = spans(((day - 1) % 7 for day in rule.weekday.values), WEEKDAYS.__getitem__)
    words += [
        f"the {ordinal(nth)} {WEEKDAYS[day - 1]} of the month"
        for day, nth in sorted(rule.nth_weekdays)
    ]
    return join(words)


def describe_days(rule: CronRule) -> str:
    """Name the days, or nothing if all match."""
    days, weekdays = _month_days(rule), _weekdays(rule)
    if days and weekdays:
        if rule.either_day:
            return f"on {days}, and also on {weekdays} (either may match)"
        return f"on {days}, but only on {weekdays} (both must match)"
    if rule.either_day or not (days or weekdays):
        return ""
    return f"on {days or weekdays}"


def _every_minute_slip(rule: CronRule) -> list[str]:
    if rule.minute.text != "*" or len(runs(rule.hour.values)) != len(rule.hour.values):
        return []
    return [
        '"*" in the minute field runs 60 times in each of these hours; '
        'to run once, write "0" there.'
    ]


def _two_day_fields(rule: CronRule) -> list[str]:
    days, weekdays = _month_days(rule), _weekdays(rule)
    if rule.either_day and (days or weekdays):
        return [
            "Both day fields are set, so this runs on days that match either one; "
            f'to require both, write "+{rule.weekday.text}" as the weekday.'
        ]
    if days and weekdays and (rule.day.starred or rule.weekday.starred):
        return ['A day field starts with "*", so this runs only on days that match both fields.']
    return []


def _uneven_steps(rule: CronRule) -> list[str]:
    found = []
    for part, size, unit, period, mend in (
        (rule.minute, 60, "minute", "hour", '"every {}m"'),
        (rule.hour, 24, "hour", "day", '"every {}h"'),
        (rule.day, None, "day", "month", '"every {}d"'),
        (rule.month, 12, "month", "year", '"RRULE:FREQ=MONTHLY;INTERVAL={}"'),
    ):
        step = part.text.removeprefix("*/")
        if not (part.starred and step.isdigit() and int(step) > 1):
            continue
        if size is None or size % int(step):
            found.append(
                f'"{part.text}" in the {unit} field starts again each {period}, so the gaps are '
                f"uneven; for every {step} {unit}s write {mend.format(step)}."
            )
    return found


def _short_months(rule: CronRule, last_day: str = "L") -> list[str]:
    if rule.last_day or rule.nearest_weekdays:
        return []
    day = min(rule.day.values)
    short = [month for month in rule.month.values if _SHORTEST_MONTHS[month] < day]
    if not short:
        return []
    months = "February outside leap years" if day == 29 else month_names(short)
    return [
        f'There is no day {day} in {months}; for the last day of every month write "{last_day}".'
    ]
