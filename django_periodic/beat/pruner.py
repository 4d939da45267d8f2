"""Keeps history bounded, in steps small enough to fit between runs."""

from collections.abc import Iterable, Iterator

from django_periodic.clock import Clock
from django_periodic.core.conf import Settings
from django_periodic.core.tickets import Ticket
from django_periodic.store import pruning

#: Seconds between passes.
EVERY = 60
#: Entries that run often enough to reach their cap will come up again, so some may be forgotten.
_MOST_REMEMBERED = 20_000


class Pruner:
    def __init__(self, settings: Settings, clock: Clock) -> None:
        self._settings, self._clock = settings, clock
        self._grown: set[int] = set()
        self._pass: Iterator[None] | None = None
        self._next_pass_at = clock.monotonic()

    def note(self, tickets: Iterable[Ticket]) -> None:
        """Hear of new history; only entries that have grown are counted."""
        if len(self._grown) < _MOST_REMEMBERED:
            self._grown.update(ticket.entry_id for ticket in tickets if ticket.entry_id)

    @property
    def has_work(self) -> bool:
        return self._pass is not None or self._clock.monotonic() >= self._next_pass_at

    def step(self) -> None:
        if not self.has_work:
            return
        steps, self._pass = self._pass or self._steps(), None
        for _ in steps:  # an error abandons the pass, and the next one starts over
            self._pass = steps
            return

    def _steps(self) -> Iterator[None]:
        now, self._next_pass_at = self._clock.now(), self._clock.monotonic() + EVERY
        grown, self._grown = sorted(self._grown), set()
        yield from pruning.by_age(now - self._settings.keep_runs)
        yield from pruning.by_count(grown, self._settings.keep_runs_per_entry, now)
