"""Threads that start on demand and take flights from a short line."""

import logging
import threading
import traceback
from abc import abstractmethod
from collections import deque

from django.db import connections

from django_periodic.core.payloads import tail
from django_periodic.core.statuses import Status
from django_periodic.worker.backends.base import Backend, Host
from django_periodic.worker.flight import Flight
from django_periodic.worker.room import START_WINDOW, Room

logger = logging.getLogger("django_periodic")

#: How much brief work is lined up for each thread. The rest of the window is margin.
_LINED_UP = START_WINDOW * 0.6
_LONGEST_LINE = 500


class Pool(Backend):
    """One commit serves as many brief jobs as the threads will begin within the window."""

    def __init__(self, host: Host, size: int) -> None:
        super().__init__(host)
        self.size = size
        self._line: deque[Flight] = deque()
        self._under_way: set[Flight] = set()
        self._threads: list[threading.Thread] = []
        self._changed = threading.Condition()
        self._durations: dict[str, float] = {}
        self._is_closed = False

    @abstractmethod
    def perform(self, flight: Flight) -> None:
        """Carry it out at its `start_at`, and leave the outcome on its ticket."""

    def weigh(self, job: str) -> float:
        share = self._durations.get(job, START_WINDOW) / _LINED_UP
        return min(max(share, self.size / _LONGEST_LINE), 1.0)

    def room(self) -> Room:
        overstayed = self.host.clock.monotonic() - START_WINDOW
        with self._changed:
            weights = [flight.weight for flight in self._line]
            weights += [1 if f.began < overstayed else f.weight for f in self._under_way]
        draining = sum(weight for weight in weights if weight < 1)
        return Room(free=self.size - sum(weights), draining=draining, weigh=self.weigh)

    def submit(self, flight: Flight) -> None:
        flight.weight = self.weigh(flight.ticket.job)
        with self._changed:
            self._line.append(flight)
            if len(self._threads) < min(len(self._line) + len(self._under_way), self.size):
                name = f"periodic-{self.name}-{len(self._threads) + 1}"
                self._threads.append(threading.Thread(target=self._work, name=name, daemon=True))
                self._threads[-1].start()
            self._changed.notify()

    def reclaim(self, expected_before: float) -> list[Flight]:
        if not self._line:
            return []
        with self._changed:
            # An idle thread is about to take its flight, however slow the machine is.
            idle = len(self._threads) - len(self._under_way)
            late = [f for f in list(self._line)[idle:] if f.expected < expected_before]
            for flight in late:
                self._line.remove(flight)
        return late

    def has_line(self) -> bool:
        return bool(self._line)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._line.clear()
            self._changed.notify_all()
            is_idle = not self._under_way
        for thread in self._threads if is_idle else ():
            thread.join(1)

    def _work(self) -> None:
        flight = None
        while flight := self._next():
            try:
                self.perform(flight)
            except Exception:
                logger.exception("The %s backend failed on %s.", self.name, flight.ticket.name)
                flight.ticket.error = tail(traceback.format_exc())
                flight.ticket.end(Status.FAILED, self.host.clock.now())
            with self._changed:
                self._under_way.remove(flight)
            self.host.report(flight)
        connections.close_all()

    def _next(self) -> Flight | None:
        with self._changed:
            while not self._line:
                if self._is_closed:
                    return None
                self._changed.wait()
            self._under_way.add(flight := self._line.popleft())
            flight.began = max(self.host.clock.monotonic(), flight.expected)
            return flight

    def note_duration(self, job: str, began: float) -> None:
        """Quick to believe that a job is slow, and slow to believe that it is brief."""
        took = min(self.host.clock.monotonic() - began, START_WINDOW)
        known = self._durations.get(job, took)
        self._durations[job] = known + (took - known) * (0.2 if took > known else 0.1)
