"""Takes committed runs to their backends, and gathers what comes back."""

import logging
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from datetime import timedelta

from django_periodic.clock import Clock
from django_periodic.core.conf import Settings
from django_periodic.core.discovery import get_job, tasks_backend
from django_periodic.core.policies import Backend as BackendName
from django_periodic.core.registry import JobDefinition
from django_periodic.core.statuses import Status
from django_periodic.core.tickets import Ticket
from django_periodic.errors import PeriodicError
from django_periodic.worker.backends.base import Backend, Host
from django_periodic.worker.backends.thread import ThreadBackend
from django_periodic.worker.flight import Flight
from django_periodic.worker.logs import Throttle
from django_periodic.worker.room import START_WINDOW, Room, Rooms

logger = logging.getLogger("django_periodic")


class _Unavailable(Backend):
    """Stands for a backend that this node cannot use, whose runs then wait for another node."""

    def __init__(self, host: Host, name: str, problem: str) -> None:
        super().__init__(host)
        self.name, self.problem = name, problem
        logger.error("The %s backend is unavailable; its runs stay pending. %s", name, problem)

    def room(self) -> Room:
        return Room(free=0, problem=self.problem)

    def submit(self, flight: Flight) -> None:
        raise PeriodicError(self.problem)


class Worker:
    """Used from the loop's thread alone; backends answer through a queue."""

    def __init__(
        self,
        *,
        settings: Settings,
        clock: Clock,
        wake: Callable[[], None],
        keeps_history: bool,
        sole_backend: Callable[[Host], Backend] | None = None,
    ) -> None:
        """`sole_backend` takes every run, whatever backend it names; it is for tests."""
        self._host = Host(
            settings=settings,
            clock=clock,
            report=self._report,
            wake=wake,
            keeps_history=keeps_history,
        )
        self._sole_backend = sole_backend(self._host) if sole_backend else None
        self._backends: dict[tuple[str, str], Backend] = {}
        self._routes: dict[tuple[JobDefinition, str], Backend] = {}
        self._started = ExitStack()
        self._flights: dict[int, tuple[Flight, Backend]] = {}
        self._landed: deque[Flight] = deque()
        self._warnings = Throttle()

    @property
    def tickets(self) -> list[Ticket]:
        """The runs that were submitted, and have not been collected."""
        return [flight.ticket for flight, _ in self._flights.values()]

    @property
    def run_ids(self) -> list[int]:
        return list(self._flights)

    @property
    def load(self) -> int:
        return len(self._flights)

    @property
    def is_about_to_start(self) -> bool:
        now = self._host.clock.monotonic()
        return any(flight.expected > now for flight, _ in self._flights.values())

    @property
    def has_line(self) -> bool:
        return any(backend.has_line() for backend in self._backends.values())

    @property
    def problems(self) -> list[str]:
        return [backend.problem for backend in self._backends.values() if backend.problem]

    def holds(self, ticket: Ticket) -> bool:
        return ticket.id in self._flights

    def rooms(self) -> Rooms:
        return Rooms(lambda job, backend: self._route(job, backend).room)

    def warm_up(self, job: JobDefinition, backend: str) -> None:
        """Have a child ready, so that the first run on it is not late."""
        if backend == BackendName.PROCESS and (BackendName.PROCESS, "") not in self._backends:
            self._route(job, backend).make_room(1)

    def submit(self, ticket: Ticket) -> None:
        clock, backend = self._host.clock, self._route(get_job(ticket.job), ticket.backend)
        now = clock.now()
        start_at = ticket.start_at or now
        lead = max(start_at - now, timedelta()).total_seconds()
        flight = Flight(ticket, start_at, clock.monotonic() + lead)
        self._flights[ticket.id] = flight, backend
        try:
            backend.submit(flight)
        except BaseException:
            del self._flights[ticket.id]
            raise

    def note_waiting(self, counts: Mapping[tuple[str, str], int]) -> None:
        """Hear how many due runs, by job and backend, found no room."""
        waiting: dict[Backend, int] = {}
        for (job, name), count in counts.items():
            backend = self._route(get_job(job), name)
            waiting[backend] = waiting.get(backend, 0) + count
        for backend, count in waiting.items():
            room = backend.room()
            backend.make_room(count)
            is_full = not (room.problem or room.growth or room.is_remote)
            if is_full and self._warnings.allows(backend):
                logger.warning(
                    "The %s pool is full, so due runs wait for a free slot. If this lasts, "
                    "raise --concurrency or add a node.",
                    backend.name,
                )

    def begin(self) -> None:
        """After a batch of submissions. Woken one by one, threads would hold up the rest of it."""
        for backend in self._backends.values():
            backend.begin()

    def collect(self) -> list[Ticket]:
        """Runs that have ended, and those handed back because they did not begin in time."""
        too_late = self._host.clock.monotonic() - START_WINDOW
        for backend in self._backends.values():
            for flight in backend.reclaim(too_late):
                flight.ticket.hand_back()
                self._landed.append(flight)
        tickets = [self._landed.popleft().ticket for _ in range(len(self._landed))]
        for ticket in tickets:
            self._flights.pop(ticket.id, None)
        return tickets

    def halt(self, run_id: int, status: Status, reason: str) -> None:
        """Ask a run to stop. A process is killed if it does not; a thread cannot be."""
        flight, backend = self._flights.get(run_id, (None, None))
        if flight and backend and not flight.halt:
            flight.halt = (status, reason)
            backend.interrupt(flight)

    def close(self) -> None:
        """Stop the backends, last started first."""
        self._started.close()

    def _report(self, flight: Flight) -> None:
        self._landed.append(flight)
        self._host.wake()

    def _route(self, job: JobDefinition, name: str) -> Backend:
        if self._sole_backend:
            return self._sole_backend
        if (backend := self._routes.get((job, name))) is None:
            try:
                backend = self._backend(*self._destination(job, name))
            except Exception as error:  # another system's settings can be wrong in any way
                backend = self._backends[name, "?"] = _Unavailable(self._host, name, str(error))
            self._routes[job, name] = backend
        return backend

    @staticmethod
    def _destination(job: JobDefinition, name: str) -> tuple[str, str]:
        if name != BackendName.TASKS:
            return name, ""
        from django_periodic.worker.backends.tasks import runs_inline

        # An inline backend has no worker but its caller, so our threads are that.
        alias = tasks_backend(job).alias
        return (BackendName.THREAD, "") if runs_inline(alias) else (name, alias)

    def _backend(self, name: str, alias: str) -> Backend:
        if (name, alias) not in self._backends:
            backend = self._backends[name, alias] = self._create(name, alias)
            self._started.callback(backend.close)
        return self._backends[name, alias]

    def _create(self, name: str, alias: str) -> Backend:
        # Imported on first use: most nodes need one backend, and Celery may not be installed.
        if name == BackendName.THREAD:
            return ThreadBackend(self._host)
        if name == BackendName.PROCESS:
            from django_periodic.worker.backends.process import ProcessBackend

            return ProcessBackend(self._host)
        if name == BackendName.CELERY:
            from django_periodic.worker.backends.celery import CeleryBackend

            return CeleryBackend(self._host)
        if name == BackendName.TASKS:
            from django_periodic.worker.backends.tasks import TasksBackend

            return TasksBackend(self._host, alias)
        raise PeriodicError(f'There is no backend named "{name}".')

    def start(self) -> None:
        if self._host.settings.autoscale and not self._sole_backend:
            self._backend(BackendName.PROCESS, "")
