"""The example project, run as its README says."""

import re
import signal
import socket
import sqlite3
import urllib.parse
import urllib.request
from contextlib import closing

import psutil
import pytest

from tests.support.brokers import PrivateRedis
from tests.support.processes import ROOT, Processes, free_port

EXAMPLE = ROOT / "example_project"
RUN_EVERYTHING = """
from django_periodic.models import Entry
from shop.jobs import send_receipt

for entry in Entry.objects.all():
    entry.run_now()
send_receipt.enqueue(1)
"""
JOBS = {
    "command:clearsessions",
    "shop.jobs.cancel_unpaid_orders",
    "shop.jobs.rebuild_recommendations",
    "shop.jobs.restock",
    "shop.jobs.send_receipt",
    "shop.jobs.ship_paid_orders",
    "shop.jobs.simulate_customers",
    "shop.jobs.total_daily_sales",
}


class Shop:
    def __init__(self, processes):
        self.processes, self.port = processes, free_port()
        self.database = processes.folder / "shop.sqlite3"
        self.env = {
            "DJANGO_SETTINGS_MODULE": "config.settings",
            "DATABASE_URL": f"sqlite:///{self.database}",
            "CELERY_BROKER_URL": "",
        }

    def manage(self, *arguments):
        return self.processes.python(EXAMPLE / "manage.py", *arguments, env=self.env)

    def start_demo(self):
        demo = self.manage("demo", "--port", self.port)
        demo.wait_for_output("is ready")
        return demo

    def query(self, sql):
        with closing(sqlite3.connect(self.database, timeout=30)) as connection:
            return connection.execute(sql).fetchall()

    def run_every_job(self):
        """The backend on which each job succeeded."""
        shell = self.manage("shell", "-c", RUN_EVERYTHING)
        assert shell.wait(60) == 0, shell.output
        asked = "FROM django_periodic_run WHERE trigger != 'schedule'"
        self.processes.wait_for(lambda: not self.query(f"SELECT 1 {asked} AND finished_at IS NULL"))
        assert (
            self.query(f"SELECT job, error {asked} AND status NOT IN ('succeeded', 'skipped')")
            == []
        )
        # A run that was skipped met a scheduled one of the same entry.
        succeeded = "SELECT job, backend FROM django_periodic_run WHERE status = 'succeeded'"
        self.processes.wait_for(lambda: dict(self.query(succeeded)).keys() == JOBS)
        return dict(self.query(succeeded))

    def sign_in(self, password):
        """The page that follows the admin's login."""

        def is_serving():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        self.processes.wait_for(is_serving)
        handlers = (urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())
        browser = urllib.request.build_opener(*handlers)
        with browser.open(f"http://127.0.0.1:{self.port}/") as login:
            token = re.search(r'csrfmiddlewaretoken" value="(\w+)', login.read().decode())[1]
        form = {"username": "demo", "password": password, "csrfmiddlewaretoken": token}
        with browser.open(login.url, urllib.parse.urlencode(form).encode()) as page:
            return page.read().decode()


@pytest.fixture
def shop(tmp_path):
    with closing(Processes(tmp_path)) as processes:
        yield Shop(processes)


@pytest.mark.slow
def test_the_demo_serves_the_admin_and_runs_the_shop_without_celery_until_ctrl_c(shop, tmp_path):
    (tmp_path / "celery.py").write_text("raise ModuleNotFoundError('celery')")  # first on the path
    demo = shop.start_demo()

    assert "Log out" in shop.sign_in(re.search(r"Password +(\S+)", demo.output)[1])
    in_a_process = {"shop.jobs.rebuild_recommendations": "process"}
    assert shop.run_every_job() == dict.fromkeys(JOBS, "thread") | in_a_process
    for evidence in (
        "shop_order WHERE status = 'cancelled'",
        "shop_order WHERE id = 1 AND status = 'shipped' AND receipt_sent_at IS NOT NULL",
        "shop_product WHERE often_bought_with_id IS NOT NULL",
        "shop_dailysales WHERE orders > 0 AND revenue > 0",
        "django_periodic_run WHERE output LIKE '%Your receipt for order 1%'",
    ):
        assert shop.query(f"SELECT 1 FROM {evidence}"), evidence

    children = psutil.Process(demo.pid).children()
    demo.send_signal(signal.SIGINT)
    assert demo.wait(60) == 0, demo.output
    assert [child.is_running() for child in children] == [False, False]
    assert shop.query("SELECT * FROM django_periodic_node") == []
    assert "Traceback" not in demo.output


def test_the_demo_says_when_its_port_is_taken(shop):
    with socket.create_server(("127.0.0.1", shop.port)):
        demo = shop.manage("demo", "--port", shop.port)
        assert demo.wait(60) == 1
    assert f"Cannot serve on port {shop.port}" in demo.output


@pytest.mark.services
def test_one_variable_hands_every_job_to_celery(shop):
    shop.env["CELERY_BROKER_URL"] = PrivateRedis(shop.processes).url
    shop.start_demo()
    worker = ("-m", "celery", "--workdir", EXAMPLE, "--app", "config", "worker", "-c2")
    shop.processes.python(*worker, env=shop.env | {"C_FORCE_ROOT": "1"})

    assert shop.run_every_job() == dict.fromkeys(JOBS, "celery")
