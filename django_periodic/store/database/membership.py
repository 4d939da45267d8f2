"""This node among the others: its heartbeat, who is alive, and what only the others know."""

import os
import secrets
import socket
from datetime import datetime
from operator import itemgetter
from typing import Any

from django_periodic.core import tuning
from django_periodic.core.backends import BACKENDS
from django_periodic.core.declarations import Declarations
from django_periodic.core.discovery import all_jobs
from django_periodic.core.queues import QueueSet
from django_periodic.engine.planning import EntryState
from django_periodic.models import Entry, Node
from django_periodic.models.edits import LATER_FIELDS
from django_periodic.models.node import names_in, queues_in
from django_periodic.store.base import StoreContext
from django_periodic.store.database import entries, sql
from django_periodic.store.database.batches import in_ascii
from django_periodic.store.database.clocks import SharedClock
from django_periodic.store.database.deployments import DeployedCode
from django_periodic.store.database.dialect import marks
from django_periodic.store.database.sql import rows
from django_periodic.store.database.uptime import UptimeLog


def live_node_ids(now: datetime) -> set[int]:
    return set(rows(Node).filter(alive_until__gt=now).values_list("id", flat=True))


class Membership:
    """Keeps this node's lease, and says when it may take another node for dead."""

    def __init__(self, context: StoreContext, declared: Declarations) -> None:
        self._settings, self._clock = context.settings, context.clock
        self._backends = context.backends
        self._lease = context.settings.dead_after.total_seconds()
        self.id = secrets.randbits(62) + 1
        self.label = f"{socket.gethostname()}:{os.getpid()}"
        self._started_at = self._clock.now()
        self._shared_clock, self._code = SharedClock(context), DeployedCode(declared)
        self._uptime = UptimeLog(self.id, context.settings)
        self._live: set[int] = set()
        #: The jobs that any live node knows.
        self.known_jobs = frozenset(all_jobs())
        #: The queues that any live node serves.
        self.served_queues = QueueSet.of(context.settings.queues)
        #: The jobs and the backends that another live node knows, and this one does not.
        self._foreign: dict[str, list[str]] = {"job": [], "backend": []}
        #: For each policy that a later release has added, the condition that an entry lacks it.
        self._unknown_policies: list[str] = []
        self._beat_at: float | None = None
        #: Until when the last heartbeat keeps this node alive.
        self.lease_end: datetime | None = None
        self._judges_from = self._clock.monotonic()
        self._has_rejoined = self._met_outage = False

    @property
    def has_joined(self) -> bool:
        return self._beat_at is not None

    @property
    def is_ruling(self) -> bool:
        """Whether this node's declarations are the ones that the entries follow."""
        return self._code.is_ruling

    def heartbeat_in(self) -> float:
        """Return the seconds until the next heartbeat is due."""
        if self._beat_at is None:
            return 0
        return self._beat_at + self._settings.heartbeat.total_seconds() - self._clock.monotonic()

    @property
    def may_judge_others(self) -> bool:
        """Whether silence means death. What kept this node from the database may have kept all."""
        is_in_grace = self._clock.monotonic() < self._judges_from
        return not (is_in_grace or self._met_outage or self._has_lapsed())

    def note_outage(self) -> None:
        self._met_outage = True

    def ensure_joined(self) -> None:
        """Join before claiming anything, and again after a freeze, an outage or a clock step."""
        step = self._shared_clock.step()
        if self._met_outage:
            self._find_unknown_policies()  # the error may be that a migration was reversed
        # Once only: a node whose ticks all fail must not go on looking alive.
        must_rejoin = self._has_lapsed(step) and not (self._has_rejoined and self._met_outage)
        if self._beat_at is None or step > tuning.CLOCK_STEP or must_rejoin:
            self.beat(step)
            self._has_rejoined = True

    def beat(self, clock_step: float = 0) -> None:
        """Write a heartbeat, and catch up with the other nodes."""
        has_lapsed, began = self._has_lapsed(clock_step), self._clock.monotonic()
        now = self._shared_clock.read()
        if self._beat_at is None:
            self._code.register(now)
            self._judges_from = began + self._lease - sql.dialect().uptime()
        self._write_heartbeat(now)
        # A run of short outages must not put recovery off for ever, so they start one grace only.
        if has_lapsed or (self._met_outage and began >= self._judges_from):
            self._judges_from = self._clock.monotonic() + self._lease
        self._met_outage = self._has_rejoined = False
        records = self._code.read_all()
        self._shared_clock.undo_rollback(records, self._code.id, now)
        self._code.apply_if_ruling(self._look_around(now), records, now)
        self._beat_at = began  # the lease counts from the start, however long the rest took

    def stay_alive(self) -> None:
        """Write a heartbeat, and do nothing else."""
        self._beat_at = self._clock.monotonic()
        self._write_heartbeat(self._clock.now())

    def leave(self) -> None:
        if self.has_joined:
            self._beat_at = None
            self._uptime.extend(self._clock.now())
            _remove(rows(Node, [self.id]))

    def is_foreign(self, job: str, backend: str) -> bool:
        return job in self._foreign["job"] or backend in self._foreign["backend"]

    def entry_filter(self) -> tuple[str, list[Any]]:
        """Return the conditions, and their parameters, that pass over other nodes' entries."""
        known = (f"AND {column} NOT IN ({marks(n)})" for column, n in self._foreign.items() if n)
        conditions = [*known, *self._unknown_policies]
        return " ".join(conditions), [name for names in self._foreign.values() for name in names]

    def own_entries(self, found: list[EntryState]) -> list[EntryState]:
        """Drop the entries that belong to a node which has joined since the last heartbeat."""
        route = itemgetter("job", "backend")
        routes = {route(entry.fields) for entry in found}
        if all(job in all_jobs() and backend in ("", *BACKENDS) for job, backend in routes):
            return found
        self._look_around(self._clock.now())
        return [entry for entry in found if not self.is_foreign(*route(entry.fields))]

    def _has_lapsed(self, clock_step: float = 0) -> bool:
        """Whether this node has been silent for most of its lease."""
        now = self._clock.monotonic()
        silence = 0 if self._beat_at is None else now - self._beat_at + clock_step
        return silence > self._lease * tuning.LAPSED_SHARE

    def _write_heartbeat(self, now: datetime) -> None:
        backends = self._backends
        problems = filter(None, [self._shared_clock.skew, *backends.problems, *backends.warnings])
        lease_end = now + self._settings.dead_after
        state = {
            "last_tick_at": now,
            "alive_until": lease_end,
            "load": len(self._backends.active),
            "problem": in_ascii("\n".join(problems)),
        }
        if not rows(Node, [self.id]).update(**state):  # it is new, or was taken for dead
            node = Node(id=self.id, host=socket.gethostname(), pid=os.getpid(), **state)
            node.started_at = self._started_at
            node.deployment, node.concurrency = self._code.id, self._settings.concurrency
            node.jobs, node.backends = sorted(all_jobs()), [*BACKENDS]
            node.queues = self._settings.queues
            rows(Node).bulk_create([node])
        self.lease_end = lease_end
        self._uptime.extend(now)

    def _look_around(self, now: datetime) -> set[int]:
        """Learn who is alive and what they know. Return the deployments that they carry."""
        self._find_unknown_policies()
        nodes = sql.select(Node, ("id", "deployment", "alive_until"), sql.ALL_ROWS)
        live = {pk: deployment for pk, deployment, until in nodes if until > now or pk == self.id}
        if live.keys() != self._live:
            known = list(rows(Node, live).values_list("jobs", "backends", "queues"))
            self._foreign = {
                "job": sorted(names_in(jobs for jobs, *_ in known) - all_jobs().keys()),
                "backend": sorted(names_in(names for _, names, _ in known) - BACKENDS.keys()),
            }
            self.known_jobs = frozenset((*all_jobs(), *self._foreign["job"]))
            self.served_queues = queues_in(queues for *_, queues in known)
            entries.replan_broken()
            self._live = set(live)
        if (dead := [pk for pk, *_ in nodes if pk not in live]) and self.may_judge_others:
            _remove(rows(Node, dead).filter(alive_until__lte=now))
        return set(live.values())

    def _find_unknown_policies(self) -> None:
        columns, dialect = sql.columns_in(Entry), sql.dialect()
        later = {name for name in columns if f"{name}_unplanned" in columns} - {*LATER_FIELDS}
        self._unknown_policies = [
            f"AND COALESCE(CAST({name} AS {dialect.text_type}), '') = ''"
            for name in map(dialect.connection.ops.quote_name, sorted(later))
        ]


def _remove(nodes: Any) -> None:
    with sql.transaction():
        rows(Node, sql.lock_ids(nodes)).delete()
