"""Records how runs ended, with all that follows: last-run state, retries, the next held run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple

from django.db.models import Model

from django_periodic.core.last_run import LAST_RUN_COLUMNS, LastRun
from django_periodic.core.policies import Overlap
from django_periodic.core.statuses import FAILURES, UNFINISHED, Status, may_become
from django_periodic.core.tickets import Ticket
from django_periodic.models import Entry, Run
from django_periodic.store import runs
from django_periodic.store.reading import numbers, select, skip_locked
from django_periodic.store.sessions import (
    Among,
    held_by_others,
    lock_ids,
    locking,
    rows,
    transaction,
    update_each,
)

_REPORTED = (
    *("id", "status", "started_at", "finished_at", "reason", "output", "error", "result"),
    *("remote_id", "report_by", "node"),
)
_report = attrgetter(*_REPORTED)
_last_run = attrgetter(*LAST_RUN_COLUMNS)


class _Stored(NamedTuple):
    status: str
    owner: int | None
    cancel_requested: bool
    is_counted: bool
    is_retried: bool


@dataclass
class Receipt:
    #: Those that were written.
    recorded: list[Ticket] = field(default_factory=list)
    #: Those whose row or entry somebody else holds; offer them again.
    deferred: list[Ticket] = field(default_factory=list)
    #: Whether some run has become pending, or free to start.
    made_work: bool = False


def is_ours_to_report(ticket: Ticket, stored: _Stored) -> bool:
    return stored.owner == ticket.owner and may_become(stored.status, ticket.status)


def record(tickets: Sequence[Ticket], now: datetime) -> Receipt:
    """Write outcomes as one batch. Writing one twice, as after a lost answer, changes nothing."""
    with transaction():
        batch = _Batch(tickets, now)
        for ticket in tickets:
            batch.add(ticket)
        return batch.write()


def _lock(model: type[Model], ids: set[int], names: tuple[str, ...]) -> list[Any]:
    return select(model, ("id", *names), f"id IN {numbers(ids)} {skip_locked()}") if ids else []


class _Batch:
    def __init__(self, tickets: Sequence[Ticket], now: datetime) -> None:
        self.now, self.receipt = now, Receipt()
        self.changes: list[tuple[Any, ...]] = []
        self.retries: list[Ticket] = []
        self.to_pause: dict[int, int] = {}

        run_ids = {ticket.id for ticket in tickets if ticket.id}
        self.stored = {pk: _Stored(*values) for pk, *values in _lock(Run, run_ids, _Stored._fields)}
        self.busy_runs = held_by_others(Run, run_ids, self.stored)

        entry_ids = {ticket.entry_id for ticket in tickets if ticket.entry_id}
        found = _lock(Entry, entry_ids, LAST_RUN_COLUMNS)
        self.last_runs = {pk: LastRun(*values) for pk, *values in found}
        self.busy_entries = held_by_others(Entry, entry_ids, self.last_runs)

    def add(self, ticket: Ticket) -> None:
        if ticket.id in self.busy_runs or ticket.entry_id in self.busy_entries:
            self.receipt.deferred.append(ticket)
            return
        stored = self.stored.get(ticket.id)
        if stored is None or not is_ours_to_report(ticket, stored):
            return
        if ticket.status == Status.PENDING and stored.cancel_requested:
            ticket.end(Status.REVOKED, self.now, "Revoked.")
        elif ticket.status == Status.PENDING and stored.is_retried:
            ticket.end(Status.SKIPPED, self.now, "It never began, and a retry took its place.")
        has_ended = ticket.status not in UNFINISHED
        is_retried = self._settle(ticket, stored) if has_ended else stored.is_retried
        self.receipt.recorded.append(ticket)
        self.receipt.made_work |= ticket.status == Status.PENDING
        # A lost run stays its node's, in case that node was only frozen.
        owner = ticket.owner if ticket.status == Status.LOST else None
        self.changes.append((*_report(ticket), owner, stored.is_counted or has_ended, is_retried))

    def _settle(self, ticket: Ticket, stored: _Stored) -> bool:
        """Follow up a run that has ended; return whether it has a retry."""
        last_run = self.last_runs.get(ticket.entry_id)
        is_retried = stored.is_retried
        if is_retried and ticket.status == Status.SUCCEEDED:
            self._call_off_retry(ticket)
        is_wanted = not stored.cancel_requested and (last_run or not ticket.needs_entry)
        if is_wanted and not is_retried and (retry := ticket.retry(self.now)):
            self.retries.append(retry)
            is_retried = True
        if last_run and ticket.entry_id:
            last_run.note(ticket, is_correction=stored.is_counted, is_final=not is_retried)
            limit = ticket.policy.pause_after_failures
            has_failed = ticket.status in FAILURES and not is_retried and not stored.is_counted
            # A multiple, so that an entry which is resumed gets as many chances again.
            if limit and has_failed and last_run.failure_streak % limit == 0:
                self.to_pause[ticket.entry_id] = limit
        return is_retried

    def _call_off_retry(self, ticket: Ticket) -> None:
        retry = runs.pending().filter(entry=ticket.entry_id, retry_of=ticket.id)
        rows(Run).filter(Among("id", lock_ids(retry))).update(
            status=Status.REVOKED,
            finished_at=self.now,
            reason="The attempt before it turned out to have succeeded.",
        )

    def write(self) -> Receipt:
        update_each(Run, (*_REPORTED, "owner", "is_counted", "is_retried"), self.changes)
        runs.insert(runs.without_repeats(self.retries))
        ended = [t for t in self.receipt.recorded if t.entry_id and t.status not in UNFINISHED]
        entry_ids = self.last_runs.keys() & {ticket.entry_id for ticket in ended}
        update_each(
            Entry,
            ("id", *LAST_RUN_COLUMNS),
            ((pk, *_last_run(self.last_runs[pk])) for pk in entry_ids),
        )
        for pk, failures in self.to_pause.items():
            rows(Entry).filter(id=pk, enabled=True).update(
                enabled=False,
                changed_at=self.now,
                paused_until=None,
                pause_reason=f"Paused itself after {failures} failed runs in a row.",
            )
        serial = {t.entry_id for t in ended if t.entry_id and t.policy.overlap != Overlap.ALLOW}
        self.receipt.made_work |= runs.release_held(serial) or bool(self.retries)
        return self.receipt


def unreported(owners: Sequence[int]) -> list[Ticket]:
    """The runs whose start these nodes committed, and whose end they have not."""
    if not owners:
        return []
    return runs.load(rows(Run).filter(Among("owner", owners), finished_at=None))


def unreported_ids() -> dict[int, int]:
    """Each such run's id, with its owner."""
    owned = rows(Run).filter(owner__isnull=False, finished_at=None)
    return dict(owned.order_by("owner").values_list("id", "owner"))


def has_silent(now: datetime) -> bool:
    return bool(rows(Run).filter(report_by__lt=now).order_by("report_by").values("id")[:1])


def lock_silent(now: datetime) -> list[Ticket]:
    """Runs whose remote worker should have reported by now."""
    silent = rows(Run).filter(report_by__lt=now).order_by("report_by")
    return runs.load(locking(silent)[: runs.BATCH])
