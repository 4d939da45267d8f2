"""Lets one node at a time do a piece of work that needs no more than one."""

import threading
from datetime import datetime, timedelta

from django.db.models import Q

from django_periodic.models import Token
from django_periodic.store.database.sql import rows, transaction

#: The keys of the `Token` rows that stand for turns. No job's digest is negative.
ALERTS, REFRESH, NEXT_REFRESH = -1, -2, -3


class TurnLostError(Exception):
    """This node was held up for so long that another has taken the turn."""


class Turn:
    """A lease on one `Token`, whose time says until when some node has the turn."""

    def __init__(self, key: int, lease: timedelta) -> None:
        self._key, self._lease = key, lease
        self._until: datetime | None = None
        self._is_held, self._lock = False, threading.RLock()

    def take(self, now: datetime) -> bool:
        """Take the turn, unless another node has it."""
        self._until = now + self._lease
        # One that ends further off than any turn lasts is from a clock that has been set back.
        is_free = Q(ready_at__lte=now) | Q(ready_at__gt=self._until + timedelta(hours=1))
        if not rows(Token, [self._key]).exists():
            rows(Token).bulk_create([Token(id=self._key, ready_at=now)], ignore_conflicts=True)
        with transaction():
            is_taken = bool(rows(Token, [self._key]).filter(is_free).update(ready_at=self._until))
        self._is_held = is_taken
        return is_taken

    def renew(self, now: datetime) -> None:
        """Have the lease count from now, or raise `TurnLostError`."""
        if not self._move_end(now + self._lease):
            raise TurnLostError

    def keep(self, now: datetime) -> None:
        """Renew the lease from another thread, if the one that took it still has it."""
        if self._lock.acquire(blocking=False):  # or else that thread is renewing or ending it
            try:
                if self._is_held:
                    self._move_end(now + self._lease)
            finally:
                self._lock.release()

    def end(self, now: datetime) -> None:
        with self._lock:
            self._is_held = False
            self._move_end(now)

    def _move_end(self, until: datetime) -> bool:
        with self._lock, transaction():
            ours = rows(Token, [self._key]).filter(ready_at=self._until)
            if is_ours := bool(ours.update(ready_at=until)):
                self._until = until
        return is_ours
