"""Passes on a run's activity from a process in which there is no scheduler's loop to do so."""

import threading
from collections.abc import Callable


class ActivityThread:
    """Calls `send` at intervals, from `start` until `stop`."""

    def __init__(self, send: Callable[[], None], interval: float) -> None:
        self._send, self._interval = send, interval
        self._stopped, self._starting = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._repeat, name="periodic-activity", daemon=True)

    def start(self) -> None:
        """Start the thread, unless that has been done."""
        if self._starting.acquire(blocking=False):  # it is never released
            self._thread.start()

    def stop(self, *, wait: bool) -> None:
        self._stopped.set()
        if wait and self._thread.is_alive():
            self._thread.join()

    def _repeat(self) -> None:
        while not self._stopped.wait(self._interval):
            self._send()
