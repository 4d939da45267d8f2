"""The scheduler whose state is the models."""

from contextlib import AbstractContextManager
from typing import Any

from django_periodic.beat.scheduler import Scheduler
from django_periodic.store.base import Store, StoreContext
from django_periodic.store.database.sql import dialect
from django_periodic.store.database.store import DatabaseStore


class DatabaseScheduler(Scheduler):
    """Runs every entry and call in the tables. Any number of these may run at once."""

    keeps_history = True
    store_name = "The database"

    @property
    def info(self) -> str:
        connection = dialect().connection
        return f'{connection.vendor}, "{connection.alias}" database'

    def parts(self) -> list[AbstractContextManager[Any]]:
        return [dialect().listening(self.wakeup.set)] if self.settings.notify else []

    def should_sync(self) -> bool:
        """Whether an outcome is waiting. Claims need no sync, since they are committed at once."""
        return self._is_sync_old or self._dispatcher.has_outcomes or bool(self._store.unsaved)

    def _make_store(self, context: StoreContext) -> Store:
        return DatabaseStore(context)
