"""The memory store, saved to a shelve file so that it outlives a restart."""

import json
import logging
import os
import pickle
import shelve
import shutil
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from django_periodic.core.declarations import Declarations
from django_periodic.core.discovery import get_job
from django_periodic.core.locks import exclusive
from django_periodic.core.statuses import Status
from django_periodic.core.tags import tag, untag
from django_periodic.engine.followups import LastRun
from django_periodic.engine.planning import EntryState
from django_periodic.errors import ConfigurationError
from django_periodic.store.base import StoreContext
from django_periodic.store.memory import MemoryStore

logger = logging.getLogger("django_periodic")

FORMAT_VERSION = 1
#: What the dbm modules add to a shelf's name.
_SUFFIXES = ("", ".db", ".dat", ".dir", ".pag")
_NEVER = datetime.min.replace(tzinfo=UTC)
_PLAN_KEYS = ("next_run_at", "delay_ms", "claimed_through", "planned_grid")
#: These stand beside "last_run", inside which the first release takes no further key.
_LATER_KEYS = ("last_success_at", "last_success_for", "noted_run_count")
_RESUMED_KEYS = ("cursor", "idle_suspensions", "retry_of")
_ENTRY_KEYS = {*_PLAN_KEYS, "last_run", "waiting", "saved_at"}


