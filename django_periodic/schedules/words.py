"""Schedules in words, such as "every weekday at 07:30". They follow cron's rules."""

import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from django_periodic.errors import ScheduleError
from django_periodic.schedules.base import Schedule
from django_periodic.schedules.cron import Cron, describe_days
from django_periodic.schedules.cron_rule import CronRule
from django_periodic.schedules.cron_syntax import parse_cron_rule
from django_periodic.schedules.interval import parse_interval
from django_periodic.schedules.wall_clock import WallClockSchedule
from django_periodic.schedules.wording import clock_time, join, quote
from django_periodic.schedules.words_advice import calendar_advice, nearest_words
from django_periodic.schedules.words_syntax import DAY_NUMBERS, UnclearError, read_words

_EXAMPLES = '"every weekday at 07:30" or "every month on the 1st at 08:00"'
_NAMES_DAY_OR_TIME = re.compile(rf"\b(?:at|on|weekdays?|weekends?|{'|'.join(DAY_NUMBERS)})\b")
_SKIPS_PERIODS = re.compile(r"(?:other|second|[0-9]{1,4}) (?:days?|weeks?|months?|\w+day)\b")


@dataclass(frozen=True, kw_only=True)
class TimesRule:
    """Times of day, in seconds and ascending, on the days whose midnight a cron rule matches."""

    days: CronRule
    times: tuple[int, ...]

    @property
    def follows_clock(self) -> bool:
        return False

    def first_from(self, wall: int) -> int | None:
        midnight = self.days.first_from(wall - self.times[-1])
        if midnight is None:
            return None
        return midnight + self.times[bisect_left(self.times, wall - midnight)]

    def last_until(self, wall: int) -> int | None:
        midnight = self.days.last_until(wall - self.times[0])
        if midnight is None:
            return None
        return midnight + self.times[bisect_right(self.times, wall - midnight) - 1]


@dataclass(frozen=True, kw_only=True)
class ListedTimes(WallClockSchedule[TimesRule]):
    """Times that no single cron expression can give, such as 09:15 and 17:45."""

    def describe(self) -> str:
        times = join([clock_time(time) for time in self.rule.times])
        return f"At {times} {describe_days(self.rule.days) or 'every day'}"

    def warnings(self) -> list[str]:
        return Cron(zone=self.zone, rule=self.rule.days, in_words=True).warnings()


def days_and_times(schedule: Cron | ListedTimes) -> tuple[CronRule, tuple[int, ...]]:
    """Return the rule that picks the schedule's days, and its seconds since midnight on each."""
    if isinstance(schedule, ListedTimes):
        return schedule.rule.days, schedule.rule.times
    hours, minutes = sorted(schedule.rule.hour.values), sorted(schedule.rule.minute.values)
    return schedule.rule, tuple(hour * 3600 + minute * 60 for hour in hours for minute in minutes)


def parse_every(text: str, zone: ZoneInfo) -> Schedule:
    """Read what follows "every". Whatever can be read as an interval is one."""
    words = " ".join(text.lower().split())
    try:
        return parse_interval(text, zone)
    except ScheduleError as error:
        if not _NAMES_DAY_OR_TIME.search(words):
            if guess := nearest_words(words):
                raise ScheduleError(f'{error}; did you mean "{guess}"?') from None
            raise
    try:
        return _parse_words(words, zone)
    except UnclearError:
        raise
    except ScheduleError as error:
        raise ScheduleError(
            f"cannot read {quote(f'every {text}')}: {_explain(words, error)}"
        ) from None


def _parse_words(text: str, zone: ZoneInfo) -> Cron | ListedTimes:
    day, weekday, times = read_words(text)
    minutes, hours = {t % 3600 // 60 for t in times}, {t // 3600 for t in times}
    if len(minutes) * len(hours) > len(times):
        days = parse_cron_rule(f"0 0 {day} * {weekday}")
        return ListedTimes(zone=zone, rule=TimesRule(days=days, times=times))
    minute, hour = (",".join(map(str, sorted(values))) for values in (minutes, hours))
    return Cron(
        zone=zone, rule=parse_cron_rule(f"{minute} {hour} {day} * {weekday}"), in_words=True
    )


def _explain(text: str, error: ScheduleError) -> str:
    if guess := nearest_words(text):
        return f'{error}; did you mean "{guess}"?{calendar_advice(text)}'
    if _SKIPS_PERIODS.match(text):
        return (
            "to leave out days, weeks or months it needs a date to count from; write an RRULE such "
            'as "DTSTART:20270104T090000 RRULE:FREQ=WEEKLY;INTERVAL=2", which is every other Monday'
        )
    advice = calendar_advice(text)
    return f"{error}; write it like {_EXAMPLES}{advice and '.'}{advice}"
