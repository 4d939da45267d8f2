"""`runbeat --reload`: runs the node in a child process, and replaces it when code changes.

Django's autoreloader watches the files, but from this parent process. The node can then stop as it
does on SIGTERM, and code that cannot even be imported only has to be saved again.
"""

import os
import signal
import subprocess
import sysconfig
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.apps import apps
from django.utils import autoreload

from django_periodic.beat.pacing import Wakeup
from django_periodic.core.discovery import all_jobs
from django_periodic.core.forks import handling_signals

#: How often the parent looks whether the node has exited, in seconds.
_CHECK_EVERY = 0.2


def is_reloaded_process() -> bool:
    return os.environ.get(autoreload.DJANGO_AUTORELOAD_ENV) == "true"


def _job_files() -> set[Path]:
    """Return the modules in which jobs are discovered."""
    names = ("jobs.py", "tasks.py", "jobs/__init__.py", "tasks/__init__.py")
    paths = (Path(app.path, name) for app in apps.get_app_configs() for name in names)
    return {path for path in paths if path.exists()}


class Reloader:
    def __init__(self, echo: Callable[[str], object]) -> None:
        self._echo, self._wakeup = echo, Wakeup()
        self._changed: Path | None = None
        self._node: subprocess.Popen[bytes] | None = None
        self._job_files: set[Path] = set()
        self._is_stopping = False

    def run(self) -> int:
        """Keep a node running until a signal comes, and return its exit status."""
        self._watch_files()
        environment = {**os.environ, autoreload.DJANGO_AUTORELOAD_ENV: "true"}
        numbers = [signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)]
        with handling_signals(dict.fromkeys(numbers, self._on_signal)):
            while True:
                self._job_files = _job_files()
                self._changed, arguments = None, autoreload.get_child_arguments()
                # In a session of its own, or Ctrl-C would reach it twice.
                self._node = node = subprocess.Popen(
                    arguments, env=environment, start_new_session=True
                )
                self._wait(lambda: node.poll() is not None)  # noqa: B023
                if node.poll() is not None and not self._is_stopping:
                    self._echo("The scheduler has exited. It starts again when a file changes.")
                    self._wait(lambda: False)
                if not self._is_stopping:
                    self._echo(f"{self._changed} changed, reloading.")
                node.terminate()
                self._node.wait()
                if self._is_stopping:
                    return max(node.returncode, 0)

    def _wait(self, has_ended: Callable[[], bool]) -> None:
        while not (self._changed or self._is_stopping or has_ended()):
            self._wakeup.wait(_CHECK_EVERY)
            for path in _job_files() ^ self._job_files:  # Django notices no new or deleted file
                self._changed = path

    def _on_signal(self, number: int, frame: object) -> None:
        if self._is_stopping and self._node:
            self._node.send_signal(number)
        self._is_stopping = True
        self._wakeup.set()

    def _on_change(self, file_path: Path, **kwargs: Any) -> bool:
        self._changed = file_path
        self._wakeup.set()
        return True  # which tells Django not to exit this process

    def _watch_files(self) -> None:
        """Watch what is imported here, and all code of the project's own apps."""
        with suppress(Exception):  # the node will show it
            all_jobs()
        reloader = autoreload.get_reloader()
        installed = [Path(sysconfig.get_path(name)) for name in ("purelib", "platlib")]
        for folder in (Path(app.path) for app in apps.get_app_configs()):
            if not any(map(folder.is_relative_to, installed)):
                reloader.watch_dir(folder, "**/*.py")
        autoreload.file_changed.connect(self._on_change)
        arguments = (threading.main_thread(),)
        threading.Thread(target=reloader.run, args=arguments, daemon=True).start()