class ShelfStore(MemoryStore):
    keeps_cursors = True

    def __init__(self, context: StoreContext, path: Path) -> None:
        super().__init__(context)
        self._path, self._lock = path, ExitStack()
        #: The saved state, by name, of the entries that are not declared.
        self._saved: dict[str, dict[str, Any]] = {}

    def open(self, declared: Declarations) -> None:
        self._aliases = declared.aliases
        try:
            with ExitStack() as lock:
                name = f"the schedule file {self._path}"
                lock.enter_context(exclusive(self._file(".lock"), name))
                self._saved = self._load()
                super().open(declared)
                # The first release gave each draft a folder of its own, which a kill left behind.
                for draft in self._path.parent.glob(".periodic-????????"):
                    shutil.rmtree(draft, ignore_errors=True)
                self.save()  # from here on, downtime counts as missed time
                self._lock = lock.pop_all()
        except OSError as error:  # not an outage to sit out, or an empty store would be saved
            raise ConfigurationError(f"Cannot write {self._path}: {error}") from error

    def save(self) -> bool:
        """Write a new shelf and move it into place, since dbm files do not survive a crash."""
        draft = self._path.with_name(f".{self._path.name}.draft") / "shelf"
        shutil.rmtree(draft.parent, ignore_errors=True)  # a kill may have left one
        draft.parent.mkdir()
        with shelve.open(str(draft), "n", protocol=pickle.DEFAULT_PROTOCOL) as shelf:
            shelf["django_periodic"] = {"version": FORMAT_VERSION, "entries": self._export()}
        suffixes = [s for s in _SUFFIXES if Path(f"{draft}{s}").exists()]
        # dbm.dumb keeps the one value's length in a second file. Too great a length does no
        # harm, so that file moves first when the value has grown, and last when it has shrunk.
        if ".dat" in suffixes and _size(Path(f"{draft}.dat")) > _size(self._file(".dat")):
            suffixes.reverse()
        for suffix in suffixes:
            with Path(f"{draft}{suffix}").open("r+b") as file:
                os.fsync(file.fileno())
            Path(f"{draft}{suffix}").replace(self._file(suffix))
        shutil.rmtree(draft.parent)
        # Files that a Python with another dbm module wrote would be opened in place of these.
        for suffix in set(_SUFFIXES[1:]).difference(suffixes):
            if self._file(suffix).is_file():
                self._file(suffix).replace(self._file(f"{suffix}.superseded"))
        return False

    def close(self) -> None:
        self._lock.close()

    def _restore(self, entry: EntryState, names: Sequence[str]) -> None:
        """Take the state that has come furthest, of those saved under its name and its aliases."""
        if not (found := [self._saved.pop(name) for name in names if name in self._saved]):
            return
        state = max(found, key=lambda state: state["claimed_through"] or _NEVER)
        for name in _PLAN_KEYS:
            setattr(entry, name, state[name])
        self._last_runs[entry.id] = _last_run(state)
        self._latest_time = state["saved_at"]
        policy = get_job(entry.fields["job"]).policy(entry.fields)
        for at, due_at in state["waiting"]:
            run = entry.run_for(at, policy, due_at - at, waits=True).but(id=next(self._run_ids))
            if resumed := state.get("resumed", {}).get(at):
                run = run.but(**untag(json.loads(resumed)), expires_at=None)
            self._pending.append(run)

    def _export(self) -> dict[str, dict[str, Any]]:
        """Return plain state by name. An entry that is no longer declared keeps only its past."""
        waiting, now = defaultdict(list), self._context.clock.now()
        resumed: dict[Any, dict[datetime, Any]] = defaultdict(dict)
        for run in self._pending:
            waiting[run.entry_id].append((run.scheduled_for, run.due_at))
            if run.is_resumed:  # as JSON, so that no class of ours is needed to read the file
                fields = {name: getattr(run, name) for name in _RESUMED_KEYS}
                resumed[run.entry_id][run.scheduled_for] = json.dumps(tag(fields))
        dormant: dict[str, Any] = {"next_run_at": None, "waiting": [], "saved_at": now}
        states = {name: state | dormant for name, state in self._saved.items()}
        for entry in self._entries.values():
            last_run = self._last_runs[entry.id]._asdict()
            state = {
                **{name: getattr(entry, name) for name in _PLAN_KEYS},
                **{name: last_run.pop(name) for name in _LATER_KEYS},
                "last_run": last_run,
                "waiting": waiting[entry.id],
                "resumed": resumed[entry.id],
                "saved_at": now,
            }
            # Under its aliases too, so that the older code repeats nothing in a rollback.
            name = entry.fields["name"]
            states |= dict.fromkeys((name, *self._aliases.get(name, ())), state)
        return states

    def _file(self, suffix: str) -> Path:
        return Path(f"{self._path}{suffix}")

    def _load(self) -> dict[str, dict[str, Any]]:
        if not (files := [path for path in map(self._file, _SUFFIXES) if path.is_file()]):
            return {}
        try:
            with shelve.open(str(self._path), "r") as shelf:
                state = shelf["django_periodic"]
            if state["version"] <= FORMAT_VERSION:
                if not all(entry.keys() >= _ENTRY_KEYS for entry in state["entries"].values()):
                    raise ValueError("an entry's state is incomplete")
                return dict(state["entries"])
        except PermissionError as error:
            raise ConfigurationError(f"Cannot read {self._path}: {error}") from error
        except Exception as error:  # unpickling damaged data can raise anything
            mark = f".unreadable-{self._context.clock.now():%Y%m%dT%H%M%S.%f}"
            kept = ", ".join(str(path.rename(f"{path}{mark}")) for path in files)
            message = "%s cannot be read (%r). It is set aside as %s, and entries start afresh."
            logger.error(message, self._path, error, kept)
            return {}
        raise ConfigurationError(
            f"{self._path} has format {state['version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade, or choose another file with --schedule."
        )


def _last_run(state: dict[str, Any]) -> LastRun:
    last = LastRun(**state["last_run"], **{key: state[key] for key in state.keys() & _LATER_KEYS})
    # The first release saves no last success. It is known if the last occurrence claimed has run.
    claimed = state["claimed_through"]
    has_run = claimed and last.last_run_at and claimed <= last.last_run_at and not state["waiting"]
    is_known = has_run and last.last_status == Status.SUCCEEDED and not last.last_success_for
    return last._replace(last_success_for=claimed) if is_known else last


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
