"""The declared entries and their waiting runs, for the schedulers that have no tables."""

import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from django_periodic.core.discovery import get_job
from django_periodic.core.last_run import LastRun
from django_periodic.core.planning import MOST_CAUGHT_UP, TOLERATED_SETBACK, Plan
from django_periodic.core.policies import Backend
from django_periodic.core.statuses import Status
from django_periodic.core.tickets import HELD, Rival, Ticket
from django_periodic.errors import ConfigurationError
from django_periodic.worker.gate import REPLACED, Gate, Moment
from django_periodic.worker.logs import log_run
from django_periodic.worker.worker import Worker

logger = logging.getLogger("django_periodic")

_KEPT = ("next_run_at", "delay_ms", "claimed_through", "planned_grid")


def _refuse_what_needs_tables(name: str, values: Mapping[str, Any]) -> None:
    job = get_job(values["job"])
    policy = job.policy(values)
    is_carried = policy.backend in (Backend.CELERY, Backend.TASKS) and policy.backend != job.kind
    needs = {
        "retries": policy.retries,
        "a rate limit": job.spacing,
        "pause_after_failures": policy.pause_after_failures,
        f'the "{policy.backend}" backend for a job that is not its own task': is_carried,
    }
    for feature, is_used in needs.items():
        if is_used:
            raise ConfigurationError(
                f'Entry "{name}" uses {feature}, which needs the database scheduler.'
            )


class Timetable:
    def __init__(self) -> None:
        self.plans: dict[int, Plan] = {}
        self.last_runs: dict[int, LastRun] = defaultdict(LastRun)
        self.waiting: list[Ticket] = []
        #: State from `export`, by entry name, for `declare` to go on from.
        self.restored: dict[str, dict[str, Any]] = {}
        self._serial_numbers = itertools.count(1)
        self._latest_time: datetime | None = None

    def declare(self, declared: Mapping[str, Mapping[str, Any]], now: datetime) -> None:
        for number, (name, values) in enumerate(declared.items(), start=1):
            _refuse_what_needs_tables(name, values)
            plan = self.plans[number] = Plan(dict(values), number)
            if state := self.restored.pop(name, None):
                self._restore(plan, state)
            for record in plan.replan(now):
                log_run(record)

    def _restore(self, plan: Plan, state: Mapping[str, Any]) -> None:
        for name in _KEPT:
            setattr(plan, name, state[name])
        self.last_runs[plan.id] = LastRun(**state["last_run"])
        self._latest_time = state["saved_at"]
        policy = get_job(plan.fields["job"]).policy(plan.fields)
        for scheduled_for, due_at in state["waiting"]:
            ticket = plan.ticket(scheduled_for, policy, due_at - scheduled_for)
            ticket.id, ticket.is_patient = next(self._serial_numbers), True
            self.waiting.append(ticket)

    def export(self, now: datetime) -> dict[str, dict[str, Any]]:
        """Plain state by entry name. An entry that is no longer declared keeps only its past."""
        waiting = defaultdict(list)
        for ticket in self.waiting:
            waiting[ticket.entry_id].append((ticket.scheduled_for, ticket.due_at))
        dormant: dict[str, Any] = {"next_run_at": None, "waiting": [], "saved_at": now}
        states = {name: state | dormant for name, state in self.restored.items()}
        for number, plan in self.plans.items():
            states[plan.fields["name"]] = {
                **{name: getattr(plan, name) for name in _KEPT},
                "last_run": self.last_runs[number].columns(),
                "waiting": waiting[number],
                "saved_at": now,
            }
        return states

    def replan_from_future(self, now: datetime) -> bool:
        """Whether the clock has been set far back, and the entries were planned afresh."""
        latest, self._latest_time = self._latest_time or now, now
        if latest - now <= TOLERATED_SETBACK:
            return False
        logger.warning("The clock was set back by %s; planning all entries afresh.", latest - now)
        for plan in self.plans.values():
            plan.next_run_at = plan.claimed_through = None
            plan.replan(now)
        return True

    def admit(self, due: Iterable[int], moment: Moment, worker: Worker) -> Gate:
        """Claim these entries, and put their runs through the gate with those that wait."""
        rivals: dict[int, list[Rival | Ticket]] = defaultdict(list)
        for ticket in worker.tickets:  # as they stand now: their threads go on changing them
            rivals[ticket.entry_id or 0].append(Rival(ticket.id, Status.RUNNING, 1, 1, False))
        for ticket in self.waiting:
            rivals[ticket.entry_id or 0].append(ticket)
        for number in due:
            self._claim(self.plans[number], moment, has_rivals=number in rivals)
        self._release_held(worker)
        gate = Gate(
            moment=moment,
            rooms=worker.rooms(),
            is_active={number: plan.fields["enabled"] for number, plan in self.plans.items()},
            rivals=rivals,
            tokens={},
        )
        gate.judge(ticket for ticket in self.waiting if ticket.lane != HELD)
        for run_id in gate.replaced:
            worker.halt(run_id, Status.REVOKED, REPLACED)
        for ticket in self.waiting:
            if ticket.id in gate.replaced:
                ticket.end(Status.REVOKED, moment.now, REPLACED)
            log_run(ticket)
        self.waiting = [ticket for ticket in self.waiting if ticket.status == Status.PENDING]
        return gate

    def _claim(self, plan: Plan, moment: Moment, *, has_rivals: bool) -> None:
        if plan.must_wait_for_its_instant(moment.now, has_rivals):
            return
        for ticket in plan.claim(min(moment)):
            ticket.id = next(self._serial_numbers)
            self.waiting.append(ticket)
        if plan.error:
            logger.error("Entry %r is broken: %s", plan.fields["name"], plan.error)
        if has_rivals and len(self.waiting) > MOST_CAUGHT_UP:
            own = [t for t in self.waiting if t.entry_id == plan.id and t.status == Status.PENDING]
            for ticket in own[:-MOST_CAUGHT_UP]:  # memory is all there is, so the line is bounded
                ticket.end(Status.SKIPPED, moment.now, "Too many later runs are waiting.")

    def _release_held(self, worker: Worker) -> None:
        unheld = (t for t in self.waiting if t.lane != HELD and t.status == Status.PENDING)
        under_way = Counter(ticket.entry_id for ticket in (*worker.tickets, *unheld))
        for ticket in self.waiting:
            if ticket.lane == HELD and ticket.status == Status.PENDING:
                if not under_way[ticket.entry_id]:
                    ticket.release()
                under_way[ticket.entry_id] += 1

    def take_back(self, tickets: list[Ticket]) -> None:
        for ticket in tickets:
            ticket.hand_back()
        self.settle(tickets)

    def settle(self, tickets: Iterable[Ticket]) -> None:
        for ticket in tickets:
            if ticket.status == Status.PENDING:
                self.waiting.append(ticket)
            else:
                self.last_runs[ticket.entry_id or 0].note(ticket)
