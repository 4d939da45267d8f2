"""Decides when an entry runs next, and which runs it owes now. Shared by all schedulers."""

from dataclasses import dataclass, fields
from datetime import UTC, datetime, timedelta
from typing import Any

from django_periodic.core.discovery import all_jobs, get_job
from django_periodic.core.payloads import tail
from django_periodic.core.policies import CatchUp, Overlap, Policy
from django_periodic.core.statuses import Status, Trigger
from django_periodic.core.tickets import Ticket, stable_number
from django_periodic.core.validation import ENTRY_FIELDS, default_timezone, review_entry
from django_periodic.errors import PeriodicError
from django_periodic.schedules import Schedule, parse_schedule

MOST_CAUGHT_UP = 1000
#: Later than this, an occurrence counts as missed.
TOLERATED_LATENESS = timedelta(seconds=60)
#: A clock set back by less than this is waited out; by more, and entries are planned afresh.
TOLERATED_SETBACK = timedelta(hours=1)
JUST_BEFORE = timedelta(microseconds=1)
_MILLISECOND = timedelta(milliseconds=1)
#: The `owed_from` of a broken entry that owes no occurrence.
_NEVER = datetime(9000, 1, 1, tzinfo=UTC)
_GRID_FIELDS = ("schedule", "timezone", "starts_at")


