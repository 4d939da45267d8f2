"""The scheduler that keeps its state in a shelve file."""

import logging
import os
import pickle
import shelve
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from django_periodic.beat.locks import exclusive
from django_periodic.beat.scheduler import Scheduler
from django_periodic.core.conf import get_settings
from django_periodic.errors import ConfigurationError

logger = logging.getLogger("django_periodic")

FORMAT_VERSION = 1
#: What the dbm modules add to a shelf's name.
_SUFFIXES = ("", ".db", ".dat", ".dir", ".pag")
_ENTRY_KEYS = {
    "next_run_at",
    "delay_ms",
    "claimed_through",
    "planned_grid",
    "last_run",
    "waiting",
    "saved_at",
}


class PersistentScheduler(Scheduler):
    """Runs the declared entries on one node, with no tables."""

    def __init__(self, *, schedule_filename: str | Path | None = None, **options: Any) -> None:
        settings = options.get("settings") or get_settings()
        self.schedule_filename = Path(schedule_filename or settings.schedule_file).absolute()
        self._lock = ExitStack()
        super().__init__(**options)

    @property
    def info(self) -> str:
        return str(self.schedule_filename)

    def setup_schedule(self) -> None:
        with ExitStack() as lock:
            lock.enter_context(exclusive(self._file(".lock"), f"the schedule file {self.info}"))
            self._timetable.restored = self._load()
            super().setup_schedule()
            try:
                self._save()  # from here on, downtime counts as missed time
            except OSError as error:
                raise ConfigurationError(f"Cannot write {self.info}: {error}") from error
            self._lock = lock.pop_all()

    def sync(self) -> None:
        self._save()

    def close(self) -> None:
        with self._lock:
            super().close()

    def _file(self, suffix: str) -> Path:
        return Path(f"{self.schedule_filename}{suffix}")

    def _files(self) -> list[Path]:
        return [path for path in map(self._file, _SUFFIXES) if path.is_file()]

    def _load(self) -> dict[str, dict[str, Any]]:
        if not self._files():
            return {}
        try:
            with shelve.open(str(self.schedule_filename), "r") as shelf:
                state = shelf["django_periodic"]
            if state["version"] <= FORMAT_VERSION:
                if not all(entry.keys() >= _ENTRY_KEYS for entry in state["entries"].values()):
                    raise ValueError("an entry's state is incomplete")
                return dict(state["entries"])
        except PermissionError as error:
            raise ConfigurationError(f"Cannot read {self.info}: {error}") from error
        except Exception as error:  # unpickling damaged data can raise anything
            self._set_aside(error)
            return {}
        raise ConfigurationError(
            f"{self.info} has format {state['version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade, or choose another file with --schedule."
        )

    def _set_aside(self, error: Exception) -> None:
        mark = f".unreadable-{self.clock.now():%Y%m%dT%H%M%S.%f}"
        kept = [path.rename(f"{path}{mark}") for path in self._files()]
        logger.error(
            "%s cannot be read (%r). It is set aside as %s, and entries start afresh.",
            self.info,
            error,
            ", ".join(map(str, kept)),
        )

    def _save(self) -> None:
        """Write a new shelf and move it into place, since dbm files do not survive a crash."""
        state = {"version": FORMAT_VERSION, "entries": self._timetable.export(self.clock.now())}
        folder = self.schedule_filename.parent
        with tempfile.TemporaryDirectory(prefix=".periodic-", dir=folder) as scratch:
            draft = Path(scratch, "shelf")
            with shelve.open(str(draft), "n", protocol=pickle.DEFAULT_PROTOCOL) as shelf:
                shelf["django_periodic"] = state
            suffixes = [s for s in _SUFFIXES if Path(f"{draft}{s}").exists()]
            # dbm.dumb keeps the one value's length in a second file. Too great a length does no
            # harm, so that file moves first when the value has grown, and last when it has shrunk.
            if ".dat" in suffixes and _size(Path(f"{draft}.dat")) > _size(self._file(".dat")):
                suffixes.reverse()
            for suffix in suffixes:
                with Path(f"{draft}{suffix}").open("r+b") as file:
                    os.fsync(file.fileno())
                Path(f"{draft}{suffix}").replace(self._file(suffix))
        # Files that a Python with another dbm module wrote would be opened in place of these.
        for suffix in set(_SUFFIXES[1:]).difference(suffixes):
            if self._file(suffix).is_file():
                self._file(suffix).replace(self._file(f"{suffix}.superseded"))


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
