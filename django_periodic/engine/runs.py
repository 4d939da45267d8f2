"""A run and its outcome as immutable values, and the changes of status that are allowed."""

from datetime import datetime, timedelta
from enum import Enum, StrEnum, auto
from typing import Any, NamedTuple

from django_periodic.core.activity import Activity
from django_periodic.core.policies import DEFAULT_POLICY, Policy
from django_periodic.core.statuses import UNFINISHED, Status, Trigger
from django_periodic.core.tracebacks import exception_in
from django_periodic.engine.rules import Rule
from django_periodic.errors import ScheduleError
from django_periodic.schedules.timeline import EPOCH

_RESULTS = {
    *(Status.SUCCEEDED, Status.FAILED, Status.TIMED_OUT),
    *(Status.REVOKED, Status.SKIPPED, Status.SUSPENDED),
}
_NEVER_STARTED = {Status.SKIPPED, Status.EXPIRED, Status.REVOKED}

TRANSITIONS: dict[str, set[Status]] = {
    # A pending run fails only if its row cannot be used.
    Status.PENDING: {Status.QUEUED, Status.RUNNING, Status.FAILED, *_NEVER_STARTED},
    # Queued again: the broker has confirmed the message, and the node lets go of the run.
    Status.QUEUED: {*UNFINISHED, Status.SENT, Status.LOST, *_NEVER_STARTED, *_RESULTS},
    Status.RUNNING: {Status.PENDING, Status.SENT, Status.LOST, *_RESULTS},
    # Lost and sent mean that the result is unknown, so whoever does know it may correct them.
    Status.LOST: {*UNFINISHED, Status.SENT, *_NEVER_STARTED, *_RESULTS},
    Status.SENT: {Status.RUNNING},
    # Another system's worker may start its own task after we have called the run off.
    Status.REVOKED: {Status.RUNNING},
    Status.EXPIRED: {Status.RUNNING},
}


ENTRY_DELETED = "Its entry was deleted."
EXPIRED = "It could not start before it expired."
REPLACED = "A later run of this entry replaced it."
REVOKED_WHILE_RUNNING = "Revoked while it ran."


def may_become(status: str, new_status: str) -> bool:
    return new_status in TRANSITIONS.get(status, ())


class Stage(Enum):
    """How far a pending run has come through admission."""

    #: It has yet to be judged for overlap and for its concurrency key, which happens even while
    #: no slot is free.
    NEW = auto()
    #: It waits for an earlier run of its entry to end.
    BLOCKED = auto()
    #: It waits in line for a slot of its concurrency key.
    LIMITED = auto()
    #: It starts as soon as it is due, and has a slot and a token.
    READY = auto()


class Wait(StrEnum):
    """Why a due run has not started. The text is stored as the run's `reason`."""

    OVERLAP = "Waiting for an earlier run of this entry."
    STOPPAGE = "Waiting for a halt or a blackout to end."
    KEY = 'Waiting for its turn at the concurrency key "{}".'
    SLOT = "Waiting for a free slot."
    QUEUE = 'Waiting for a free slot in the queue "{}".'
    TOKEN = "Waiting for its job's rate limit."
    NODE = "Waiting for a node that knows its job, backend and policies."


class EntryFacts(NamedTuple):
    """What a job may ask about its entry."""

    rule: Rule
    last_success_for: datetime | None

    def occurrence_before(self, instant: datetime) -> datetime | None:
        try:
            found = self.rule.parsed().latest(EPOCH, instant - timedelta(microseconds=1), 1)
        except ScheduleError:  # an entry with a broken schedule can still be run by hand
            return None
        return found[0] if found else None


