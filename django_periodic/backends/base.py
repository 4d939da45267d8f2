"""What the dispatcher needs of a backend, and what a backend gets from the dispatcher."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from django_periodic.backends.execution import Execution
from django_periodic.clock import Clock
from django_periodic.core.conf import Settings
from django_periodic.core.logs import log_outcome
from django_periodic.core.registry import JobDefinition
from django_periodic.engine.admission import Capacity
from django_periodic.engine.runs import Outcome, RunRecord


@dataclass(slots=True, eq=False)
class ActiveRun:
    """A run between the commit of its start and its outcome."""

    record: RunRecord
    #: The instant at which its job may begin, and the same on the monotonic clock.
    not_before: datetime
    expected: float = 0
    #: When a thread took it up, on the monotonic clock.
    began: float = 0
    slot_cost: float = 1.0
    #: Set to stop it: the status that it then ends in, and the reason.
    stop_request: tuple[str, str] | None = None


@dataclass(frozen=True, kw_only=True)
class BackendContext:
    """What a backend may use. Its functions can be called from any thread."""

    settings: Settings
    clock: Clock
    report: Callable[[Outcome], None]
    #: Has the loop tick, because there is new capacity.
    wake: Callable[[], None]
    #: Whether there is a `Run` row for a remote worker to report into.
    keeps_history: bool


class Backend(ABC):
    """Carries out runs. Its methods are called on the loop's thread, and must not block."""

    name: str
    #: Why it can start nothing just now, if that is so.
    problem = ""

    def __init__(self, context: BackendContext, variant: str = "") -> None:
        self.context = context

    @classmethod
    def destination(cls, job: JobDefinition) -> tuple[str, str]:
        """Return the backend that takes this job's runs, and which of its variants does."""
        return cls.name, ""

    @abstractmethod
    def capacity(self, job: JobDefinition) -> Capacity:
        """Say how many runs of this job it can begin within the start window."""

    @abstractmethod
    def submit(self, runs: list[ActiveRun]) -> None:
        """Take runs that must not begin before their `not_before`, and report each one once."""

    def hand_back_late_runs(self) -> bool:
        """Hand back the runs that did not begin within the window; say whether others wait."""
        return False

    def grow(self, waiting: int) -> None:  # noqa: B027
        """Add capacity for this many runs, if it can."""

    def interrupt(self, run: ActiveRun) -> None:  # noqa: B027
        """Act on `run.stop_request`, which has just been set."""

    def close(self) -> None:  # noqa: B027
        """Stop its threads and processes."""


def run_in_this_thread(run: ActiveRun, clock: Clock) -> Outcome:
    """Call the job, and log and return its outcome."""
    execution = Execution(run.record, clock, lambda: run.stop_request is not None)
    outcome = execution.run()
    if run.stop_request and execution.saw_cancellation:
        outcome = outcome._replace(status=run.stop_request[0], reason=run.stop_request[1])
    log_outcome(outcome, execution.exception)
    return outcome
