"""Monitoring a real `runbeat`."""

import signal

import psutil
import pytest

from django_periodic.models import Entry
from tests.management.conftest import periodic
from tests.monitoring.conftest import ADMINS, get, probe_port
from tests.support.processes import database_settings
from tests.support.servers import PrivatePostgreSQL

pytestmark = pytest.mark.slow

FREEZABLE = """
import pathlib, time
from django_periodic.beat import DatabaseScheduler

class Freezable(DatabaseScheduler):
    def tick(self):
        while pathlib.Path("frozen").exists():
            time.sleep(0.02)
        return super().tick()
"""
LOADED = """
import sys, django
from django.core.management import call_command
django.setup()
call_command("runbeat", "--once")
print("loaded:", *sys.modules)
"""


def statuses(port):
    return get(port, "/livez")[0], get(port, "/readyz")[0]


def test_checks_pass_beside_a_long_job_and_fail_when_the_loop_freezes(processes, switch):
    (processes.folder / "freezable.py").write_text(FREEZABLE)
    ping = {"PING_URL": switch.url, "PING_EVERY": 0.2}
    beat = processes.runbeat("-S", "freezable.Freezable", "--probe-port", "0", periodic=ping)
    port = probe_port(beat)
    listening = [c for c in psutil.Process(beat.pid).net_connections() if c.status == "LISTEN"]
    assert [tuple(c.laddr) for c in listening] == [("127.0.0.1", port)]

    Entry.objects.create(name="sum", job="add", args=[1, 2], schedule="@yearly")
    long = Entry.objects.create(name="long", job="sleep", args=[7200], schedule="@yearly")
    processes.wait_for_status(long.run_now(), "running")
    assert "adding 1 and 2" in periodic("run", "sum", "--wait").out
    assert 'periodic_runs_total{job_name="add",status="succeeded"} 1' in get(port, "/metrics")[1]
    processes.wait_for(lambda: len(switch.pings) > 3)
    assert (statuses(port), periodic("health").status) == ((200, 200), 0)

    (frozen := processes.folder / "frozen").touch()
    processes.wait_for(lambda: get(port, "/livez")[0] == 503)
    pings = len(switch.pings)
    assert (statuses(port), periodic("health").status) == ((503, 503), 1)
    assert len(switch.pings) == pings

    frozen.unlink()
    processes.wait_for(lambda: statuses(port) == (200, 200) and len(switch.pings) > pings)
    beat.terminate()
    processes.wait_for(lambda: get(port, "/readyz") == (503, "Shutting down.\n"))
    assert get(port, "/livez")[0] == 200


def test_once_alerts_and_pings_on_its_way_out(processes, switch):
    Entry.objects.create(name="bad", job="fail", schedule="@yearly").run_now()
    mail = {"ADMINS": ADMINS, "EMAIL_BACKEND": "django.core.mail.backends.console.EmailBackend"}
    slow = {"HEARTBEAT": 600, "DEAD_AFTER": 1200, "PING_URL": switch.url}
    beat = processes.manage("runbeat", "--once", settings=mail, periodic=slow)
    assert beat.wait(60) == 0, beat.output
    assert beat.output.count('Subject: [Django] Periodic entry "bad" is failing') == 1
    assert len(switch.pings) == 1


def test_a_plain_node_imports_no_server_client_or_mail_code(processes):
    bare = {"INSTALLED_APPS": ["django_periodic"], "ROOT_URLCONF": None}
    process = processes.python("-c", LOADED, settings=bare)
    assert process.wait(60) == 0, process.output
    loaded = set(process.output.partition("loaded:")[2].split())
    assert "django_periodic.monitoring.alerts" in loaded
    unwanted = {"http.server", "prometheus_client", "urllib.request", "smtplib"}
    unwanted |= {"sentry_sdk", "opentelemetry"}
    assert not loaded & {*unwanted, "django_periodic.monitoring.mail"}


@pytest.mark.services
def test_a_stopped_or_frozen_database_turns_health_red_but_not_liveness(processes, request):
    server = PrivatePostgreSQL()
    request.addfinalizer(server.close)
    server.start()
    database = database_settings(ENGINE="django.db.backends.postgresql", **server.settings)
    settings = {"DATABASES": {"default": database}}

    def manage(*arguments):
        process = processes.manage(*arguments, settings=settings)
        return process.wait(90), process.output

    def wait_until_well():
        processes.wait_for(lambda: statuses(port) == (200, 200))

    assert manage("migrate", "django_periodic")[0] == 0
    port = probe_port(processes.runbeat("--probe-port", "0", settings=settings))
    wait_until_well()

    server.stop()
    assert statuses(port) == (200, 503)
    assert "periodic_store_up 0" in get(port, "/metrics")[1]
    status, output = manage("periodic", "health")
    assert (status, "The database failed" in output, "Traceback" in output) == (1, True, False)
    server.start()
    wait_until_well()

    leader = psutil.Process(server.process.pid)
    leader.send_signal(signal.SIGSTOP)
    members = leader.children()
    try:
        for member in members:
            member.send_signal(signal.SIGSTOP)
        processes.wait_for(lambda: get(port, "/livez") == (200, "Waiting for the database.\n"))
        assert statuses(port) == (200, 503)
        status, output = manage("periodic", "health", "--timeout", "0.5s")
        assert (status, "did not answer" in output) == (1, True)
    finally:
        for member in [*members, leader]:
            member.send_signal(signal.SIGCONT)
    wait_until_well()
    assert manage("periodic", "health")[0] == 0


def test_metrics_that_cannot_be_kept_do_not_stop_the_node(processes):
    missing = {"PROMETHEUS_MULTIPROC_DIR": str(processes.folder / "missing")}
    beat = processes.runbeat("--probe-port", "0", env=missing)
    entry = Entry.objects.create(name="e", job="note", schedule="@yearly")
    for _ in range(2):
        processes.wait_for_status(entry.run_now(), "succeeded")
    assert beat.output.count("An observer of runs failed") == 1
    assert statuses(probe_port(beat)) == (200, 200)
