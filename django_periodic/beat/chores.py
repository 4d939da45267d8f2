"""Heartbeat, recovery and pruning, done when they make no run late."""

from collections.abc import Callable

from django_periodic.beat import recovery
from django_periodic.beat.membership import Membership
from django_periodic.beat.outbox import Outbox
from django_periodic.beat.pacing import ELBOW_ROOM, LONGEST_PUT_OFF
from django_periodic.beat.pruner import Pruner
from django_periodic.clock import Clock
from django_periodic.core.conf import Settings
from django_periodic.worker.worker import Worker

#: Seconds between steps of a pruning pass, which leave the database to others.
_BETWEEN_PRUNING_STEPS = 0.02


class Chores:
    def __init__(
        self,
        *,
        settings: Settings,
        clock: Clock,
        node: Membership,
        worker: Worker,
        outbox: Outbox,
        tick_again: Callable[[], None],
    ) -> None:
        self._clock, self._node, self._worker, self._outbox = clock, node, worker, outbox
        self._tick_again = tick_again
        self._heartbeat_patience = min(LONGEST_PUT_OFF, settings.heartbeat.total_seconds() / 2)
        self._pruned_at = clock.monotonic()
        self.pruner = Pruner(settings, clock)
        #: After each heartbeat, and after any error, which may have hidden a commit.
        self.needs_recovery = True

    def do(self, free_for: float) -> float:
        """Use the seconds until the next run; return those until a chore needs a tick."""
        has_room = free_for >= ELBOW_ROOM and not self._worker.is_about_to_start
        if self._node.heartbeat_in <= (0 if has_room else -self._heartbeat_patience):
            self._beat()
        self._recover()
        is_overdue = self._clock.monotonic() - self._pruned_at > LONGEST_PUT_OFF
        if not self.pruner.has_work or has_room or is_overdue:
            self.pruner.step()
            self._pruned_at = self._clock.monotonic()
        waits = [self._node.heartbeat_in if self._node.heartbeat_in > 0 else LONGEST_PUT_OFF]
        return min([*waits, _BETWEEN_PRUNING_STEPS] if self.pruner.has_work else waits)

    def do_while_draining(self) -> None:
        if self._worker.load and self._node.heartbeat_in <= 0:
            self._beat()
        self._recover()

    def _beat(self) -> None:
        self._node.beat(self._worker.load, self._worker.problems)
        self.needs_recovery = True

    def _recover(self) -> None:
        if self.needs_recovery:
            in_hand = {ticket.id for ticket in (*self._worker.tickets, *self._outbox.tickets)}
            if recovery.recover(self._node, in_hand, self._clock.now()):
                self._tick_again()
            self.needs_recovery = False
