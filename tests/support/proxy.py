"""Makes a database on loopback seem to be across a network, and counts the round trips to it."""

import queue
import socket
import threading
import time
from contextlib import suppress


class DelayingProxy:
    """Holds all data back for `delay` seconds each way, without limiting how much is under way."""

    def __init__(self, host, port, delay=0):
        self._target, self._delay = (host, port), delay
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.settings = {"HOST": "127.0.0.1", "PORT": self._listener.getsockname()[1]}
        #: How often a client has sent something after an answer, or as its first words.
        self.round_trips = 0
        self._awaiting_answer = set()
        _in_thread(self._accept)

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(self._target)
                for source, sink in ((client, server), (server, client)):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    in_transit = queue.SimpleQueue()
                    _in_thread(self._receive, source, in_transit, client)
                    _in_thread(self._deliver, in_transit, sink)

    def _receive(self, source, in_transit, client):
        with suppress(OSError):
            while data := source.recv(2**20):
                if source is not client:
                    self._awaiting_answer.discard(client)
                elif client not in self._awaiting_answer:
                    self._awaiting_answer.add(client)
                    self.round_trips += 1
                in_transit.put((time.monotonic() + self._delay, data))
        in_transit.put(None)

    @staticmethod
    def _deliver(in_transit, sink):
        with sink, suppress(OSError):
            for arrival, data in iter(in_transit.get, None):
                time.sleep(max(arrival - time.monotonic(), 0))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)


def _in_thread(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()
