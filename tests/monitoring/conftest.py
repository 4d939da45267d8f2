import threading
from dataclasses import replace
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer

import django
import pytest
from django.core.mail.backends.locmem import EmailBackend

from django_periodic import signals
from django_periodic.core.conf import get_settings
from django_periodic.monitoring.alerts import send_alerts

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


@pytest.fixture
def alert(settings, clock, mailoutbox):
    """Looks for alerts, and returns the subjects of the mail that this sent."""
    settings.ADMINS, settings.EMAIL_SUBJECT_PREFIX = ADMINS, ""
    if django.VERSION >= (6, 1):
        settings.MAILERS = {"default": {"BACKEND": f"{EmailBackend.__module__}.EmailBackend"}}

    def look(**changes):
        before = len(mailoutbox)
        send_alerts(replace(get_settings(), **changes), clock.now())
        return [mail.subject for mail in mailoutbox[before:]]

    return look


@pytest.fixture
def heard():
    events, receivers = [], {}
    for kind in ("failing", "overdue", "stuck", "recovered"):
        signal = getattr(signals, f"entry_{kind}")
        receivers[signal] = lambda entry, kind=kind, **_: events.append((kind, entry.name))
        signal.connect(receivers[signal])
    yield events
    for signal, receiver in receivers.items():
        signal.disconnect(receiver)


@pytest.fixture
def raised():
    """The list of alerts that each sending of `alerts_raised` gave."""
    batches = []

    def receive(alerts, **_):
        batches.append(alerts)

    signals.alerts_raised.connect(receive)
    yield batches
    signals.alerts_raised.disconnect(receive)
