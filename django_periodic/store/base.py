"""What the scheduler needs of a store, and what a store gets from the scheduler."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, Protocol

from django_periodic.clock import CorrectedClock
from django_periodic.core.conf import Settings
from django_periodic.core.declarations import Declarations
from django_periodic.core.queues import ALL_QUEUES, QueueSet
from django_periodic.core.stoppages import Stoppage, blackouts_during
from django_periodic.core.tuning import MAINTENANCE_PATIENCE
from django_periodic.engine.admission import Capacity, Route, TickTime
from django_periodic.engine.runs import Outcome, RunRecord


class Backends(Protocol):
    """The part of the dispatcher that a store uses."""

    active: dict[int, Any]
    last_starts: dict[str, float]

    @property
    def problems(self) -> list[str]: ...
    @property
    def warnings(self) -> list[str]: ...
    def capacities(self, routes: Iterable[Route]) -> dict[Route, Capacity]: ...
    def warm_up(self, route: Route, runs: int = 1) -> None: ...
    def note_crowded(self, counts: Mapping[Route, int]) -> None: ...


@dataclass(frozen=True, kw_only=True)
class StoreContext:
    settings: Settings
    clock: CorrectedClock
    backends: Backends
    #: Reads the clock, and gives the horizon with it.
    read_time: Callable[[], TickTime]
    #: Gives the most seconds that the loop may wait before it polls again.
    longest_wait: Callable[[], float]
    #: Has the loop tick again at once.
    wake: Callable[[], None]
    #: Whether a test moves the loop on, so that nothing may happen on another thread.
    is_stepped: bool = False

    def blackouts_at(self, time: TickTime) -> list[Stoppage]:
        """Return the blackouts in which a run that is committed now might begin."""
        return blackouts_during(self.settings.blackouts, time.now, max(time))

    def queue_slots(self) -> dict[str, int]:
        """Return how many more runs this node may start in each queue that it caps."""
        slots = {name: cap for name, cap in (self.settings.queues or {}).items() if cap}
        for run in self.backends.active.values() if slots else ():
            if run.record.policy.queue in slots:
                slots[run.record.policy.queue] -= 1
        return slots


@dataclass(kw_only=True)
class Poll:
    """What a store has found, without locking anything."""

    time: TickTime
    #: Those that are in force. If one of them stops everything, the poll finds nothing due.
    stoppages: Sequence[Stoppage] = ()
    #: The queues in which this node may start runs just now.
    queues: QueueSet = ALL_QUEUES
    #: When the next entries and runs fall due, or did.
    due_times: list[datetime] = field(default_factory=list)
    #: The node's runs that are to be stopped, each with the reason.
    cancellations: dict[int, str] = field(default_factory=dict)
    #: Whether anything is due that will start without a person's help. `--once` waits for it.
    has_due_work: bool = False
    #: For the claim: how many of the next entries are due, and how many runs each lane can start.
    due_entries: int = 0
    open_lanes: dict[int, int] = field(default_factory=dict)

    @classmethod
    def during(cls, stoppage: Stoppage, time: TickTime, cancellations: dict[int, str]) -> "Poll":
        ends = [stoppage.until] if stoppage.until else []
        return cls(time=time, stoppages=[stoppage], due_times=ends, cancellations=cancellations)


class Claim(NamedTuple):
    """What a claim has committed."""

    #: Each run that is now marked as started, with the instant at which it may begin.
    started: Sequence[tuple[RunRecord, datetime]] = ()
    #: The runs that it ended without starting them.
    ended: Sequence[Outcome] = ()
    #: Whether it changed anything, so that the poll is out of date.
    made_progress: bool = False
    #: From this instant other nodes may take this one for dead, so none of the runs may begin.
    lease_end: datetime | None = None


class Task(NamedTuple):
    """A store's maintenance, which is done in steps between runs."""

    #: Gives the seconds until the next step is due.
    due_in: Callable[[], float]
    step: Callable[[], object]
    #: How long a due step may be put off for the sake of runs that are about to start.
    patience: float = MAINTENANCE_PATIENCE


class Store(Protocol):
    """What the one `tick` works on. The defaults suit a store that has nothing to do there."""

    #: The errors that mean an outage, after which the scheduler tries again.
    errors: tuple[type[Exception], ...] = (OSError,)
    tasks: Sequence[Task] = ()
    #: The outcomes that have been added and are not stored yet, by the ids of their runs.
    unsaved: Mapping[int, Outcome] = {}
    #: Whether a claim is safe from a crash when it returns. If not, only `save` makes it so.
    commits_claims: bool = False
    #: Whether a run that is suspended can be continued by the next process.
    keeps_cursors: bool = False

    def open(self, declared: Declarations) -> None:
        """Take up the entries that code declares."""

    def add_outcomes(self, outcomes: Iterable[Outcome]) -> None:
        """Take these outcomes, to be stored by the next `claim` or `save`."""

    def poll(self) -> Poll:
        """Follow any edits, and find what is due."""

    def claim(self, poll: Poll, *, with_outcomes: bool) -> Claim:
        """Move due entries on, and admit their runs together with those that wait."""

    def save(self) -> bool:
        """Store all that is unsaved. Return whether some run may start because of it."""
        return False

    def poll_while_draining(self) -> dict[int, str]:
        """Return the cancellations, and do only what a node that is stopping must do."""
        return {}

    def last_successes(self) -> dict[str, datetime | None]:
        """Return when each declared entry last succeeded. Any thread may call this."""

    def refresh_soon(self) -> None:
        """Have the next tick refresh the families."""
        return

    def note_outage(self) -> None:
        """Prepare for the next attempt, after one of `errors`."""
        return

    def close(self) -> None:
        """Release what `open` took."""
        return
