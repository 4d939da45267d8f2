"""What the dispatcher needs of a backend, and what a backend gets from the dispatcher."""

import logging
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from django_periodic.backends.execution import Execution
from django_periodic.clock import Clock
from django_periodic.core.activity import Activity
from django_periodic.core.conf import Settings
from django_periodic.core.logs import Throttle
from django_periodic.core.payloads import tail
from django_periodic.core.registry import JobDefinition
from django_periodic.core.statuses import Status
from django_periodic.engine.admission import Capacity
from django_periodic.engine.runs import Outcome, RunRecord
from django_periodic.schedules import format_duration

logger = logging.getLogger("django_periodic")
_warnings = Throttle()


def _no_activity() -> None:
    return None


@dataclass(slots=True, eq=False)
class ActiveRun:
    """A run between the commit of its start and its outcome."""

    record: RunRecord
    #: The instant at which its job may begin, and the same on the monotonic clock.
    not_before: datetime
    expected: float = 0
    #: When its node's lease ends, if it has one. Other nodes may then give the run up as lost.
    not_after: datetime | None = None
    #: When a thread took it up, on the monotonic clock.
    began: float = 0
    slot_cost: float = 1.0
    #: Set to stop it: the status that it then ends in, and the reason.
    stop_request: tuple[str, str] | None = None
    #: Set while its job runs in this process.
    execution: Execution | None = None
    #: Whether its job runs on this node, and once that has begun, what gives its activity.
    is_local: bool = False
    activity: Callable[[], Activity | None] = _no_activity
    #: Set when the node is shutting down. The run then ends at its next checkpoint.
    must_suspend: bool = False
    is_stuck: bool = False

    def may_begin(self, clock: Clock) -> bool:
        """Whether the run is still this node's, which it may not be after a freeze.

        Its retry may have started by then, or another run may have its slot of a concurrency key.
        """
        if self.not_after is None or clock.now() < self.not_after:
            return True
        if _warnings.allows("lease"):
            logger.warning(
                "This node has been silent for longer than DEAD_AFTER, so it hands back the runs "
                "that it had claimed and not begun."
            )
        return False

    def wait_to_begin(self, clock: Clock) -> bool:
        """Sleep until the run's instant, and return whether it may begin."""
        clock.sleep_until(self.not_before)
        return self.may_begin(clock)

    def execute_here(self, clock: Clock) -> Execution:
        """Return the execution that is to call its job in this process."""
        self.execution = execution = Execution(
            self.record, clock, lambda: self.stop_request is not None, lambda: self.must_suspend
        )
        self.activity = execution.activity
        return execution

    def end_execution(self) -> None:
        """Let go of the execution, which refers back to this run."""
        self.execution, self.activity = None, _no_activity

    def time_out(self) -> None:
        """Request the stop of a run whose timeout has passed."""
        if (timeout := self.record.policy.timeout) and not self.stop_request:
            reason = f"It ran for longer than its timeout of {format_duration(timeout)}."
            self.stop_request = (Status.TIMED_OUT, reason)

    def as_stopped(self, outcome: Outcome) -> Outcome:
        """Return the outcome with the status and the reason of the request to stop."""
        status, reason = self.stop_request or (outcome.status, outcome.reason)
        if (outcome.status, status) == (Status.SUSPENDED, Status.LOST):
            return outcome  # it has reached a checkpoint just as its grace ran out
        return outcome._replace(status=status, reason=reason)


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
    """Carries out runs. The loop's thread calls its methods, and only `await_line` waits."""

    name: str
    #: Why it can start nothing just now, if that is so.
    problem = ""
    #: Whether its jobs run on this node, so that their output and progress can be followed.
    is_local = False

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

    def await_line(self, deadline: float) -> None:  # noqa: B027
        """Wait for its runs to begin, if that saves time, until this monotonic time at most."""

    def hand_back_late_runs(self) -> bool:
        """Hand back the runs that did not begin within the window; say whether others wait."""
        return False

    def grow(self, waiting: int) -> None:  # noqa: B027
        """Add capacity for this many runs, if it can."""

    def warm_up(self, runs: int) -> None:  # noqa: B027
        """Get ready for this many runs, which will soon be due together."""

    def interrupt(self, run: ActiveRun) -> None:  # noqa: B027
        """Act on `run.stop_request`, which has just been set."""

    def suspend(self) -> None:  # noqa: B027
        """Act on its runs' `must_suspend`, which has just been set. No more runs will come."""

    def close(self) -> None:  # noqa: B027
        """Stop its threads and processes."""

    def broke_on(self, run: ActiveRun, error: BaseException) -> Outcome:
        """Log an error that was raised outside the job, and return the failure of its run."""
        logger.error("The %s backend failed on %s.", self.name, run.record.name, exc_info=error)
        text = tail("".join(traceback.format_exception(error)))
        return run.record.ended(Status.FAILED, self.context.clock.now(), error=text)


def run_in_this_thread(run: ActiveRun, clock: Clock) -> Outcome:
    """Call the job at its instant, and log and return its outcome."""
    execution = run.execute_here(clock)
    outcome = execution.run(wait_to_begin=lambda: run.wait_to_begin(clock))
    run.end_execution()
    if outcome.status == Status.PENDING:
        return outcome
    if execution.saw_cancellation:
        outcome = run.as_stopped(outcome)
    execution.log(outcome)
    return outcome
