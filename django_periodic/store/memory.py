"""The store of the schedulers that have no tables. It holds only the declared entries."""

import heapq
import itertools
import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from django_periodic.core.backends import BACKENDS
from django_periodic.core.declarations import Declarations
from django_periodic.core.discovery import get_job
from django_periodic.core.logs import log_broken, log_outcome
from django_periodic.core.statuses import Status
from django_periodic.core.stoppages import stoppage_during
from django_periodic.core.wording import sentences
from django_periodic.engine.admission import Conditions, TickTime, admit
from django_periodic.engine.followups import LastRun, StoredRun, follow_up
from django_periodic.engine.limits import KeySlots, key_of
from django_periodic.engine.planning import (
    MOST_CAUGHT_UP,
    TOLERATED_ROLLBACK,
    EntryState,
)
from django_periodic.engine.runs import REPLACED, EntryFacts, Outcome, RunRecord, Stage
from django_periodic.errors import ConfigurationError, ScheduleError
from django_periodic.schedules import parent_in
from django_periodic.schedules.calendars import WorkingDays, code_calendar
from django_periodic.store.base import Claim, Poll, Store, StoreContext
from django_periodic.telemetry import with_monitor

logger = logging.getLogger("django_periodic")


class MemoryStore(Store):
    def __init__(self, context: StoreContext) -> None:
        self._context, self._backends = context, context.backends
        self._entries: dict[int, EntryState] = {}
        self._last_runs: dict[int | None, LastRun] = defaultdict(LastRun)
        #: A min-heap of each entry's next due time, with its id.
        self._heap: list[tuple[datetime, int]] = []
        #: The pending runs, oldest first, and those whose outcomes have yet to come.
        self._pending: list[RunRecord] = []
        self._started: dict[int, RunRecord] = {}
        self._replaced: set[int] = set()
        self._run_ids = itertools.count(1)
        self._latest_time = context.clock.now()

    def open(self, declared: Declarations) -> None:
        if self._context.settings.environment:
            raise ConfigurationError(
                "ENVIRONMENT guards tables, so it needs the database scheduler."
            )
        for name in declared.families:
            raise ConfigurationError(
                f'Entry "{name}" uses for_each, which needs the database scheduler.'
            )
        settings = self._context.settings
        if settings.queues or any(blackout.queues for blackout in settings.blackouts):
            raise ConfigurationError(
                "QUEUES, -Q and a blackout's queues share work out among nodes, so they need the "
                "database scheduler."
            )
        for number, (name, values) in enumerate(declared.items(), start=1):
            _refuse_what_needs_tables(name, values)
            self._entries[number] = entry = EntryState(dict(values), number)
            if values["calendar"]:  # there may be a new release of `holidays`, too
                entry.calendar, entry.search_from = _code_calendar(values), self._latest_time
            self._restore(entry, (name, *declared.aliases.get(name, ())))
        self._plan_all(self._context.clock.now())

    def add_outcomes(self, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes:
            if (run := self._started.pop(outcome.run.id, None)) is None:
                continue  # it ended as sent, and a subclass passed it on to us later
            stored = StoredRun(run.status, cancel_requested=run.id in self._replaced)
            self._replaced.discard(run.id)
            follows = follow_up(outcome, stored, self._last_runs[run.entry_id], self._latest_time)
            if follows and follows.last_run:
                self._last_runs[run.entry_id] = follows.last_run
                self._pending += (
                    [follows.retry.but(id=next(self._run_ids))] if follows.retry else []
                )
            elif follows:
                self._pending.append(run.with_status(Status.PENDING, reason=outcome.reason))

    def poll(self) -> Poll:
        time = self._context.read_time()
        if (rollback := self._latest_time - time.now) > TOLERATED_ROLLBACK:
            logger.warning("The clock was set back by %s; planning all entries afresh.", rollback)
            for entry in self._entries.values():
                entry.next_run_at = entry.claimed_through = None
            self._plan_all(time.now)
        self._latest_time, problems = time.now, self._backends.problems
        cancellations = dict.fromkeys(self._replaced, REPLACED)
        for blackout in self._context.blackouts_at(time):
            return Poll.during(blackout, time, cancellations)
        next_entry = [at for at, _ in self._heap[:1]]
        return Poll(
            time=time,
            due_times=next_entry + [run.due_at for run in self._pending if run.due_at > time.now],
            cancellations=cancellations,
            has_due_work=any(at <= time.horizon for at in next_entry)
            or any(r.stage != Stage.BLOCKED and r.reason not in problems for r in self._pending),
        )

    def claim(self, poll: Poll, *, with_outcomes: bool) -> Claim:
        if poll.stoppages:
            return Claim()
        due = []
        while self._heap and self._heap[0][0] <= poll.time.horizon:
            due.append(self._entries[heapq.heappop(self._heap)[1]])
        for entry in due:
            self._claim_entry(entry, poll.time)
        self._unblock()
        # With no turns given out, all that wait for a key compete again, the oldest first.
        runs = [
            run.but(concurrency_key=None) for run in self._pending if run.stage != Stage.BLOCKED
        ]
        blocked = [run for run in self._pending if run.stage == Stage.BLOCKED]
        admission = admit(runs, self._conditions(poll.time, runs))
        self._backends.note_crowded(admission.crowded)
        self._replaced |= admission.replaced & self._started.keys()
        started = [(admission.runs[position], at) for position, at in admission.starts.items()]
        self._started |= {run.id: run for run, _ in started}
        self._pending, ended = [], []
        for run in sorted((*admission.runs, *blocked), key=lambda run: run.id):
            if run.status == Status.PENDING and run.id in admission.replaced:
                ended.append(run.ended(Status.REVOKED, poll.time.now, REPLACED))
            elif run.status == Status.PENDING:
                self._pending.append(run)
            elif run.id not in self._started:
                ended.append(run.as_outcome())
        return Claim(started, ended, bool(due or started or ended or admission.replaced))

    def last_successes(self) -> dict[str, datetime | None]:
        return {
            entry.fields["name"]: self._last_runs.get(pk, LastRun()).last_success_at
            for pk, entry in self._entries.copy().items()
        }

    def _restore(self, entry: EntryState, names: Sequence[str]) -> None:
        """Give a declared entry the state that an earlier process left, if there is any."""

    def _plan_all(self, now: datetime) -> None:
        for entry in self._entries.values():
            for record in entry.replan(now, now):
                log_outcome(record.as_outcome())
        self._heap = sorted((e.next_run_at, e.id) for e in self._entries.values() if e.next_run_at)

    def _claim_entry(self, entry: EntryState, time: TickTime) -> None:
        settings = self._context.settings
        owed = entry.claim(
            min(time), lambda at, queue: stoppage_during((), settings.blackouts, at, at, queue)
        )
        owed = with_monitor(owed, entry.fields) if settings.sentry_monitors else owed
        self._pending += (run.but(id=next(self._run_ids)) for run in owed)
        if entry.next_run_at:
            heapq.heappush(self._heap, (entry.next_run_at, entry.id))
        elif entry.error:
            log_broken(entry.fields["name"], entry.error)
        if len(self._pending) > MOST_CAUGHT_UP:  # memory is all there is, so the line is bounded
            own = [n for n, run in enumerate(self._pending) if run.entry_id == entry.id]
            ending: Any = {"finished_at": time.now, "reason": "Too many later runs are waiting."}
            for n in [n for n in own if not self._pending[n].finished_at][:-MOST_CAUGHT_UP]:
                self._pending[n] = self._pending[n].with_status(Status.SKIPPED, **ending)

    def _unblock(self) -> None:
        """Release the oldest blocked run of each entry that has nothing under way."""
        waiting = [run for run in self._pending if run.status == Status.PENDING]
        busy = {r.entry_id for r in (*self._started.values(), *waiting) if r.stage != Stage.BLOCKED}
        for position, run in enumerate(self._pending):
            if run.status == Status.PENDING and run.entry_id not in busy:
                self._pending[position] = run.unblocked()
                busy.add(run.entry_id)

    def _key_slots(self, runs: list[RunRecord]) -> dict[str, KeySlots]:
        keys = {key_of(run): KeySlots() for run in runs if run.policy.limit}
        for run in self._started.values():
            if run.concurrency_key in keys:
                keys[run.concurrency_key].started.append(run.policy.limit)
        return keys

    def _conditions(self, time: TickTime, runs: list[RunRecord]) -> Conditions:
        unfinished: dict[Any, list[RunRecord]] = defaultdict(list)
        for run in (*self._started.values(), *self._pending):
            unfinished[run.entry_id].append(run)
        ids = {run.entry_id for run in runs if run.entry_id}
        return Conditions(
            time=time,
            is_active={pk: self._entries[pk].fields["enabled"] for pk in ids},
            entry_facts={
                pk: EntryFacts(self._entries[pk].rule, self._last_runs[pk].last_success_for)
                for pk in ids
            },
            unfinished=unfinished,
            keys=self._key_slots(runs),
            capacities=self._backends.capacities(run.route for run in runs),
            last_starts=self._backends.last_starts,
        )


def _code_calendar(values: Mapping[str, Any]) -> WorkingDays:
    try:
        days = code_calendar(values["calendar"])
        EntryState(dict(values), 0, calendar=days).rule.parsed()
    except ScheduleError as error:
        advice = "Calendars in the tables need the database scheduler"
        problem = sentences(f'Entry "{values["name"]}": calendar: {error}', advice)
        raise ConfigurationError(problem) from None
    return days


def _refuse_what_needs_tables(name: str, values: Mapping[str, Any]) -> None:
    job = get_job(values["job"])
    policy = job.policy(values)
    is_carried = BACKENDS[policy.backend].is_remote and policy.backend != job.kind
    needs = {
        "retries": policy.retries,
        "a rate limit": job.min_start_interval,
        "pause_after_failures": policy.pause_after_failures,
        "stuck_after": policy.stuck_after,
        '"after"': parent_in(values["schedule"]),
        f'a concurrency key on the "{policy.backend}" backend': policy.limit
        and BACKENDS[policy.backend].is_remote,
        f'the "{policy.backend}" backend for a job that is not its own task': is_carried,
    }
    for feature, is_used in needs.items():
        if is_used:
            raise ConfigurationError(
                f'Entry "{name}" uses {feature}, which needs the database scheduler.'
            )
