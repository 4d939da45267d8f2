from contextlib import ExitStack, suppress

from django.db import Error, connections, transaction

from django_periodic.worker.backends.base import Backend, run_in_this_thread
from django_periodic.worker.flight import Flight
from django_periodic.worker.room import Room


class InlineBackend(Backend):
    """For tests: runs each job at once, on the caller's thread and in its transaction."""

    name = "inline"

    def room(self) -> Room:
        return Room(free=100)

    def submit(self, flight: Flight) -> None:
        # Savepoints, so that a job's failed query does not break the test's transaction.
        with suppress(Error), ExitStack() as savepoints:
            for connection in connections.all(initialized_only=True):
                if connection.in_atomic_block:
                    savepoints.enter_context(transaction.atomic(connection.alias))
            run_in_this_thread(flight, self.host.clock)
        self.host.report(flight)
