"""Lets one node at a time look for alerts, so that one look finds them all, and finds each once."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from django.db.models import Q

from django_periodic.core.conf import Settings
from django_periodic.core.wording import printable
from django_periodic.models import Entry, Run, Token, UnsentAlert
from django_periodic.store.database.sql import rows, transaction

#: The key of the `Token` that says until when a node has the turn. No job's digest is negative.
_TURN = -1


@dataclass(frozen=True, kw_only=True)
class Alert:
    """One item of `alerts_raised`."""

    kind: str
    entry: Entry | None = None
    run: Run | None = None
    #: What has happened, which is also the subject of its mail, and what there is to add.
    headline: str
    detail: str = ""

    @property
    def summary(self) -> str:
        return printable(f"{self.headline}. {self.detail}".rstrip())


class TurnLostError(Exception):
    """This node was held up for so long that another has taken the turn."""


@dataclass
class Look:
    """One node's turn. It collects the alerts that it has raised."""

    settings: Settings
    now: datetime
    is_mailed: bool
    alerts: list[Alert] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.cutoff = self.now - self.settings.overdue_after
        self._until = self.now + self.settings.dead_after

    def begin(self) -> bool:
        """Take the turn, unless another node has it."""
        # One that ends further off than any turn lasts is from a clock that has been set back.
        is_free = Q(ready_at__lte=self.now) | Q(ready_at__gt=self._until + timedelta(hours=1))
        if not rows(Token, [_TURN]).exists():
            rows(Token).bulk_create([Token(id=_TURN, ready_at=self.now)], ignore_conflicts=True)
        with transaction():
            return bool(rows(Token, [_TURN]).filter(is_free).update(ready_at=self._until))

    def end(self) -> None:
        self._move_end(self.now)

    @contextmanager
    def raising(self, *, only_by_mail: bool = False) -> Iterator[list[Alert]]:
        """Open a transaction. The alerts that are added to the list are raised if it commits."""
        raised: list[Alert] = []
        with transaction():
            if not self._move_end(self._until):
                raise TurnLostError
            yield raised
            if self.is_mailed and raised:
                rows(UnsentAlert).bulk_create(map(self._unsent, raised))
        self.alerts += [] if only_by_mail else raised

    def _move_end(self, until: datetime) -> bool:
        with transaction():
            return bool(rows(Token, [_TURN]).filter(ready_at=self._until).update(ready_at=until))

    def _unsent(self, alert: Alert) -> UnsentAlert:
        return UnsentAlert(
            kind=alert.kind,
            entry_id=alert.entry.pk if alert.entry else None,
            run_id=alert.run.pk if alert.run else None,
            headline=printable(alert.headline),
            summary=alert.summary,
            mail_from=self.now,
        )
