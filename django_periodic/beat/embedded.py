"""Runs the loop inside another program."""

import atexit
import os
import subprocess
import threading
import time
from typing import Any

from django.apps import apps

from django_periodic.backends import spawning
from django_periodic.beat.program import as_main_program
from django_periodic.beat.service import Service


def _serve(lifeline: int, options: dict[str, Any]) -> None:
    service = Service(**options)
    # The host closes the pipe to stop it, and so does the host's death.
    spawning.when_parent_dies(lifeline, service.stop)
    with as_main_program(service):
        service.start(embedded=True)


class EmbeddedService:
    """Runs a `Service` in a child process of its host or, with `thread=True`, in a thread.

    Other options go to the `Service`. It is stopped when the host exits.
    """

    def __init__(self, *, thread: bool = False, **options: Any) -> None:
        self._runner = _InThread(options) if thread else _InProcess(options)

    def start(self) -> None:
        """Start it, unless this is one of its own children, which runs `AppConfig.ready()` too."""
        if spawning.is_child():
            if apps.ready:
                spawning.refuse_unguarded_main()
            return
        self._runner.start()
        atexit.register(self._stop_at_exit, os.getpid())

    def _stop_at_exit(self, host: int) -> None:
        if os.getpid() == host:  # a process that the host forks inherits this call
            self.stop()

    def stop(self) -> None:
        """Stop claiming, and wait for the drain and the last sync."""
        atexit.unregister(self._stop_at_exit)
        self._runner.stop()
        self.join()

    def is_alive(self) -> bool:
        return self._runner.is_alive()

    def join(self, timeout: float | None = None) -> None:
        began = time.monotonic()
        while self.is_alive() and (timeout is None or time.monotonic() - began < timeout):
            time.sleep(0.01)


class _InThread(threading.Thread):
    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__(name="periodic-beat", daemon=True)
        self._service = Service(**options)

    def run(self) -> None:
        apps.ready_event.wait()  # it may have been started from an app's ready()
        self._service.start(embedded=True)

    def stop(self) -> None:
        self._service.stop()


class _InProcess:
    def __init__(self, options: dict[str, Any]) -> None:
        Service(**options)  # a bad option is the caller's error, so raise it here
        self._options = options
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        self._process = spawning.spawn("django_periodic: beat", _serve, self._options)

    def stop(self) -> None:
        if self._process:
            spawning.cut_lifeline(self._process)

    def is_alive(self) -> bool:
        return self._process is not None and self._process.poll() is None
