"""What the worker needs of a backend."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from django_periodic.clock import Clock
from django_periodic.core.conf import Settings
from django_periodic.worker.execution import Execution
from django_periodic.worker.flight import Flight
from django_periodic.worker.logs import log_run
from django_periodic.worker.room import Room


@dataclass(frozen=True, kw_only=True)
class Host:
    """What a backend needs of the worker. Its functions may be called from any thread."""

    settings: Settings
    clock: Clock
    #: Takes a flight whose ticket says how it ended.
    report: Callable[[Flight], None]
    #: Has the loop tick, because there is new room.
    wake: Callable[[], None]
    #: Whether there is a `Run` row for a remote worker to report into.
    keeps_history: bool


class Backend(ABC):
    name: str
    #: Why it can start nothing just now, if that is so.
    problem = ""

    def __init__(self, host: Host) -> None:
        self.host = host

    @abstractmethod
    def room(self) -> Room: ...

    @abstractmethod
    def submit(self, flight: Flight) -> None:
        """Never blocks. Each flight is later either reported or reclaimed."""

    def begin(self) -> None:  # noqa: B027
        """Hear that the whole batch has been submitted."""

    def reclaim(self, expected_before: float) -> list[Flight]:
        """Give back flights that should have begun by then, and are still in line."""
        return []

    def has_line(self) -> bool:
        return False

    def make_room(self, waiting: int) -> None:  # noqa: B027
        """Hear that this many due runs found no room."""

    def interrupt(self, flight: Flight) -> None:  # noqa: B027
        """Hear that `flight.halt` has been set."""

    def close(self) -> None:  # noqa: B027
        pass


def run_in_this_thread(flight: Flight, clock: Clock) -> None:
    execution = Execution(flight.ticket, clock, flight.is_halted)
    execution.run()
    if flight.halt and execution.saw_cancellation:
        flight.ticket.status, flight.ticket.reason = flight.halt
    log_run(flight.ticket, execution.exception)