@dataclass(slots=True, eq=False)
class Plan:
    """An entry's fields and its place in time. The rest are columns of `Entry`, explained there."""

    fields: dict[str, Any]
    id: int
    retired: bool = False
    next_run_at: datetime | None = None
    delay_ms: int = 0
    claimed_through: datetime | None = None
    changed_at: datetime | None = None
    owed_from: datetime | None = None
    planned_grid: int = 0
    error: str = ""

    @property
    def next_occurrence(self) -> datetime | None:
        return self.next_run_at - self.delay_ms * _MILLISECOND if self.next_run_at else None

    def must_wait_for_its_instant(self, now: datetime, has_unfinished_run: bool) -> bool:
        """Overlap is judged at the due instant, since the unfinished run may end before it."""
        if not has_unfinished_run or not self.next_run_at or self.next_run_at <= now:
            return False
        job = all_jobs().get(self.fields["job"])
        return job is None or job.policy(self.fields).overlap != Overlap.ALLOW

    def replan(self, now: datetime) -> list[Ticket]:
        """Follow the fields as they now stand; return records of what that leaves unrun."""
        values, problems = review_entry({name: self.fields[name] for name in ENTRY_FIELDS})
        is_active = values["enabled"] and not self.retired
        grid = stable_number(repr([values[name] for name in _GRID_FIELDS]))
        owed = self.next_occurrence or self.owed_from
        records = []
        if is_active and owed and grid == self.planned_grid and not self.changed_at:
            start = owed - JUST_BEFORE
        else:
            start = min(self.changed_at or now, now)
            if owed and owed <= start:
                records.append(self._overtaken(owed, start, now))
        self.fields, self.planned_grid = values, grid
        self.changed_at = self.owed_from = self.next_run_at = None
        self.error = ""
        if problems and not self.retired:  # its job has often left the code with it
            error = " ".join(f"{name}: {problem}" for name, problem in problems.items())
            has_grid = is_active and not problems.keys() & _GRID_FIELDS
            self._park(error, self._first_owed(start) if has_grid else None)
        elif is_active:
            try:
                self._aim_at(self._following(start), self._policy())
            except Exception as error:  # whatever it is, it must harm no other entry
                self._park(str(error), self._first_owed(start))
        return records

    def claim(self, now: datetime) -> list[Ticket]:
        """Take the next occurrence and any others up to `now`, and move on past them."""
        assert self.next_occurrence is not None
        try:
            return self._claim(self.next_occurrence, now)
        except Exception as error:  # such as a job that a deploy took away; it must harm no other
            self._park(str(error), self.next_occurrence)
            return []

    def _claim(self, first: datetime, now: datetime) -> list[Ticket]:
        policy, delay = self._policy(), self.delay_ms * _MILLISECOND
        if self.claimed_through and first <= self.claimed_through:
            self._aim_at(self._following(first), policy)
            return []
        reach = max(now - delay, first)
        wanted = MOST_CAUGHT_UP if policy.catch_up == CatchUp.ALL else 1
        due, following = [first], self._following(first)
        if following and following <= reach:
            end = min(reach, self.fields["ends_at"] or reach)
            due = self._schedule().latest(first, end, wanted + 1)
            following = self._following(due[-1])
        is_late = reach - due[-1] > TOLERATED_LATENESS
        if is_late and policy.catch_up == CatchUp.NONE:
            wanted = 0
        cut = max(len(due) - wanted, 0)
        tickets = [self.ticket(occurrence, policy, delay) for occurrence in due[cut:]]
        for ticket in tickets:
            ticket.is_patient = is_late or len(due) > 1
        if cut:
            reason = f'No scheduler got to it in time, and catch_up is "{policy.catch_up}".'
            tickets.insert(0, self._skipped(first, due[cut - 1], now, reason))
        self.claimed_through = due[-1]
        self._aim_at(following, policy)
        return tickets

    def ticket(self, occurrence: datetime, policy: Policy, delay: timedelta) -> Ticket:
        return Ticket(
            entry_id=self.id,
            entry_name=self.fields["name"],
            job=self.fields["job"],
            args=self.fields["args"] or [],
            kwargs=self.fields["kwargs"] or {},
            policy=policy,
            trigger=Trigger.SCHEDULE,
            scheduled_for=occurrence,
            due_at=occurrence + delay,
            is_claim=True,
        )

    def _skipped(self, first: datetime, last: datetime, now: datetime, reason: str) -> Ticket:
        record = self.ticket(first, Policy(), timedelta())
        record.covers_until = last if last > first else None
        record.is_claim = None
        record.end(Status.SKIPPED, now, reason)
        return record

    def _overtaken(self, first: datetime, last: datetime, now: datetime) -> Ticket:
        reason = "The entry was paused, retired or rescheduled before a scheduler got to it."
        record = self._skipped(first, last, now, reason)
        record.args, record.kwargs = [], {}  # the edit may have made them invalid
        return record

    def _policy(self) -> Policy:
        return get_job(self.fields["job"]).policy(self.fields)

    def _schedule(self) -> Schedule:
        zone = self.fields["timezone"] or default_timezone()
        return parse_schedule(self.fields["schedule"], zone, self.fields["starts_at"])

    def _following(self, instant: datetime) -> datetime | None:
        occurrence = self._schedule().next_after(max(instant, self.claimed_through or instant))
        ends_at = self.fields["ends_at"]
        return None if occurrence and ends_at and occurrence > ends_at else occurrence

    def _aim_at(self, occurrence: datetime | None, policy: Policy) -> None:
        span = policy.jitter // _MILLISECOND if policy.jitter else 0
        self.delay_ms = stable_number(self.fields["name"]) % span if span else 0
        try:
            self.next_run_at = occurrence + self.delay_ms * _MILLISECOND if occurrence else None
        except OverflowError:
            self.next_run_at = None

    def _first_owed(self, start: datetime) -> datetime | None:
        try:
            return self._schedule().next_after(max(start, self.claimed_through or start))
        except PeriodicError:
            return None

    def _park(self, error: str, owed_from: datetime | None) -> None:
        """Take a broken entry off the timetable. Once mended, it catches up as after downtime."""
        self.error, self.owed_from, self.next_run_at = tail(error), owed_from or _NEVER, None
        if not owed_from:
            self.planned_grid = 0  # time spent paused, or without a schedule, is not made up


PLAN_COLUMNS = tuple(column.name for column in fields(Plan))[1:]
