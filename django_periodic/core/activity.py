"""What a run has done so far: its output, its progress and its cursor."""

import math
import time
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple, TypedDict

from django_periodic.core.payloads import storable_text
from django_periodic.core.wording import show

LONGEST_NOTE = 200
_LARGEST_AMOUNT = 2**63


class Progress(TypedDict):
    done: float
    total: float | None
    note: str


class Activity(NamedTuple):
    output: str = ""
    progress: Progress | None = None
    cursor: Any = None
    #: An estimate, as of the last report of progress.
    seconds_left: float | None = None

    def has_moved_since(self, earlier: "Activity") -> bool:
        """Whether it has made progress. Output does not count, since a stuck job may print too."""
        return (self.progress, self.cursor) != (earlier.progress, earlier.cursor)


class ProgressMeter:
    """Keeps a run's latest progress, and estimates the time left from this run's own pace."""

    #: The progress and the seconds left. They are one value, since other threads read them.
    reading: tuple[Progress | None, float | None] = None, None
    _first: tuple[float, float] = math.inf, 0

    def report(self, done: Any, total: Any, note: Any) -> None:
        done, total = _amount("done", done), None if total is None else _amount("total", total)
        now, previous = time.monotonic(), self.reading[0]
        if previous is None or done < previous["done"]:  # another phase has begun
            self._first = done, now
        gain, elapsed = done - self._first[0], now - self._first[1]
        left = elapsed * (total - done) / gain if gain and total and total >= done else None
        text = storable_text(str(note or "")[:LONGEST_NOTE])
        self.reading = Progress(done=done, total=total, note=text), left


def stored_progress(value: Any) -> Progress | None:
    """Return a run's stored progress, or None if it has none or raw SQL has spoiled it."""
    try:
        (meter := ProgressMeter()).report(value["done"], value["total"], value["note"])
    except (TypeError, ValueError, KeyError, OverflowError):
        return None
    return meter.reading[0]


def describe_progress(progress: Progress) -> str:
    """Return text such as "13 of 40 orders (32%)"."""
    done, total = progress["done"], progress["total"]
    amounts = " of ".join(f"{round(n, 2):,}" for n in (done, total) if n is not None)
    share = f"({math.floor(min(100 * done / total, 100))}%)" if total else ""
    return " ".join(filter(None, [amounts, progress["note"], share]))


def _amount(name: str, value: Any) -> float:
    if not isinstance(value, Real | Decimal) or not 0 <= float(value) <= _LARGEST_AMOUNT:
        raise ValueError(f"progress(): {name} is {show(value)}, not a number of zero or more.")
    return int(value) if isinstance(value, Integral) else float(value)
