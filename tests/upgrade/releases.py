"""Runs the `shop` project on any release of the package."""

import json
import os
import shutil
import textwrap
from pathlib import Path

_CACHES = shutil.ignore_patterns("__pycache__")
_IDLE = {"job": "note", "args": ["in code"], "schedule": "@daily", "starts_at": "2090-01-01T00:00Z"}
_PERIODIC = {
    "SCHEDULE": {"declared": _IDLE},
    "MAX_INTERVAL": 0.5,
    "HEARTBEAT": 1,
    "DEAD_AFTER": 60,  # no node dies in these tests, and a slow one must not seem to
}
_PRELUDE = """\
import django, json
django.setup()
from django_periodic.models import Entry, Node, Run
from shop import data, jobs
result = None
"""


class Release:
    """The `django_periodic` package in `folder`. The jobs log `name` with each start.

    The methods take a `Database`, or None, and `periodic`, which adds to the PERIODIC setting.
    """

    def __init__(self, name, folder, processes):
        self.name, self.folder, self.processes = name, Path(folder), processes
        #: A job that only this release's nodes know.
        self.exclusive_job = f"only_{name}"
        shop = processes.folder / "shop"
        if not shop.exists():
            shutil.copytree(Path(__file__).with_name("shop"), shop, ignore=_CACHES)

    def copy(self, name):
        """Another release with the same code, whose files a test may change."""
        folder = self.processes.folder / f"release-{name}"
        shutil.copytree(self.folder / "django_periodic", folder / "django_periodic", ignore=_CACHES)
        return Release(name, folder, self.processes)

    def add_migration(self, name, source):
        """Only for a `copy`. In `source`, "LATEST" stands for the name of the last migration."""
        assert self.folder.is_relative_to(self.processes.folder), "change only a copy"
        folder = self.folder / "django_periodic" / "migrations"
        latest = max(path.stem for path in folder.glob("[0-9]*.py"))
        path = folder / f"{int(latest[:4]) + 1:04}_{name}.py"
        path.write_text(textwrap.dedent(source).replace("LATEST", latest))

    def manage(self, database, *arguments, periodic=None):
        """Run a management command, which must succeed, and return what it printed."""
        return _finish(self._spawn(database, "-m", "django", *arguments, periodic=periodic))

    def python(self, database, code, *, periodic=None, knows=()):
        """Run code that may use the models, `jobs` and `data`; return the `result` that it sets.

        `knows` lists the releases whose exclusive jobs the code may schedule.
        """
        program = f"{_PRELUDE}{textwrap.dedent(code)}\nprint(json.dumps(result, default=str))"
        process = self._spawn(database, "-c", program, periodic=periodic, knows=knows)
        return json.loads(_finish(process).splitlines()[-1])

    def runbeat(self, database, *flags, periodic=None):
        """Start a node, and wait until it is ready."""
        node = self._spawn(database, "-m", "django", "runbeat", *flags, periodic=periodic)
        node.wait_for_output("is ready")
        return node

    def fill(self, database):
        """Migrate the database, store `shop.data`, and empty the log of starts."""
        self.manage(database, "migrate")
        declared = {"declared": _IDLE, "retired": _IDLE}
        self.python(database, "data.fill()", periodic={"SCHEDULE": declared})
        self.python(database, "data.retire_undeclared()")
        self.processes.log_path.write_text("")

    def ticks(self):
        """The time of each tick of the nodes that ran with `-S shop.schedulers.TickLogger`."""
        text = self._tick_log.read_text() if self._tick_log.exists() else ""
        return [float(line) for line in text.split("\n")[:-1]]

    @property
    def _tick_log(self):
        return self.processes.folder / f"ticks-{self.name}.log"

    def _spawn(self, database, *arguments, periodic, knows=()):
        return self.processes.python(
            *arguments,
            settings={"DATABASES": {"default": database.settings} if database else {}},
            periodic=_PERIODIC | (periodic or {}),
            env={
                "DJANGO_SETTINGS_MODULE": "shop.settings",
                "PYTHONPATH": os.pathsep.join([str(self.folder), str(self.processes.folder)]),
                "TEST_RELEASE": self.name,
                "TEST_RELEASE_FOLDER": str(self.folder),
                "TEST_EXCLUSIVE_JOBS": " ".join({r.exclusive_job for r in (self, *knows)}),
                "TEST_TICK_LOG": str(self._tick_log),
            },
        )


def _finish(process):
    assert process.wait(90) == 0, process.output
    return process.output
