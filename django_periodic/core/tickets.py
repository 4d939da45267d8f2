"""A run as the scheduler and the worker pass it around: a plain value, free of the ORM."""

import functools
import hashlib
from dataclasses import dataclass, fields
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple

from django_periodic.core.policies import Policy
from django_periodic.core.statuses import FAILURES, Status, Trigger

ENTRY_DELETED = "Its entry was deleted."
#: The lane of runs that wait for an earlier run of their entry. Nothing starts from it.
HELD = 0


def stable_number(text: str) -> int:
    """A positive 63-bit number that is the same for a text in every process."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 1 or 1


@functools.lru_cache(maxsize=4096)
def lane_of(job: str, backend: str, priority: int) -> int:
    """Pending runs in one lane wait for the same things, so only the first need be looked at."""
    return (stable_number(f"{backend} {priority} {job}") | 3) - 1


def is_arrivals_lane(lane: int) -> bool:
    """Beside each lane is one for runs that have yet to be judged for overlap.

    It is looked at even when no slot is free, so that such runs cannot form a backlog.
    """
    return lane % 2 == 1


class Rival(NamedTuple):
    """As much of an unfinished run as it takes to judge an overlap with it."""

    id: int
    status: str
    lane: int
    attempt: int
    is_patient: bool


@dataclass(slots=True, eq=False)
class Ticket:
    """Its attributes are the columns of `Run`, which explains them."""

    job: str
    args: list[Any]
    kwargs: dict[str, Any]
    policy: Policy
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
    output: str = ""
    error: str = ""
    result: Any = None
    node: str = ""
    remote_id: str | None = None
    retry_of: int | None = None
    lane: int = -1
    owner: int | None = None
    is_claim: bool | None = None
    is_patient: bool = False
    is_resendable: bool = False
    cancel_requested: bool = False
    report_by: datetime | None = None
    #: Not stored: the instant that the gate set for its start.
    start_at: datetime | None = None

    def __post_init__(self) -> None:
        if self.lane < 0:
            self.lane = lane_of(self.job, self.policy.backend, self.policy.priority)
            if self.policy.expires and not self.expires_at:
                self.expires_at = self.due_at + self.policy.expires

    @property
    def name(self) -> str:
        return self.entry_name or self.job

    @property
    def backend(self) -> str:
        return self.policy.backend

    @property
    def priority(self) -> int:
        return self.policy.priority

    def end(self, status: Status, now: datetime, reason: str = "") -> None:
        self.status, self.finished_at, self.reason = status, now, reason

    def hand_back(self, reason: str = "") -> None:
        """Return a run that was committed as started, but whose job never began."""
        self.status, self.started_at, self.reason = Status.PENDING, None, reason
        self.remote_id = self.report_by = None

    def give_up(self, now: datetime, reason: str) -> None:
        """For a run whose fate is unknown: it is lost, unless sending it again is harmless."""
        if self.status == Status.QUEUED and self.is_resendable:
            self.hand_back()
        else:
            self.end(Status.LOST, now, reason)

    def hold(self) -> None:
        self.lane = HELD
        self.reason = "Waiting for an earlier run of this entry."

    def mark_as_arrival(self) -> None:
        self.lane += 1

    def release(self) -> None:
        self.lane, self.reason = lane_of(self.job, self.backend, self.priority), ""

    def retry(self, now: datetime) -> "Ticket | None":
        """The next attempt after this one, if it failed and the policy grants another."""
        if self.status not in FAILURES or self.attempt > self.policy.retries:
            return None
        has_own_expiry = (
            self.policy.expires and self.expires_at == self.due_at + self.policy.expires
        )
        return Ticket(
            expires_at=None if has_own_expiry else self.expires_at,  # a deadline holds for all
            entry_id=self.entry_id,
            entry_name=self.entry_name,
            job=self.job,
            args=self.args,
            kwargs=self.kwargs,
            policy=self.policy,
            trigger=self.trigger,
            scheduled_for=self.scheduled_for,
            due_at=now + self.policy.delay_before(self.attempt + 1),
            attempt=self.attempt + 1,
            retry_of=self.id,
            is_claim=self.is_claim,
            is_patient=True,
        )

    @property
    def needs_entry(self) -> bool:
        return self.trigger != Trigger.CALL

    def columns(self) -> dict[str, Any]:
        """The values for a new `Run`."""
        return dict(zip(NEW_COLUMNS, new_row(self), strict=True))


_FROM_POLICY = {
    "policy": "policy.as_json",
    "backend": "policy.backend",
    "priority": "policy.priority",
}
TICKET_COLUMNS = tuple(column.name for column in fields(Ticket))[:-1]
NEW_COLUMNS = (*(name for name in TICKET_COLUMNS if name != "id"), "backend", "priority")
new_row = attrgetter(*(_FROM_POLICY.get(name, name) for name in NEW_COLUMNS))
