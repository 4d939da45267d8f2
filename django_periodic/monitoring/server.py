"""Serves the probes and the metrics over HTTP."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.util import find_spec
from socketserver import ThreadingTCPServer
from typing import TYPE_CHECKING, Any, NamedTuple

from django_periodic.beat import Service
from django_periodic.core.forks import closed_in_forks
from django_periodic.core.wording import install_hint, show
from django_periodic.errors import ConfigurationError
from django_periodic.monitoring.probes import Probes

if TYPE_CHECKING:
    from django_periodic.monitoring.metrics import Metrics

logger = logging.getLogger("django_periodic")


class _Reply(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


class _Server(ThreadingTCPServer):
    """The HTTP server for /livez, /readyz and /metrics."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 64
    metrics: "Metrics | None" = None

    def __init__(self, host: str, port: int, probes: Probes) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.probes = probes
        super().__init__((host, port), _Handler)
        closed_in_forks(self.socket)

    def reply_to(self, path: str, accept: str) -> _Reply:
        if probe := {"/livez": self.probes.liveness, "/readyz": self.probes.readiness}.get(path):
            result = probe()
            status = HTTPStatus.OK if result.is_ok else HTTPStatus.SERVICE_UNAVAILABLE
            return _Reply(status, f"{result.text}\n".encode())
        if path != "/metrics":
            return _Reply(HTTPStatus.NOT_FOUND, b"Ask for /livez, /readyz or /metrics.\n")
        if self.metrics is None:
            text = f"Metrics need prometheus-client. {install_hint('metrics')}\n"
            return _Reply(HTTPStatus.NOT_IMPLEMENTED, text.encode())
        return _Reply(HTTPStatus.OK, *self.metrics.render(accept))

    def handle_error(self, request: Any, client_address: Any) -> None:
        logger.debug("A probe went unanswered.", exc_info=True)


class _Handler(BaseHTTPRequestHandler):
    """Answers GET and HEAD requests with the server's reply for the path."""

    server: _Server
    timeout = 10  # a client that says nothing must not keep a thread

    def do_GET(self) -> None:
        self.wfile.write(self._send_head())

    def do_HEAD(self) -> None:
        self._send_head()

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, because probes come every few seconds and would fill the log."""

    def _send_head(self) -> bytes:
        path = self.path.partition("?")[0].rstrip("/")
        reply = self.server.reply_to(path, self.headers.get("Accept", ""))
        self.send_response(reply.status)
        self.send_header("Content-Type", reply.content_type)
        self.send_header("Content-Length", str(len(reply.body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        return reply.body


@contextmanager
def serving_probes(service: Service, host: str, port: int) -> Iterator[str]:
    """Serve the probes and metrics inside the `with` block, and yield the server's URL.

    Enter it before the service starts, because a frozen database can hold up the start.
    """
    try:
        server = _Server(host, port, Probes(service))
    except (OSError, TypeError, ValueError) as error:
        raise ConfigurationError(
            f"Cannot serve probes on {show(host)}, port {port}: {error}. "
            "Choose another --probe-port or --probe-host."
        ) from error
    with server:
        if find_spec("prometheus_client"):
            from django_periodic.monitoring.metrics import Metrics

            server.metrics = Metrics(service, server.probes)
            service.add_part(_observing(service, server.metrics))
        threading.Thread(target=server.serve_forever, name="periodic-probes", daemon=True).start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_address[1]}"
        finally:
            server.shutdown()


@contextmanager
def _observing(service: Service, metrics: "Metrics") -> Iterator[None]:
    service.scheduler.observers.append(metrics.observe)
    yield
