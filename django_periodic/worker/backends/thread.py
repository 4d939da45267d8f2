from contextlib import suppress

from django.db import Error, connections

from django_periodic.worker.backends.base import Host, run_in_this_thread
from django_periodic.worker.backends.pool import Pool
from django_periodic.worker.flight import Flight


def close_stale_connections() -> None:
    """What Django does around a request."""
    for connection in connections.all(initialized_only=True):
        connection.queries_log.clear()
        with suppress(Error):
            if connection.in_atomic_block:
                # A job entered a transaction and never left it; the next must not inherit that.
                del connections[connection.alias]
                connection.close()
            else:
                connection.close_if_unusable_or_obsolete()


class ThreadBackend(Pool):
    name = "thread"

    def __init__(self, host: Host) -> None:
        super().__init__(host, host.settings.concurrency)

    def perform(self, flight: Flight) -> None:
        clock = self.host.clock
        close_stale_connections()
        clock.sleep_until(flight.start_at)
        began = clock.monotonic()
        run_in_this_thread(flight, clock)
        close_stale_connections()
        self.note_duration(flight.ticket.job, began)
