"""Passes on a run's activity from a process in which there is no scheduler's loop to do so."""

import threading
from collections.abc import Callable
from contextlib import suppress


class ActivityThread:
    """Calls `send` at intervals, from `start` until `stop`."""

    def __init__(self, send: Callable[[], None], interval: float) -> None:
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None
        #: The thread, until it is started or no longer wanted. Taking it out is atomic.
        self._unstarted = [
            threading.Thread(
                target=_repeat,
                args=(send, interval, self._stopped),
                name="periodic-activity",
                daemon=True,
            )
        ]

    def start(self) -> None:
        """Start the thread, unless that has been done."""
        if self._unstarted:
            with suppress(IndexError):
                self._thread = self._unstarted.pop()
                self._thread.start()

    def stop(self, *, wait: bool) -> None:
        """Stop, and let go of `send`, which refers back to the run."""
        self._unstarted.clear()
        self._stopped.set()
        if wait and self._thread and self._thread.is_alive():
            self._thread.join()


def _repeat(send: Callable[[], None], interval: float, stopped: threading.Event) -> None:
    while not stopped.wait(interval):
        send()
