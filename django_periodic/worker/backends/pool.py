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
_LINED_UP = START_WINDOW * 0.9
_LONGEST_LINE = 500
#: In seconds: a job this quick waits for nothing, and a line that is still this long has stalled.
_INSTANT, _STALLED = 0.0001, 0.003


class Pool(Backend):
    """One commit serves as many brief jobs as the threads will begin within the window."""

    def __init__(self, host: Host, size: int) -> None:
        super().__init__(host)
        self.size = size
        self._line: deque[Flight] = deque()
        self._under_way: set[Flight] = set()
        self._threads: list[threading.Thread] = []
        self._changed = threading.Condition()
        self._line_emptied = threading.Event()
        self._durations: dict[str, float] = {}
        self._fastest: dict[str, float] = {}
        self._taken_at = 0.0
        self._is_closed = self._has_watcher = False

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

    def begin(self) -> None:
        if self._line:
            with self._changed:
                self._changed.notify(1 if self._is_single_file() else len(self._line))

    def reclaim(self, expected_before: float) -> list[Flight]:
        if not self._line:
            return []
        with self._changed:
            # An idle thread is about to take its flight, however slow the machine is.
            idle = len(self._threads) - len(self._under_way)
            late = [f for f in list(self._line)[idle:] if f.expected < expected_before]
            for flight in late:
                self._line.remove(flight)
        for job in {flight.ticket.job for flight in late} & self._durations.keys():
            self._durations[job] = min(2 * self._durations[job], START_WINDOW)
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
            if not self._line:
                self._line_emptied.set()
        connections.close_all()

    def _next(self) -> Flight | None:
        with self._changed:
            while not self._line or self._is_not_needed():
                if self._is_closed:
                    return None
                self._stand_by()
            self._under_way.add(flight := self._line.popleft())
            self._taken_at = self.host.clock.monotonic()
            flight.began = max(self._taken_at, flight.expected)
            if self._line and not self._has_watcher:
                self._changed.notify()
            return flight

    def _is_single_file(self) -> bool:
        """Threads that share a long line of instant jobs only fight over the interpreter."""
        is_long = len(self._line) > self.size
        return is_long and self._fastest.get(self._line[0].ticket.job, _INSTANT) < _INSTANT

    def _is_not_needed(self) -> bool:
        is_moving = self._under_way and self.host.clock.monotonic() - self._taken_at < _STALLED
        return bool(is_moving) and self._is_single_file()

    def _stand_by(self) -> None:
        """While there is a line, one idle thread watches for it to stall."""
        if not self._line or self._has_watcher:
            self._changed.wait()
            return
        self._has_watcher = True
        self._changed.wait(_STALLED)
        self._has_watcher = False

    def note_duration(self, job: str, began: float) -> None:
        """A moving average, in which one long wait for the interpreter counts for little."""
        took = min(self.host.clock.monotonic() - began, START_WINDOW)
        known = self._durations.get(job, took)
        self._durations[job] = known + (min(took, 4 * known + 1e-4) - known) * 0.05
        self._fastest[job] = min(took, self._fastest.get(job, took) * 1.1)
