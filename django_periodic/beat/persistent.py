"""The scheduler that keeps its state in a shelve file."""

from pathlib import Path
from typing import Any

from django_periodic.beat.scheduler import Scheduler
from django_periodic.core.conf import get_settings
from django_periodic.store.base import Store, StoreContext
from django_periodic.store.shelf import ShelfStore


class PersistentScheduler(Scheduler):
    """Runs the declared entries on one node, with no tables. `sync()` writes the file."""

    def __init__(self, *, schedule_filename: str | Path | None = None, **options: Any) -> None:
        settings = options.get("settings") or get_settings()
        self.schedule_filename = Path(schedule_filename or settings.schedule_file).absolute()
        super().__init__(**options)

    @property
    def info(self) -> str:
        return str(self.schedule_filename)

    def _make_store(self, context: StoreContext) -> Store:
        return ShelfStore(context, self.schedule_filename)
