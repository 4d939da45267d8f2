"""Refreshes all families from time to time, on one node and beside its loop."""

import logging
import math
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from django.db import connections

from django_periodic.core import tuning
from django_periodic.core.declarations import Declarations
from django_periodic.core.families import FamilyDeclaration
from django_periodic.core.logs import Throttle
from django_periodic.core.wording import printable, sentences
from django_periodic.models import Family, Token
from django_periodic.schedules import format_duration
from django_periodic.store.base import StoreContext
from django_periodic.store.database import incidents, sql, turns
from django_periodic.store.database.batches import in_ascii, outage_errors
from django_periodic.store.database.edits import plan_in_this_thread
from django_periodic.store.database.families import (
    Departures,
    Refresh,
    describe_error,
    members,
    note_declared,
)
from django_periodic.store.database.membership import Membership
from django_periodic.store.database.turns import Turn, TurnLostError

logger = logging.getLogger("django_periodic")


class Refresher:
    """Only a node whose declarations rule refreshes, or two versions would undo each other."""

    def __init__(self, context: StoreContext, node: Membership, declared: Declarations) -> None:
        self._context, self._clock, self._node = context, context.clock, node
        self._settings, self._families = context.settings, declared.families
        self._turn = Turn(turns.REFRESH, context.settings.dead_after)
        self._complaints, self._is_closed = Throttle(), False
        self._thread: threading.Thread | None = None
        #: How many turns have ended that planned entries. A calendar may have changed meanwhile.
        self.turns_with_plans, self._has_planned = 0, False
        #: The family whose objects are being read, and when the last batch of them came.
        self._reading, self._moved_at = "", 0.0
        self.refresh_soon()

    @property
    def is_busy(self) -> bool:
        return self._due_at == math.inf or self.due_in() <= 0

    def refresh_soon(self) -> None:
        """Have the next step refresh, however lately another node has."""
        self._due_at, self._is_forced = self._clock.monotonic(), True

    def due_in(self) -> float:
        left = self._due_at - self._clock.monotonic()
        return left if self._families or left <= 0 else math.inf  # otherwise not worth waking for

    def step(self) -> None:
        self._wait(
            self._settings.refresh_every if self._node.is_ruling else self._settings.heartbeat
        )
        if not self._node.is_ruling:
            self._is_forced = True
        elif self._families or sql.rows(Family).exists():
            self._due_at = math.inf
            if self._context.is_stepped:
                self._take_turn()
            else:
                self._thread = threading.Thread(
                    target=self._work, name="periodic-refresh", daemon=True
                )
                self._thread.start()

    def keep_turn(self) -> None:
        """Call this at each heartbeat, since `for_each` may take longer than the lease."""
        self._turn.keep(self._clock.now())
        self._report_if_stuck()

    def close(self) -> None:
        """Have a refresh stop after its batch, so that it gives up the turn."""
        self._is_closed = True
        if self._thread:
            self._thread.join(1)

    def _report_if_stuck(self) -> None:
        """Store an error for a `for_each` that hangs, since no family is refreshed meanwhile."""
        name, patience = self._reading, self._settings.overdue_after
        if name and self._clock.monotonic() - self._moved_at > patience.total_seconds():
            error = (
                f"for_each has made no progress for over {format_duration(patience)} on "
                f"{in_ascii(self._node.label)}. No family is refreshed until it does, or until "
                "that node is restarted."
            )
            unreported = sql.rows(Family).filter(name=name).exclude(error=error)
            if sql.update_free_rows(unreported, error=error):
                logger.error("Family %r: %s", name, error)

    def _wait(self, pause: timedelta) -> None:
        self._due_at = self._clock.monotonic() + pause.total_seconds()

    def _work(self) -> None:
        try:
            self._take_turn()
        except Exception as error:
            if self._complaints.allows(type(error)):
                logger.warning("Could not refresh the families; trying again: %s", error)
        finally:
            connections.close_all()

    def _take_turn(self) -> None:
        pause = min(self._settings.heartbeat, self._settings.refresh_every)
        try:
            if self._turn.take(self._clock.now()):
                try:
                    pause = self._refresh_if_due()
                except TurnLostError:
                    logger.info("This node has left a refresh of the families to another.")
                finally:
                    with suppress(*outage_errors()):
                        self._turn.end(self._clock.now())
        finally:
            self.turns_with_plans += self._has_planned
            self._has_planned = False
            self._wait(pause)
            self._context.wake()

    def _refresh_if_due(self) -> timedelta:
        """Return the time until the next refresh, which all nodes share."""
        every, began = self._settings.refresh_every, self._clock.monotonic()
        shared = sql.rows(Token, [turns.NEXT_REFRESH])
        due_at = shared.values_list("ready_at", flat=True).first()
        left = due_at - self._clock.now() if due_at else timedelta()
        # One that is further off is from a clock that has been set back.
        if not self._is_forced and timedelta() < left <= max(every, timedelta(hours=6)):
            return min(left, every)
        self._refresh()
        self._is_forced = False
        took = timedelta(seconds=self._clock.monotonic() - began)
        pause = max(every, took / tuning.REFRESH_SHARE - took)
        with sql.transaction():
            Token(id=turns.NEXT_REFRESH, ready_at=self._clock.now() + pause).save(using=shared.db)
        return pause

    def _refresh(self) -> None:
        """Add parents before their dependents, and retire them after, so that no link breaks."""
        followed = [self._follow(family) for family in self._families.values()]
        aliases = [alias for family in self._families.values() for alias in family.aliases]
        dropped = sql.rows(Family).exclude(name__in=list(self._families))
        for name in list(dropped.values_list("name", flat=True)):
            own = sql.rows(Family).filter(name=name)
            if name not in aliases:
                own.update(retired=True, error="")
                Departures([name]).retire(self._keep_alive)
            if not members([name]).exists():
                own.delete()
        for finish in reversed(followed):
            finish()

    def _follow(self, family: FamilyDeclaration) -> Callable[[], None]:
        """Create and update the family's members, and return what retires those that have gone."""
        row = note_declared(family)
        row.update(job=family.template["job"], schedule=family.template["schedule"], retired=False)
        refresh, failure = Refresh(family, self._families, plan=self._plan), ""
        self._moved_at, self._reading = self._clock.monotonic(), family.name
        try:
            refresh.follow_objects(self._keep_alive)
        except TurnLostError:
            raise
        except (Exception, SystemExit) as error:
            failure = sentences(f"for_each failed, so nothing was retired. {describe_error(error)}")
            if self._complaints.allows(family.name):
                logger.exception("Family %r could not be refreshed.", family.name)
        finally:
            self._reading = ""

        def finish() -> None:
            if not failure and (count := refresh.departures.retire(self._keep_alive)):
                incidents.note_departures(family.name, count, self._clock.now())
            if refresh.problem and self._complaints.allows(family.name):
                logger.error("Family %r: %s", family.name, printable(refresh.problem))
            row.update(
                refreshed_at=self._clock.now(),
                error=in_ascii(printable(failure or refresh.problem)),
            )

        return finish

    def _plan(self, ids: list[int]) -> None:
        self._has_planned = True
        plan_in_this_thread(ids, self._clock.now())

    def _keep_alive(self) -> None:
        if self._is_closed or not self._node.is_ruling:
            raise TurnLostError
        self._moved_at = self._clock.monotonic()
        self._turn.renew(self._clock.now())
