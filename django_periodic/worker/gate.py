"""The one gate that every run passes. It decides; its caller stores the decisions."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from django_periodic.core.discovery import all_jobs
from django_periodic.core.policies import Overlap
from django_periodic.core.statuses import UNFINISHED, Status, Trigger
from django_periodic.core.tickets import ENTRY_DELETED, HELD, Rival, Ticket, is_arrivals_lane
from django_periodic.worker.room import Rooms

EXPIRED = "It could not start before it expired."
REPLACED = "A later run of this entry replaced it."
#: Runs that have no id yet come after all that do.
_NEW = sys.maxsize


class Moment(NamedTuple):
    now: datetime
    #: Runs that are due by this instant are committed now, and begin on the instant.
    horizon: datetime


def token_time(ready_at: datetime | None, spacing: timedelta, now: datetime) -> datetime:
    """When a job's token is there. One too far off is from another limit, or another clock."""
    is_plausible = ready_at is not None and ready_at <= now + spacing + timedelta(seconds=1)
    return max(ready_at, now) if ready_at and is_plausible else now


class Gate:
    """Judges a batch of pending runs at one instant, in order of priority and then of time."""

    def __init__(
        self,
        *,
        moment: Moment,
        rooms: Rooms,
        is_active: Mapping[int, bool],
        rivals: Mapping[int, Sequence[Rival | Ticket]],
        tokens: dict[str, datetime],
    ) -> None:
        """`is_active` lacks the entries that were deleted."""
        (self._now, self._horizon), self._rooms = moment, rooms
        self._is_active, self._stored_rivals, self._tokens = is_active, rivals, tokens
        self._rivals: dict[int, list[Rival | Ticket]] = defaultdict(list)
        self._places: dict[Rival | Ticket, int] = {}
        self.started: list[Ticket] = []
        self.replaced: set[int] = set()
        self.turned_away: Counter[tuple[str, str]] = Counter()

    def judge(self, tickets: Iterable[Ticket]) -> None:
        waiting = [ticket for ticket in tickets if ticket.status == Status.PENDING]
        self._line_up(waiting)
        for ticket in sorted(waiting, key=lambda t: (-t.policy.priority, t.due_at, t.id or _NEW)):
            if self._is_wanted(ticket) and self._has_right_of_way(ticket):
                if is_arrivals_lane(ticket.lane):
                    ticket.release()
                self._try_to_start(ticket)
        self.started.sort(key=lambda ticket: ticket.start_at or self._now)

    def _line_up(self, tickets: list[Ticket]) -> None:
        for position, ticket in enumerate(tickets):
            if ticket.entry_id and ticket.policy.overlap != Overlap.ALLOW:
                self._rivals[ticket.entry_id].append(ticket)
                self._places[ticket] = ticket.id or _NEW + position
        for entry_id, own in self._rivals.items():
            if stored := self._stored_rivals.get(entry_id):
                ids = {ticket.id for ticket in own}
                own[:0] = [rival for rival in stored if rival.id not in ids]

    def _is_wanted(self, ticket: Ticket) -> bool:
        is_active = self._is_active.get(ticket.entry_id or 0)
        if is_active is None and ticket.needs_entry:
            ticket.end(Status.REVOKED, self._now, ENTRY_DELETED)
        elif not is_active and ticket.trigger == Trigger.SCHEDULE:
            ticket.end(Status.SKIPPED, self._now, "Its entry was paused or retired.")
        elif ticket.expires_at and ticket.expires_at < max(self._now, ticket.due_at):
            ticket.end(Status.EXPIRED, self._now, EXPIRED)
        return ticket.status == Status.PENDING and ticket.due_at <= self._horizon

    def _place(self, run: Rival | Ticket) -> tuple[bool, int]:
        """Retries go first, then runs in the order that they were made."""
        return run.attempt == 1, run.id or self._places[run]

    def _has_right_of_way(self, ticket: Ticket) -> bool:
        if len(rivals := self._rivals.get(ticket.entry_id or 0, ())) < 2:
            return True
        if ticket.policy.overlap == Overlap.ALLOW:
            return True
        ahead = (
            rival
            for rival in rivals
            if rival.status in UNFINISHED
            and (rival.status != Status.PENDING or self._place(rival) < self._place(ticket))
        )
        if (first := next(ahead, None)) is None:
            return True
        if ticket.due_at > self._now:
            pass  # overlap is judged at the due instant, and the rival may end before it
        elif ticket.is_patient:
            ticket.hold()
        else:
            self._yield_to([first, *ahead], ticket)
        return False

    def _yield_to(self, ahead: list[Rival | Ticket], ticket: Ticket) -> None:
        overlap = ticket.policy.overlap
        if overlap == Overlap.REPLACE:
            self.replaced.update(
                r.id for r in ahead if r.status != Status.PENDING or not r.is_patient
            )
            ticket.hold()
        elif overlap == Overlap.QUEUE and all(rival.lane != HELD for rival in ahead):
            ticket.is_patient = True
            ticket.hold()
        else:
            cause = "was unfinished" if overlap == Overlap.SKIP else "was already waiting"
            reason = f'An earlier run of this entry {cause}, and overlap is "{overlap}".'
            ticket.end(Status.SKIPPED, self._now, reason)

    def _try_to_start(self, ticket: Ticket) -> None:
        if (job := all_jobs().get(ticket.job)) is None:
            return
        start_at = max(self._now, ticket.due_at)
        if job.spacing:
            if job.name not in self._tokens:
                return
            start_at = max(start_at, token_time(self._tokens[job.name], job.spacing, self._now))
            if start_at > max(self._horizon, self._now):
                return
        room = self._rooms.get(job, ticket.backend)
        if not room.take(job.name):
            self.turned_away[job.name, ticket.backend] += 1
            ticket.reason = room.problem
            return
        if job.spacing:
            self._tokens[job.name] = start_at + job.spacing
        ticket.start_at, ticket.reason = start_at, ""
        if room.is_remote:
            ticket.status, ticket.is_resendable = Status.QUEUED, room.can_resend(job)
        else:
            ticket.status, ticket.started_at = Status.RUNNING, start_at
        self.started.append(ticket)
