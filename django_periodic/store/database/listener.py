"""Hears PostgreSQL's NOTIFY, to tick sooner. Nothing depends on it."""

import logging
import selectors
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from django_periodic.models.routing import CHANNEL

logger = logging.getLogger("django_periodic")
_RECONNECT_AFTER = 2


@contextmanager
def listening(database: Any, wake: Callable[[], None]) -> Iterator[None]:
    stop_signal, stopper = socket.socketpair()
    # Its own connection: one from Django would be borrowed from the pool.
    arguments = (database.Database, database.get_connection_params(), wake, stop_signal)
    thread = threading.Thread(target=_listen, args=arguments, name="periodic-listen", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopper.close()
        thread.join(1)


def _listen(
    driver: Any, params: dict[str, Any], wake: Callable[[], None], stop_signal: socket.socket
) -> None:
    with stop_signal, selectors.DefaultSelector() as pause:
        pause.register(stop_signal, selectors.EVENT_READ)
        while True:
            try:
                with closing(driver.connect(**params)) as connection:
                    return _relay(connection, wake, stop_signal)
            except driver.Error as error:
                logger.debug("Not listening for changes: %s", error)
            if pause.select(_RECONNECT_AFTER):
                return None


def _relay(connection: Any, wake: Callable[[], None], stop_signal: socket.socket) -> None:
    connection.autocommit = True
    connection.cursor().execute(f"LISTEN {CHANNEL}")
    with selectors.DefaultSelector() as selector:
        selector.register(stop_signal, selectors.EVENT_READ)
        selector.register(connection.fileno(), selectors.EVENT_READ)
        while all(key.fileobj is not stop_signal for key, _ in selector.select()):
            if hasattr(connection, "poll"):  # psycopg2
                connection.poll()
                connection.notifies.clear()
            else:
                connection.pgconn.consume_input()
                while connection.pgconn.notifies():
                    pass
            wake()
