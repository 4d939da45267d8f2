"""This node among the others: its heartbeat, its clock, and whose declarations rule."""

import json
import logging
import os
import secrets
import socket
from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from django_periodic.clock import CorrectedClock
from django_periodic.core.conf import Settings
from django_periodic.core.declarations import fields_to_json
from django_periodic.core.discovery import all_jobs
from django_periodic.core.planning import TOLERATED_SETBACK
from django_periodic.core.tickets import stable_number
from django_periodic.store import nodes, plans, sessions, setbacks
from django_periodic.store.reconciling import reconcile

logger = logging.getLogger("django_periodic")

#: A step of the wall clock, in seconds, that makes the node ask the database for the time.
_STEP = 0.02
#: SQLite tells the time in milliseconds.
_PRECISION = timedelta(milliseconds=2)
_WORTH_A_WARNING = timedelta(seconds=1)


class _BusyError(Exception):
    """Rolls back a reconciliation that met somebody's lock."""


class Membership:
    def __init__(
        self, settings: Settings, clock: CorrectedClock, declared: Mapping[str, Mapping[str, Any]]
    ) -> None:
        self._settings, self._clock, self._declared = settings, clock, declared
        self.id = secrets.randbits(62) + 1
        self.label = f"{socket.gethostname()}:{os.getpid()}"
        code = {name: fields_to_json(values) for name, values in declared.items()}
        self._deployment = stable_number(json.dumps(code, sort_keys=True))
        self._started_at = clock.now()
        self._has_reconciled = False
        self._live: set[int] = set()
        #: Jobs that another live node knows, and this one does not.
        self.foreign_jobs: list[str] = []
        self._skew = ""
        self._clock_gap: float | None = None
        self._beat_at: float | None = None
        self._latest_time: datetime | None = None
        self._judges_from = self._clock.monotonic()
        self._has_rejoined = False

    @property
    def heartbeat_in(self) -> float:
        if self._beat_at is None:
            return 0
        return self._beat_at + self._settings.heartbeat.total_seconds() - self._clock.monotonic()

    @property
    def may_judge_others(self) -> bool:
        """What kept this node from the database may have kept the others from it too."""
        return not self._note_lapse() and self._clock.monotonic() >= self._judges_from

    def prepare_for_tick(self) -> None:
        """Join before claiming anything; again after a freeze, an outage or a step of the clock."""
        gap = self._clock.base.now().timestamp() - self._clock.monotonic()
        step = abs(gap - self._clock_gap) if self._clock_gap is not None else 0
        has_lapsed = self._note_lapse(step)
        # Once only: a node whose ticks all fail must not go on looking alive.
        if self._beat_at is None or step > _STEP or (has_lapsed and not self._has_rejoined):
            self._renew(load=0, problems=[])
            self._has_rejoined = True
        self._clock_gap = gap

    def beat(self, load: int, problems: list[str]) -> None:
        self._renew(load, problems)
        self._has_rejoined = False

    def note_completed_tick(self) -> None:
        self._has_rejoined = False

    def leave(self) -> None:
        if self._beat_at is not None:
            nodes.remove([self.id])

    def _note_lapse(self, clock_step: float = 0) -> bool:
        """Whether it has been silent for most of its lease. If so, the others get a new one."""
        lease = self._settings.dead_after.total_seconds()
        silence = self._settings.heartbeat.total_seconds() - self.heartbeat_in + clock_step
        if has_lapsed := self._beat_at is not None and silence > lease * 0.75:
            self._judges_from = self._clock.monotonic() + lease
        return has_lapsed

    def _renew(self, load: int, problems: list[str]) -> None:
        self._note_lapse()
        began = self._clock.monotonic()  # the lease counts from here, however long the rest takes
        now = self._read_shared_clock()
        state = {
            "last_tick_at": now,
            "alive_until": now + self._settings.dead_after,
            "load": load,
            "problem": "\n".join(filter(None, [self._skew, *problems])),
        }
        identity = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "started_at": self._started_at,
            "concurrency": self._settings.concurrency,
            "jobs": sorted(all_jobs()),
            "deployment": self._deployment,
        }
        if self._beat_at is None:
            sessions.require_tables()
            nodes.register(self._deployment, now)
        nodes.renew(self.id, state, identity)
        sightings = nodes.sightings()
        self._recover_from_setback(sightings, now)
        self._follow_ruling_code(self.look_around(now), sightings, now)
        self._beat_at = began

    def look_around(self, now: datetime) -> list[nodes.Peer]:
        """The live nodes, this one among them."""
        peers = nodes.peers()
        live = [peer for peer in peers if peer.alive_until > now or peer.id == self.id]
        if (ids := {peer.id for peer in live}) != self._live:
            others = ids - {self.id}
            self.foreign_jobs = sorted(nodes.jobs_of(others) - all_jobs().keys()) if others else []
            plans.recheck_broken()
            self._live = ids
        if self.may_judge_others and (dead := {peer.id for peer in peers} - ids):
            nodes.remove(dead, dead_by=now)
        return live

    def _read_shared_clock(self) -> datetime:
        """Ask the database for the time, and correct this node's clock if it disagrees."""
        base = self._clock.base
        asked = base.now()
        shared = base.shared_now(sessions.database_now)
        answered = base.now()
        least, most = shared - answered, shared - asked + _PRECISION
        if least <= timedelta() <= most and abs(self._clock.offset) <= most - least:
            self._clock.offset = timedelta()
        elif not least <= self._clock.offset <= most:
            self._clock.offset = least  # the bound that can make a run late, but never early
        skew = ""
        if abs(offset := self._clock.offset) > _WORTH_A_WARNING:
            side = "behind" if offset > timedelta() else "ahead of"
            skew = f"Its clock is {abs(offset).total_seconds():.1f}s {side} the database's."
        if skew and not self._skew:
            logger.warning("This node goes by the database's time. %s", skew)
        self._skew = skew
        return shared

    def _recover_from_setback(self, sightings: dict[int, nodes.Sighting], now: datetime) -> None:
        ahead = [
            pk for pk, seen in sightings.items() if seen.last_seen_at > now + TOLERATED_SETBACK
        ]
        # Its own memory counts too: it may have planned ahead after another node set things right.
        latest = max([self._latest_time or now, *(sightings[pk].last_seen_at for pk in ahead)])
        if latest > now + TOLERATED_SETBACK and not self._undo_future(latest):
            return  # the next heartbeat tries again
        self._latest_time = now
        own = sightings.get(self._deployment)
        if ahead or (own and now - own.last_seen_at > timedelta(minutes=1)):
            nodes.mark_seen([self._deployment, *ahead], now)

    def _undo_future(self, latest: datetime) -> bool:
        """False if some of it is left."""
        read_clock = partial(self._clock.base.shared_now, sessions.database_now)
        if latest <= (now := read_clock()) + TOLERATED_SETBACK:
            return False  # it was this node's reading that was old
        nodes.cut_leases(now + TOLERATED_SETBACK, now + self._settings.dead_after)
        setbacks.recall_runs(read_clock)
        if count := setbacks.replan_entries(read_clock):
            logger.warning("The clock was set far back; planning %d entries afresh.", count)
        return not setbacks.is_anything_ahead(read_clock())

    def _follow_ruling_code(
        self, live: list[nodes.Peer], sightings: dict[int, nodes.Sighting], now: datetime
    ) -> None:
        """Of the declarations that live nodes carry, the set first seen most recently rules."""
        if (own := sightings.get(self._deployment)) is None:  # the table was emptied
            nodes.register(self._deployment, now)
            return
        carried = {peer.deployment for peer in live} & sightings.keys()
        if any((sightings[pk].rank, pk) > (own.rank, self._deployment) for pk in carried):
            return
        if own.is_applied and self._has_reconciled:
            return
        try:
            with sessions.transaction():
                if not (
                    nodes.take_turn_to_apply(self._deployment) and reconcile(self._declared, now)
                ):
                    raise _BusyError
        except _BusyError:
            return  # the next heartbeat tries again
        self._has_reconciled = True
