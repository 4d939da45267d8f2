"""Schedules that follow the sun: "sunset 52.52 13.40".

Time is cut into half days at solar noon and midnight, and each is searched on its own. So an
event has one instant wherever a search begins, which ephem's own searches do not promise.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import NamedTuple
from zoneinfo import ZoneInfo

from django_periodic.errors import ScheduleError
from django_periodic.schedules.base import Schedule
from django_periodic.schedules.timeline import (
    LAST_SECOND,
    MICROS_PER_SECOND,
    SECONDS_PER_DAY,
    ceil_seconds,
)
from django_periodic.schedules.wording import quote

_HALF_DAY = SECONDS_PER_DAY // 2
_EPOCH_IN_EPHEM = 25_567.5
_HORIZON = -34 / 60
# More than the sun's height at noon or midnight can change in a day, in degrees.
_DAILY_DRIFT = 0.45


class _Event(NamedTuple):
    label: str
    altitude: float
    direction: int  # 1 rising, -1 setting, 0 at its highest


EVENTS = {
    "dawn_astronomical": _Event("astronomical dawn", -18, 1),
    "dawn_nautical": _Event("nautical dawn", -12, 1),
    "dawn_civil": _Event("civil dawn", -6, 1),
    "sunrise": _Event("sunrise", _HORIZON, 1),
    "solar_noon": _Event("solar noon", 0, 0),
    "sunset": _Event("sunset", _HORIZON, -1),
    "dusk_civil": _Event("civil dusk", -6, -1),
    "dusk_nautical": _Event("nautical dusk", -12, -1),
    "dusk_astronomical": _Event("astronomical dusk", -18, -1),
}


@dataclass(frozen=True, kw_only=True)
class Solar(Schedule):
    """A solar event at a place, to the second."""

    event: str
    latitude: float
    longitude: float

    def describe(self) -> str:
        north = f"{abs(self.latitude):g}°{'S' if self.latitude < 0 else 'N'}"
        east = f"{abs(self.longitude):g}°{'W' if self.longitude < 0 else 'E'}"
        return f"At {EVENTS[self.event].label} at {north}, {east}"

    def warnings(self) -> list[str]:
        event = EVENTS[self.event]
        lowest_in_summer = abs(self.latitude) + 23.44 - 90
        if event.direction and lowest_in_summer > event.altitude - 0.27:
            return [f"On some days there is no {event.label} at this latitude, and nothing runs."]
        return []

    def _first_from(self, first: int) -> int | None:
        found = _first_event(self.event, self.latitude, self.longitude, ceil_seconds(first))
        return None if found is None else found * MICROS_PER_SECOND

    def _latest(self, first: int, last: int, count: int) -> list[int]:
        found = _latest_events(
            self.event,
            self.latitude,
            self.longitude,
            ceil_seconds(first),
            last // MICROS_PER_SECOND,
            count,
        )
        return [second * MICROS_PER_SECOND for second in found]


class _Sky:
    """One search's view of the sun. ephem's objects are mutable, so searches share none."""

    def __init__(self, event: str, latitude: float, longitude: float) -> None:
        import ephem

        self.event = EVENTS[event]
        self.mean_noon = _HALF_DAY - round(longitude / 360 * SECONDS_PER_DAY)
        self.sun = ephem.Sun()
        self.observer = ephem.Observer()
        self.observer.lat, self.observer.lon = math.radians(latitude), math.radians(longitude)
        self.observer.pressure = 0

    def half_days(self, first: int, last: int) -> range:
        """Number the half days around these instants. Even ones begin at noon."""
        low, high = ((instant - self.mean_noon) // _HALF_DAY for instant in (first, last))
        return range(low - 1, high + 2)

    def events(self, half_days: range) -> Iterator[int]:
        index = 0
        while index < len(half_days):
            half_day = half_days[index]
            index += 1
            if not self.event.direction:
                if half_day % 2 == 0:
                    yield self._start(half_day)
                continue
            low, high = self._start(half_day), self._start(half_day + 1)
            before, after = self._progress(low), self._progress(high)
            if before < 0 <= after:
                yield self._crossing(low, high)
            elif before * after > 0:  # polar day or night: skip the days it must last
                index += 2 * int(min(abs(before), abs(after)) / _DAILY_DRIFT)

    def _look(self, instant: int) -> None:
        self.observer.date = _EPOCH_IN_EPHEM + instant / SECONDS_PER_DAY
        self.sun.compute(self.observer)

    def _start(self, half_day: int) -> int:
        mean = self.mean_noon + half_day * _HALF_DAY
        self._look(mean)
        overshoot = math.remainder(self.sun.ha - half_day % 2 * math.pi, math.tau)
        return mean - round(overshoot / math.tau * SECONDS_PER_DAY)

    def _progress(self, instant: int) -> float:
        """Return by how many degrees the sun has passed the event's altitude."""
        self._look(instant)
        # Sunrise and sunset go by the sun's upper edge, twilights by its centre.
        edge = self.sun.radius if self.event.altitude == _HORIZON else 0
        return (math.degrees(self.sun.alt + edge) - self.event.altitude) * self.event.direction

    def _crossing(self, low: int, high: int) -> int:
        while high - low > 1:
            middle = (low + high) // 2
            if self._progress(middle) < 0:
                low = middle
            else:
                high = middle
        return high


@lru_cache(maxsize=4096)
def _first_event(event: str, latitude: float, longitude: float, first: int) -> int | None:
    sky = _Sky(event, latitude, longitude)
    events = sky.events(sky.half_days(first, LAST_SECOND))
    return next((instant for instant in events if instant >= first), None)


@lru_cache(maxsize=256)
def _latest_events(
    event: str, latitude: float, longitude: float, first: int, last: int, count: int
) -> tuple[int, ...]:
    sky = _Sky(event, latitude, longitude)
    events = sky.events(sky.half_days(first, last)[::-1])
    return tuple(islice((instant for instant in events if first <= instant <= last), count))[::-1]


def parse_solar(event: str, place: str, zone: ZoneInfo) -> Solar:
    words = place.replace(",", " ").split()
    if len(words) != 2 or not all(re.fullmatch(r"[+-]?[0-9]+(\.[0-9]*)?", w) for w in words):
        raise ScheduleError(
            f"{quote(place)} is not a latitude and a longitude in degrees; "
            f'write it like "{event} 52.52 13.40", with south and west negative'
        )
    for name, word, limit in zip(("latitude", "longitude"), words, (90, 180), strict=True):
        if abs(float(word)) > limit:
            raise ScheduleError(f"the {name} {quote(word)} is not between -{limit} and {limit}")
    try:
        import ephem  # noqa: F401
    except ImportError:
        raise ScheduleError(
            'solar schedules need the ephem package: pip install "./django-periodic[solar]"'
        ) from None
    return Solar(zone=zone, event=event, latitude=float(words[0]), longitude=float(words[1]))
