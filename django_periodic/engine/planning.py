"""Decides when an entry runs next, and which runs it owes now."""

import functools
import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from django_periodic.core.discovery import get_job
from django_periodic.core.payloads import tail
from django_periodic.core.policies import DEFAULT_POLICY, CatchUp, Policy
from django_periodic.core.statuses import Status
from django_periodic.core.stoppages import Stoppage
from django_periodic.core.times import default_timezone
from django_periodic.core.validation import pause_problems, validate_entry
from django_periodic.core.wording import sentences
from django_periodic.engine.rules import Rule
from django_periodic.engine.runs import RunRecord, Stage, expiry
from django_periodic.errors import PeriodicError
from django_periodic.schedules.calendars import LONGEST_MOVE, OnWorkingDays, WorkingDays

#: How many missed occurrences `catch_up="all"` runs.
MOST_CAUGHT_UP = 1000
#: Later than this, an occurrence counts as missed.
TOLERATED_LATENESS = timedelta(seconds=60)
#: A clock set back by less than this is waited out; by more, and entries are planned afresh.
TOLERATED_ROLLBACK = timedelta(hours=1)
JUST_BEFORE = timedelta(microseconds=1)
_MILLISECOND = timedelta(milliseconds=1)
_LONG_AGO = datetime(1970, 1, 1, tzinfo=UTC)
#: The furthest that new zone data can move an occurrence, and the furthest that it usually does.
_LARGEST_ZONE_SHIFT, _USUAL_ZONE_SHIFT = timedelta(hours=26), timedelta(hours=2)
#: The fields that decide the instants of an entry's occurrences.
_GRID_FIELDS = ("schedule", "timezone", "starts_at")
_NO_SCHEDULER = "No scheduler got to it in time"
#: Gives the halt or blackout that stopped a queue at an instant, if one did.
StoppageAt = Callable[[datetime, str], Stoppage | None]


