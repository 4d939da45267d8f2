import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer

import django
import pytest

ADMINS = ["ops@example.com"] if django.VERSION >= (6, 0) else [("Ops", "ops@example.com")]


def get(port, path):
    """The status and the text."""
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def probe_port(beat):
    beat.wait_for_output("Serving probes at http://127.0.0.1:")
    return int(beat.output.partition("http://127.0.0.1:")[2].split()[0])


class _Switch(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.pings.append((self.path, self.headers["Authorization"]))
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *args):
        pass


@pytest.fixture
def switch(monkeypatch):
    """A dead-man's switch that notes its pings."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), _Switch) as server:
        server.pings, server.status = [], 200
        server.url = f"http://127.0.0.1:{server.server_port}/secret"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
