"""Has croniter search a cron expression's wall times."""

from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from django_periodic.schedules.timeline import CALENDAR_CYCLE, FIRST_SECOND, LAST_SECOND

if TYPE_CHECKING:
    from croniter import croniter

#: In `nth_weekdays`, the last such weekday of the month.
LAST = -1


class Field(NamedTuple):
    """One field as it was written, and the plain values that it stands for."""

    text: str
    values: frozenset[int]

    @property
    def starred(self) -> bool:
        return self.text.startswith("*")


@dataclass(frozen=True, kw_only=True)
class CronRule:
    """A parsed cron expression. Weekdays count from Sunday, which is 0."""

    minute: Field
    hour: Field
    day: Field
    month: Field
    weekday: Field
    last_day: bool
    nearest_weekdays: frozenset[int]
    #: Pairs of a weekday and its place in the month.
    nth_weekdays: frozenset[tuple[int, int]]
    either_day: bool

    @property
    def follows_clock(self) -> bool:
        return self.minute.starred or self.hour.starred

    def first_from(self, wall: int) -> int | None:
        return _search(self, (max(wall, FIRST_SECOND) - 1) // 60, is_backwards=False)

    def last_until(self, wall: int) -> int | None:
        return _search(self, min(wall, LAST_SECOND) // 60 + 1, is_backwards=True)

    def expressions(self) -> Iterator[str]:
        """Yield expressions that croniter accepts, and that together match what this rule does.

        croniter takes a `W` term only alone, and `#` terms only without plain weekdays. Beside
        either it always requires both day fields, so "either day" is spelled out here too.
        """
        days = [_listed(self.day, "l" * self.last_day), *(f"{n}w" for n in self.nearest_weekdays)]
        nth = (f"l{day}" if n == LAST else f"{day}#{n}" for day, n in self.nth_weekdays)
        weekdays = [_listed(self.weekday), ",".join(nth)]
        pairs = [(day, weekday) for day in days for weekday in weekdays]
        if self.either_day:
            pairs = [*((day, "*") for day in days), *(("*", weekday) for weekday in weekdays)]
        times, months = f"{_listed(self.minute)} {_listed(self.hour)}", _listed(self.month)
        return (f"{times} {day} {months} {weekday}" for day, weekday in pairs if day and weekday)


def _listed(field: Field, extra: str = "") -> str:
    return "*" if field.text == "*" else ",".join(filter(None, [*map(str, field.values), extra]))


@lru_cache(maxsize=1024)
def _searchers(rule: CronRule) -> "list[croniter]":
    """Return a croniter for each expression that ever fires. They are slow to build."""
    from croniter import CroniterBadDateError, croniter  # interval schedules skip this import

    found = []
    for expression in rule.expressions():
        with suppress(CroniterBadDateError):
            (searcher := croniter(expression, 0, day_or=False)).get_next()
            found.append(searcher)
    return found


@lru_cache(maxsize=16_384)
def _search(rule: CronRule, minute: int, *, is_backwards: bool) -> int | None:
    """Return the nearest match strictly after, or before, this minute of wall time."""
    # In a year with the same calendar, so that croniter never meets the ends of `datetime`.
    start = minute * 60 % CALENDAR_CYCLE + CALENDAR_CYCLE
    matches = [
        searcher.get_prev(float, start) if is_backwards else searcher.get_next(float, start)
        for searcher in map(copy, _searchers(rule))  # a search changes it, and threads share it
    ]
    if not matches:
        return None
    wall = int(max(matches) if is_backwards else min(matches)) - start + minute * 60
    return wall if FIRST_SECOND <= wall <= LAST_SECOND else None