def stable_number(text: str) -> int:
    """Return a positive 63-bit number that is the same for a text in every process."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 1 or 1


def _grid_digest(values: Mapping[str, Any]) -> int:
    """Return `planned_grid`. Without a calendar it is the same as in the first release."""
    later = [values["calendar"], values["on_day_off"]] if values["calendar"] else []
    return stable_number(repr([*(values[name] for name in _GRID_FIELDS), *later]))


@functools.lru_cache(maxsize=256)
def _next_after(rule: Rule, instant: datetime) -> datetime | None:
    """Return the next occurrence. It is cached, since entries in a burst mostly ask the same."""
    return rule.parsed().next_after(instant)


@dataclass(slots=True, eq=False)
class EntryState:
    """An entry's fields and its place in time. `Entry` explains the attributes that are columns."""

    fields: dict[str, Any]
    id: int
    retired: bool = False
    paused_until: datetime | None = None
    next_run_at: datetime | None = None
    delay_ms: int = 0
    claimed_through: datetime | None = None
    changed_at: datetime | None = None
    owed_from: datetime | None = None
    planned_grid: int = 0
    last_success_for: datetime | None = None
    run_count: int = 0
    noted_run_count: int | None = None
    days_moved: int | None = None
    error: str = ""
    #: The policy under which `next_run_at` was last set here.
    policy: Policy = DEFAULT_POLICY
    #: The calendar that `fields` names, or why it cannot be used. Whoever reads the entry sets it.
    calendar: WorkingDays | str | None = None
    #: Set if that calendar has changed since the entry was planned: when that was first seen.
    search_from: datetime | None = None

    @property
    def next_occurrence(self) -> datetime | None:
        """The next run's instant without its jitter."""
        return self.next_run_at - self.delay_ms * _MILLISECOND if self.next_run_at else None

    @property
    def rule(self) -> Rule:
        fields = self.fields
        zone = fields["timezone"] or default_timezone()
        return Rule(
            fields["schedule"], zone, fields["starts_at"], self.calendar, fields["on_day_off"]
        )

    def replan(self, seen_at: datetime, now: datetime, parent_problem: str = "") -> list[RunRecord]:
        """Follow the fields as they now stand, and return records of what that leaves unrun.

        An edit that did not record its own time in `changed_at` counts from `seen_at`.
        """
        values, problems = validate_entry(self.fields)
        if parent_problem:
            problems.setdefault("schedule", parent_problem)
        if not values["enabled"]:
            problems |= pause_problems(self.paused_until)
        is_active = values["enabled"] and not self.retired
        grid = _grid_digest(values)
        owed, records = self.next_occurrence or self.owed_from, []
        goes_on = is_active and grid == self.planned_grid and not self.changed_at
        start = owed - JUST_BEFORE if owed and goes_on else min(self.changed_at or seen_at, now)
        # The clock may have been set back since the edit, past occurrences that had fallen due.
        edited_at = self.changed_at or start
        owed_until = edited_at if edited_at - now <= TOLERATED_ROLLBACK else start
        if owed and owed <= owed_until:
            reason = "The entry was paused, retired or rescheduled before a scheduler got to it."
            record = self._skipped(owed, owed_until, now, reason)
            records.append(record.but(args=[], kwargs={}))  # the edit may have spoiled them
        self.fields, self.planned_grid, self.error = values, grid, ""
        self.changed_at = self.owed_from = self.next_run_at = None
        self.days_moved = self.days_moved if goes_on else None
        if self.calendar and not problems.keys() & {*_GRID_FIELDS, "calendar", "on_day_off"}:
            try:
                self.rule.parsed()
            except PeriodicError as error:
                problems["calendar"] = sentences(error)
        if problems and not self.retired:  # a retired entry's job has often left the code with it
            cause = " ".join(f"{name}: {problem}" for name, problem in problems.items())
            has_grid = is_active and not problems.keys() & _GRID_FIELDS
            first = owed if owed and goes_on and self.calendar else None
            self._mark_broken(cause, (first or self._first_owed(start)) if has_grid else None)
        elif is_active:
            try:
                self._set_next_run(self._going_on(owed, start) if goes_on else self._after(start))
            except Exception as error:  # whatever it is, it must harm no other entry
                self._mark_broken(str(error), self._first_owed(start))
        return records

    def claim(
        self, now: datetime, stoppage_at: StoppageAt, most: int = MOST_CAUGHT_UP
    ) -> list[RunRecord]:
        """Take the next occurrence and any others up to `now`, and move on past them.

        If the entry owes more than about `most` runs, it stays due for the rest.
        """
        first = self.next_occurrence
        assert first is not None
        try:
            if (moved := self._realigned(first)) == first:
                return self._claim(first, now, stoppage_at, most)
            self._set_next_run(moved)
        except Exception as error:  # such as a job that a deploy took away; it must harm no other
            self._mark_broken(str(error), first)
        return []

    def has_moved(self) -> bool:
        """Whether the planned occurrence is no longer one, or the entry cannot say."""
        try:
            planned = self.next_occurrence
            return planned is not None and self._realigned(planned) != planned
        except Exception:  # planning it again will say what is wrong
            return True

    def _going_on(self, owed: datetime | None, start: datetime) -> datetime | None:
        """Return the next occurrence of an entry whose own timing has not been edited."""
        if owed is None:  # it had finished, but its end may be later now
            if self._moving() and self.claimed_through:
                return self._after_move(self.claimed_through + JUST_BEFORE, start)
            return self._after(start)
        if self.search_from is None:
            return self._realigned(owed)
        # A day that is past when it becomes a working day is not made up.
        return (
            self._after_move(owed) if self._moving() else self._after(min(start, self.search_from))
        )

    def _moving(self) -> OnWorkingDays | None:
        """Return the schedule, if it moves occurrences from days off."""
        schedule = self.rule.parsed() if self.calendar else None
        return schedule if isinstance(schedule, OnWorkingDays) and schedule.direction else None

    def _after_move(self, place: datetime, after: datetime = _LONG_AGO) -> datetime | None:
        """Return where the occurrences from `place` on have gone, now that the calendar differs."""
        schedule, ends_at, days = self._moving(), self.fields["ends_at"], self.days_moved
        assert schedule is not None
        if type(days) is not int or not 0 <= days <= LONGEST_MOVE:  # it is unknown, or spoiled
            days = schedule.days_moved_to(place)
        occurrence = schedule.go_on_from(place, days, max(after, self.claimed_through or after))
        return None if occurrence and ends_at and occurrence > ends_at else occurrence

    def _realigned(self, planned: datetime) -> datetime | None:
        """Return the occurrence that a planned one has become. New zone data may have moved it."""
        if (following := self._after(planned - JUST_BEFORE)) == planned:
            return planned
        # An occurrence whose day has just become a day off has not moved to the day before.
        shift = _USUAL_ZONE_SHIFT if self.calendar else _LARGEST_ZONE_SHIFT
        earlier = self.rule.parsed().latest(planned - shift, planned, 1)
        unclaimed = [self._after(occurrence - JUST_BEFORE) for occurrence in earlier]
        nearby = [occurrence for occurrence in (*unclaimed, following) if occurrence]
        if self._moving() and not any(abs(occurrence - planned) <= shift for occurrence in nearby):
            return self._after_move(planned)
        return min(nearby, key=lambda occurrence: abs(occurrence - planned), default=None)

    def run_for(
        self, occurrence: datetime, policy: Policy, delay: timedelta, waits: bool
    ) -> RunRecord:
        """Return the pending run for one occurrence. `waits` is its `waits_on_overlap`."""
        fields, due_at = self.fields, occurrence + delay
        return RunRecord(
            fields["job"],
            fields["args"] or [],
            fields["kwargs"] or {},
            "schedule",
            occurrence,
            due_at,
            entry_id=self.id,
            entry_name=fields["name"],
            expires_at=expiry(policy, due_at),
            is_scheduled=True,
            waits_on_overlap=waits,
            policy=policy,
            stage=Stage.NEW,
        )

    def _claim(
        self, first: datetime, now: datetime, stoppage_at: StoppageAt, most: int
    ) -> list[RunRecord]:
        delay, following = self.delay_ms * _MILLISECOND, self._after(first)
        self._set_next_run(following)
        reach = max(now - delay, first)
        if reach - first > TOLERATED_LATENESS or (following and following <= reach):
            return self._catch_up(first, reach, now, delay, stoppage_at, most)
        self.claimed_through = first
        return [self.run_for(first, self.policy, delay, False)]

    def _catch_up(
        self,
        first: datetime,
        reach: datetime,
        now: datetime,
        delay: timedelta,
        stoppage_at: StoppageAt,
        most: int,
    ) -> list[RunRecord]:
        """Return what `catch_up` makes of the occurrences from `first` to `reach`."""
        policy, end = self.policy, min(reach, self.fields["ends_at"] or reach)
        wanted = MOST_CAUGHT_UP if policy.catch_up == CatchUp.ALL else 1
        due = self.rule.parsed().latest(first, end, wanted + 1) or [first]
        is_late = reach - due[-1] > TOLERATED_LATENESS
        runs_none = is_late and policy.catch_up == CatchUp.NONE
        missed = len(due) if runs_none else max(len(due) - wanted, 0)
        waits = is_late or len(due) > 1
        # A single one left over would look like a live occurrence, and be skipped for overlap.
        due = due[: missed + most] if len(due) > missed + most + 1 else due
        runs = [self.run_for(at, policy, delay, waits) for at in due[missed:]]
        if missed:
            stoppage = stoppage_at(first + delay, policy.queue)
            cause = f"It fell due during a {stoppage.kind}" if stoppage else _NO_SCHEDULER
            reason = f'{cause}, and catch_up is "{policy.catch_up}".'
            runs.insert(0, self._skipped(first, due[missed - 1], now, reason))
        if due[-1] != first:
            self._set_next_run(self._after(due[-1]))
        self.claimed_through = due[-1]
        return runs

    def _skipped(self, first: datetime, last: datetime, now: datetime, reason: str) -> RunRecord:
        """Return the one record that stands for the occurrences from `first` to `last`."""
        return self.run_for(first, DEFAULT_POLICY, timedelta(), False).with_status(
            Status.SKIPPED,
            finished_at=now,
            reason=reason,
            covers_until=last if last > first else None,
            is_scheduled=None,
        )

    def _after(self, instant: datetime) -> datetime | None:
        """Return the first unclaimed occurrence after an instant, unless the entry has ended."""
        instant, ends_at = max(instant, self.claimed_through or instant), self.fields["ends_at"]
        occurrence = _next_after(self.rule, instant)
        return None if occurrence and ends_at and occurrence > ends_at else occurrence

    def _set_next_run(self, occurrence: datetime | None) -> None:
        self.policy = get_job(self.fields["job"]).policy(self.fields)
        if occurrence and self.calendar:
            schedule = self._moving()
            self.days_moved = schedule.days_moved_to(occurrence) if schedule else None
        self.delay_ms = jitter_ms(self.fields["name"], self.policy.jitter)
        try:
            self.next_run_at = occurrence + self.delay_ms * _MILLISECOND if occurrence else None
        except OverflowError:
            self.next_run_at = None

    def _first_owed(self, start: datetime) -> datetime | None:
        """Like `_after`, for a broken entry, whose end or calendar may be what is wrong."""
        try:
            return (
                self.rule._replace(calendar=None)
                .parsed()
                .next_after(max(start, self.claimed_through or start))
            )
        except PeriodicError:
            return None

    def _mark_broken(self, error: str, owed_from: datetime | None) -> None:
        """Stop a broken entry from falling due. Once mended, it catches up as after downtime."""
        self.error, self.owed_from, self.next_run_at = tail(error) or "It failed.", owed_from, None
        if not owed_from:
            self.planned_grid = 0  # time spent paused, or without a schedule, is not made up


def jitter_ms(name: str, jitter: timedelta | None) -> int:
    """Return by how much every run of the entry with this name is delayed."""
    span = jitter // _MILLISECOND if jitter else 0
    return stable_number(name) % span if span else 0
