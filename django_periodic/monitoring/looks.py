"""Lets one node at a time look for alerts, so that one look finds them all, and finds each once."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime

from django_periodic.core.conf import Settings
from django_periodic.core.wording import printable
from django_periodic.models import Entry, Run, UnsentAlert
from django_periodic.store.database.sql import rows, transaction
from django_periodic.store.database.turns import ALERTS, Turn


@dataclass(frozen=True, kw_only=True)
class Alert:
    """One item of `alerts_raised`."""

    kind: str
    entry: Entry | None = None
    run: Run | None = None
    #: The name of the family that it is about. It then has no entry.
    family: str | None = None
    #: What has happened, which is also the subject of its mail, and what there is to add.
    headline: str
    detail: str = ""

    @property
    def summary(self) -> str:
        return printable(f"{self.headline}. {self.detail}".rstrip())


@dataclass
class Look:
    """One node's turn. It collects the alerts that it has raised."""

    settings: Settings
    now: datetime
    is_mailed: bool
    alerts: list[Alert] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.cutoff = self.now - self.settings.overdue_after
        self._turn = Turn(ALERTS, self.settings.dead_after)

    def begin(self) -> bool:
        """Take the turn, unless another node has it."""
        return self._turn.take(self.now)

    def end(self) -> None:
        self._turn.end(self.now)

    @contextmanager
    def raising(self, *, only_by_mail: bool = False) -> Iterator[list[Alert]]:
        """Open a transaction. The alerts that are added to the list are raised if it commits."""
        raised: list[Alert] = []
        with transaction():
            self._turn.renew(self.now)
            yield raised
            if self.is_mailed and raised:
                rows(UnsentAlert).bulk_create(map(self._unsent, raised))
        self.alerts += [] if only_by_mail else raised

    def _unsent(self, alert: Alert) -> UnsentAlert:
        return UnsentAlert(
            kind=alert.kind,
            entry_id=alert.entry.pk if alert.entry else None,
            run_id=alert.run.pk if alert.run else None,
            headline=printable(alert.headline),
            summary=alert.summary,
            mail_from=self.now,
        )
