"""Turns the builder's inputs into a schedule's text, and a schedule back into those inputs."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django_periodic.errors import ScheduleError
from django_periodic.fields.limits import is_costly
from django_periodic.schedules import After, Cron, Interval, Manual, Once, Schedule, parse_schedule
from django_periodic.schedules.cron_rule import LAST, CronRule
from django_periodic.schedules.wording import WEEKDAYS, clock_time, join, ordinal
from django_periodic.schedules.words import ListedTimes, days_and_times

DAYS = tuple(name.lower() for name in WEEKDAYS)
UNITS = {unit: timedelta(**{unit: 1}) for unit in ("seconds", "minutes", "hours", "days")}
_MOST_TIMES = 12


@dataclass(frozen=True, kw_only=True)
class Builder:
    """The values of the builder's inputs. `kind` says which of the others count."""

    kind: str = ""
    count: str = "1"
    unit: str = "hours"
    days: tuple[str, ...] = DAYS[:5]
    month_day: str = "1st"
    times: str = "09:00"
    moment: str = ""
    parent: str = ""

    def text(self) -> str:
        """Return the schedule, or nothing if no kind is chosen. schedule.js does the same."""
        groups = {(): "week", DAYS: "day", DAYS[:5]: "weekday", DAYS[5:]: "weekend"}
        unit = self.unit.removesuffix("s") if self.count == "1" else self.unit
        texts = {
            "interval": f"every {self.count} {unit}",
            "daily": f"every day at {self.times}",
            "weekly": f"every {groups.get(self.days) or ', '.join(self.days)} at {self.times}",
            "monthly": f"every month on the {self.month_day} at {self.times}",
            "once": f"at {self.moment.replace('T', ' ')}",
            "after": f"after {self.parent}",
            "manual": "manual",
        }
        return texts.get(self.kind, "").strip()


def read_back(text: str) -> Builder:
    """Return the inputs that give this schedule. They have no kind if the builder cannot say it."""
    if is_costly(text) or text.lstrip().upper().startswith(("TZ=", "CRON_TZ=")):
        return Builder()
    try:
        return Builder(**_inputs(parse_schedule(text, "UTC")))
    except ScheduleError:
        return Builder()


def _inputs(schedule: Schedule) -> dict[str, Any]:
    if isinstance(schedule, After):
        return {"kind": "after", "parent": schedule.parent}
    if isinstance(schedule, Manual):
        return {"kind": "manual"}
    if isinstance(schedule, Interval):
        return _interval(schedule.every)
    if isinstance(schedule, Once):
        moment = schedule.written
        if moment.tzinfo is None and not (moment.second or moment.microsecond):
            return {"kind": "once", "moment": moment.isoformat(timespec="minutes")}
    if isinstance(schedule, Cron | ListedTimes):
        return _days_and_times(*days_and_times(schedule))
    return {}


def _interval(every: timedelta) -> dict[str, Any]:
    for unit, length in reversed(UNITS.items()):
        if not every % length:
            return {"kind": "interval", "count": str(every // length), "unit": unit}
    return {}


def _days_and_times(rule: CronRule, times: tuple[int, ...]) -> dict[str, Any]:
    if len(rule.month.values) < 12:
        return {}
    any_date, any_weekday = len(rule.day.values) == 31, len(rule.weekday.values) == 7
    is_daily = (any_date or any_weekday) if rule.either_day else (any_date and any_weekday)
    step = 86_400 // len(times)
    if is_daily and rule.follows_clock and times == tuple(range(0, 86_400, step)):
        return _interval(timedelta(seconds=step))
    if len(times) > _MOST_TIMES:
        return {}
    at = {"times": ", ".join(map(clock_time, times))}
    if is_daily:
        return {"kind": "daily", **at}
    if any_date and not rule.nth_weekdays:
        days = tuple(day for n, day in enumerate(DAYS, 1) if n % 7 in rule.weekday.values)
        return {"kind": "weekly", "days": days, **at}
    if any_date and not rule.weekday.values:
        return {"kind": "monthly", "month_day": _nth_weekdays(rule), **at}
    if any_weekday and (dates := _dates(rule)):
        return {"kind": "monthly", "month_day": dates, **at}
    return {}


def _nth_weekdays(rule: CronRule) -> str:
    places = sorted(rule.nth_weekdays, key=lambda pair: (pair[1] == LAST, pair[1], pair[0]))
    return join([f"{ordinal(nth)} {DAYS[weekday - 1]}" for weekday, nth in places])


def _dates(rule: CronRule) -> str:
    names = {1: "first weekday", 31: "last weekday"}
    if not rule.nearest_weekdays <= names.keys():
        return ""
    weekdays = [names[day] for day in sorted(rule.nearest_weekdays)]
    dates = [ordinal(day) + " day" * bool(weekdays) for day in sorted(rule.day.values)]
    return join([*dates, *weekdays, *["last day"] * rule.last_day])
