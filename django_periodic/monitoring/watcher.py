"""A thread that does one chore at intervals, for as long as a service runs."""

import threading
from abc import ABC, abstractmethod

from django.db import connections

from django_periodic.beat import Service

#: Seconds that the last round may take. After a signal, it must fit in the shutdown's deadline.
_AFTER_A_SIGNAL, _AFTER_ONCE = 2, 30


class Watcher(ABC):
    name: str

    def __init__(self, service: Service, interval: float) -> None:
        self.service, self._interval = service, interval
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._repeat, name=self.name, daemon=True)

    @abstractmethod
    def step(self) -> None:
        """One round. It must not raise."""

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *exception: object) -> None:
        self._is_over.set()
        self._thread.join(_AFTER_A_SIGNAL if self.service.is_stopping else _AFTER_ONCE)

    def _repeat(self) -> None:
        try:
            while not self._is_over.wait(self._interval):
                self.step()
            self.step()
        finally:
            connections.close_all()