class RunRecord(NamedTuple):
    """A run as the engine passes it around. `Run` explains the fields that are its columns."""

    job: str
    args: list[Any]
    kwargs: dict[str, Any]
    trigger: str
    scheduled_for: datetime
    due_at: datetime
    #: Zero until it is stored.
    id: int = 0
    entry_id: int | None = None
    entry_name: str = ""
    attempt: int = 1
    status: str = Status.PENDING.value
    started_at: datetime | None = None
    finished_at: datetime | None = None
    expires_at: datetime | None = None
    covers_until: datetime | None = None
    reason: str = ""
    node: str = ""
    remote_id: str | None = None
    retry_of: int | None = None
    owner: int | None = None
    #: True for an occurrence of a schedule, which the unique key protects; None for other runs.
    is_scheduled: bool | None = None
    #: Whether it waits for an earlier run of its entry, where another run would be skipped.
    waits_on_overlap: bool = False
    is_resendable: bool = False
    blocked_by: int | None = None
    telemetry: dict[str, Any] | None = None
    key: str | None = None
    task: dict[str, Any] | None = None
    cursor: Any = None
    idle_suspensions: int | None = None
    concurrency_key: str | None = None
    parent_run: int | None = None
    policy: Policy = DEFAULT_POLICY
    stage: Stage = Stage.READY
    #: Set when the run starts. It is no column.
    entry_facts: EntryFacts | None = None

    @property
    def name(self) -> str:
        return self.entry_name or self.job

    @property
    def route(self) -> tuple[str, str]:
        """Its job and backend, which together decide where it executes."""
        return self.job, self.policy.backend

    @property
    def needs_entry(self) -> bool:
        return self.trigger != Trigger.CALL

    @property
    def is_resumed(self) -> bool:
        """Whether it continues a suspended run."""
        return self.idle_suspensions is not None

    def previous_occurrence(self) -> datetime | None:
        return self.entry_facts.occurrence_before(self.scheduled_for) if self.entry_facts else None

    def but(self, **changes: Any) -> "RunRecord":
        """Return a copy with these changes. It is `_replace`, at a quarter of the cost."""
        values = list(self)
        for name, value in changes.items():
            values[_POSITIONS[name]] = value
        return tuple.__new__(RunRecord, values)

    def with_status(self, status: Status, **changes: Any) -> "RunRecord":
        """Return this run in another status, if the table of transitions allows that."""
        if not may_become(self.status, status):
            raise ValueError(f"A {self.status} run cannot become {status}.")
        return self.but(status=status, **changes)

    def blocked(self) -> "RunRecord":
        return self.but(stage=Stage.BLOCKED, reason=Wait.OVERLAP.value, concurrency_key=None)

    def unblocked(self) -> "RunRecord":
        """Return it as it is before any node has judged it."""
        return self.but(stage=_first_stage(self.policy), reason="", concurrency_key=None)

    def limited(self) -> "RunRecord":
        return self.but(stage=Stage.LIMITED, reason=Wait.KEY.format(self.concurrency_key))

    def ended(self, status: str, at: datetime | None, reason: str = "", **more: Any) -> "Outcome":
        """Return the outcome of this run ending. `more` are other fields of `Outcome`."""
        known: dict[str, Any] = {"started_at": self.started_at, "remote_id": self.remote_id}
        return Outcome(self, status, at, reason, **known | more)

    def as_outcome(self) -> "Outcome":
        """Return the outcome of a run that was ended without ever starting."""
        return self.ended(self.status, self.finished_at, self.reason)

    def handed_back(self, reason: str = "") -> "Outcome":
        """Return the outcome of a run that was committed as started, but never began."""
        return Outcome(self, Status.PENDING, reason=reason)

    def abandoned(self, at: datetime, reason: str) -> "Outcome":
        """Return the outcome of a run whose fate is unknown: lost, unless a resend is harmless."""
        if self.status == Status.QUEUED and self.is_resendable:
            return self.handed_back()
        return self.ended(Status.LOST, at, reason)


_POSITIONS = {name: position for position, name in enumerate(RunRecord._fields)}


class Outcome(NamedTuple):
    """What became of a run after its start was committed.

    Its status is `pending` if the run never began, and `queued` if a remote worker is to report.
    """

    run: RunRecord
    status: str
    finished_at: datetime | None = None
    reason: str = ""
    started_at: datetime | None = None
    error: str = ""
    result: Any = None
    remote_id: str | None = None
    report_by: datetime | None = None
    #: The dotted path of the class of the exception that it failed with.
    error_class: str | None = None
    #: None if whoever ends the run did not see it run. What has been stored is then kept.
    activity: Activity | None = None

    @property
    def output(self) -> str:
        return self.activity.output if self.activity else ""

    @property
    def cursor(self) -> Any:
        return (self.activity or self.run).cursor

    @property
    def has_ended(self) -> bool:
        return self.status not in UNFINISHED

    @property
    def cause(self) -> str:
        return cause_of(self.reason, self.error)

    @property
    def duration(self) -> float | None:
        """The seconds from its start to its end, if both are known. A lost run's end is not."""
        began, ended = self.started_at, self.finished_at
        is_known = self.status != Status.LOST
        return (ended - began).total_seconds() if began and ended and is_known else None

    @property
    def is_called_off(self) -> bool:
        """Whether the run has ended without a verdict on its job, and not by the job's choice."""
        return self.status in _NEVER_STARTED and not (
            self.status == Status.SKIPPED and self.started_at
        )


def cause_of(reason: str, error: str) -> str:
    """Return in one line why a run has failed: its reason, or else its exception."""
    return reason or (error and exception_in(error))


def expiry(policy: Policy, due_at: datetime) -> datetime | None:
    return due_at + policy.expires if policy.expires else None


def _first_stage(policy: Policy) -> Stage:
    return Stage.NEW if policy.limit else Stage.READY


def new_run(
    *, policy: Policy, due_at: datetime, expires_at: datetime | None = None, **fields: Any
) -> RunRecord:
    """Return a pending run. Unless it is given a deadline, it expires as its policy says."""
    expires_at = expires_at or expiry(policy, due_at)
    fields.setdefault("stage", _first_stage(policy))
    return RunRecord(policy=policy, due_at=due_at, expires_at=expires_at, **fields)
