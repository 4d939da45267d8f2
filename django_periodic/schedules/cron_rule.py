"""Which local days and times a cron expression matches."""

from calendar import monthrange
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from django_periodic.schedules.timeline import from_day, to_day
from django_periodic.schedules.wall_clock import Times

LAST = -1


class NthWeekday(NamedTuple):
    weekday: int  # 0 is Sunday
    nth: int  # or LAST


class Field(NamedTuple):
    text: str
    values: frozenset[int]

    @property
    def starred(self) -> bool:
        return self.text.startswith("*")


@dataclass(frozen=True, kw_only=True)
class CronRule:
    minute: Field
    hour: Field
    day: Field
    month: Field
    weekday: Field
    last_day: bool
    nearest_weekdays: frozenset[int]
    nth_weekdays: frozenset[NthWeekday]
    either_day: bool
    _days_by_shape: dict[tuple[int, int], tuple[int, ...]] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    @property
    def follows_clock(self) -> bool:
        return self.minute.starred or self.hour.starred

    @cached_property
    def times(self) -> Times:
        return _times(self.hour.values, self.minute.values)

    def can_fire(self) -> bool:
        # In 28 years every month takes every shape that it can have.
        return any(self._month(index) for index in range(2000 * 12, 2028 * 12))

    def days(self, first: int, last: int) -> Iterator[tuple[int, Times]]:
        for index in _months(first, last):
            yield from ((day, self.times) for day in self._month(index) if first <= day <= last)

    def days_backwards(self, first: int, last: int) -> Iterator[tuple[int, Times]]:
        for index in reversed(_months(first, last)):
            days = reversed(self._month(index))
            yield from ((day, self.times) for day in days if first <= day <= last)

    def _month(self, index: int) -> list[int]:
        year, month = index // 12, index % 12 + 1
        if month not in self.month.values:
            return []
        # A month's matches depend only on its shape: its first weekday and its length.
        shape = monthrange(year, month)
        if shape not in self._days_by_shape:
            self._days_by_shape[shape] = self._match(*shape)
        eve = to_day(date(year, month, 1)) - 1
        return [eve + day for day in self._days_by_shape[shape]]

    def _match(self, first_weekday: int, length: int) -> tuple[int, ...]:
        month = range(1, length + 1)
        by_day = set(self.day.values) | ({length} if self.last_day else set())
        by_day |= {_locate(f"{day}W * *", first_weekday, length) for day in self.nearest_weekdays}
        by_weekday = {day for day in month if (first_weekday + day) % 7 in self.weekday.values}
        for weekday, nth in self.nth_weekdays:
            term = f"L{weekday}" if nth == LAST else f"{weekday}#{nth}"
            by_weekday.add(_locate(f"* * {term}", first_weekday, length))
        matched = by_day | by_weekday if self.either_day else by_day & by_weekday
        return tuple(day for day in month if day in matched)


@lru_cache(maxsize=512)
def _times(hours: frozenset[int], minutes: frozenset[int]) -> Times:
    return tuple(sorted(hour * 3600 + minute * 60 for hour in hours for minute in minutes))


def _months(first: int, last: int) -> range:
    start, end = from_day(first), from_day(last)
    return range(start.year * 12 + start.month - 1, end.year * 12 + end.month)


@cache
def _locate(day_fields: str, first_weekday: int, length: int) -> int:
    """Return the day that a `W`, `L` or `#` term picks in a month of this shape, or 0."""
    from croniter import croniter  # slow to import, and most expressions have no such term

    start = next(
        datetime(year, month, 1)
        for year in range(2000, 2028)
        for month in range(1, 13)
        if monthrange(year, month) == (first_weekday, length)
    )
    found = croniter(f"0 0 {day_fields}", start - timedelta(minutes=1)).get_next(datetime)
    return found.day if (found.year, found.month) == (start.year, start.month) else 0
