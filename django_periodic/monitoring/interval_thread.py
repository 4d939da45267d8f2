"""The base class of the threads that run beside a service's loop."""

import threading
from abc import ABC, abstractmethod

from django.db import connections

from django_periodic.beat import Service

#: Seconds that the last round may take. After a signal, it must fit in the shutdown's deadline.
_WAIT_AFTER_SIGNAL, _WAIT_AFTER_ONCE = 2, 30


class IntervalThread(ABC):
    """A context manager that calls `step` on a thread at intervals, and once more on exit."""

    name: str

    def __init__(self, service: Service, interval: float) -> None:
        self.service, self._interval = service, interval
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._repeat, name=self.name, daemon=True)

    @abstractmethod
    def step(self) -> None:
        """Do one round of the work. It must not raise."""

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *exception: object) -> None:
        self._stopped.set()
        self._thread.join(_WAIT_AFTER_SIGNAL if self.service.is_stopping else _WAIT_AFTER_ONCE)

    def _repeat(self) -> None:
        try:
            while not self._stopped.wait(self._interval):
                self.step()
            self.step()
        finally:
            connections.close_all()
