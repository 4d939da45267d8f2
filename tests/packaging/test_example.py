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
from shop.jobs import export_orders, send_receipt

advertisement = Entry.objects.get(name="advertise a tea")
advertisement.kwargs = {"product": "Earl Grey, 250 g"}
advertisement.save()
for entry in Entry.objects.all():
    entry.run_now()
send_receipt.enqueue(1)
export_orders.enqueue(status="cancelled", format="json", seconds_each=0)
"""
#: What the jobs did in the replayed day must not pass for the work of the live scheduler.
UNDO_THE_DAY = (
    "UPDATE shop_order SET status = 'unpaid' WHERE status = 'cancelled'",
    "UPDATE shop_order SET status = 'paid' WHERE id = 1",
    "UPDATE shop_product SET often_bought_with_id = NULL",
    "DELETE FROM shop_dailysales",
)
EXPORTS = "FROM django_periodic_run WHERE entry_name = 'export orders'"
JOBS = {
    "command:clearsessions",
    "shop.jobs.advertise_product",
    "shop.jobs.cancel_unpaid_orders",
    "shop.jobs.change_prices",
    "shop.jobs.draft_purchase_order",
    "shop.jobs.export_orders",
    "shop.jobs.mail_sales",
    "shop.jobs.rebuild_recommendations",
    "shop.jobs.restock",
    "shop.jobs.send_purchase_order",
    "shop.jobs.send_receipt",
    "shop.jobs.ship_paid_orders",
    "shop.jobs.simulate_customers",
    "shop.jobs.total_daily_sales",
    "shop.jobs.total_hourly_sales",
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
        demo.wait_for_output("Password")
        demo.wait_for_output("is ready")
        # The demo's own export is the last run to be stored before the scheduler starts.
        [(self.export,)] = self.query(f"SELECT MAX(id) {EXPORTS}")
        return demo

    def query(self, sql):
        with closing(sqlite3.connect(self.database, timeout=30)) as connection, connection:
            return connection.execute(sql).fetchall()

    def wait_for_export(self, orders):
        """Wait until the long job has exported this many orders, and return its run's id."""
        done = f"SELECT 1 {EXPORTS} AND json_extract(progress, '$.done') >= {orders}"
        self.processes.wait_for(lambda: self.query(f"{done} AND status = 'running'"))
        return self.export

    def run_every_job(self):
        """The backend on which each job succeeded, leaving out the replayed day."""
        for statement in UNDO_THE_DAY:
            self.query(statement)
        refreshed = "SELECT 1 FROM django_periodic_family WHERE refreshed_at IS NOT NULL"
        self.processes.wait_for(lambda: len(self.query(refreshed)) == 2)
        shell = self.manage("shell", "-c", RUN_EVERYTHING)
        assert shell.wait(60) == 0, shell.output
        live = f"FROM django_periodic_run WHERE id > {self.export}"
        # The entry of the long job is busy for minutes, so a quick call stands in for it.
        asked = f"{live} AND trigger != 'schedule' AND entry_name != 'export orders'"
        self.processes.wait_for(lambda: not self.query(f"SELECT 1 {asked} AND finished_at IS NULL"))
        assert (
            self.query(f"SELECT job, error {asked} AND status NOT IN ('succeeded', 'skipped')")
            == []
        )
        # A run that was skipped met a scheduled one of the same entry.
        succeeded = f"SELECT job, backend {live} AND status = 'succeeded'"
        self.processes.wait_for(lambda: dict(self.query(succeeded)).keys() == JOBS)
        return dict(self.query(succeeded))

    def wait_until_serving(self):
        def is_serving():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        self.processes.wait_for(is_serving)

    def sign_in(self, password):
        """The page that follows the admin's login."""
        self.wait_until_serving()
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


def check_the_replayed_day(shop):
    day = f"FROM django_periodic_run WHERE id < {shop.export}"
    assert shop.query(f"SELECT DISTINCT entry_name {day} AND status = 'failed'") == [
        ("advertise a tea",)
    ]
    assert shop.query(f"SELECT 1 {day} AND entry_name = 'mail daily sales' AND parent_run")
    hours = "ROUND(24 * (julianday({}) - julianday({})))"
    # The log of uptime has one outage, in which three hours were missed and the fourth ran late.
    uptime = "FROM django_periodic_period WHERE entry_id IS NULL ORDER BY id LIMIT 2"
    assert shop.query(f"SELECT {hours.format('until', 'since')} {uptime}") == [(11,), (9,)]
    missed = f"{day} AND entry_name = 'hourly sales' AND status = 'skipped'"
    assert shop.query(f"SELECT {hours.format('covers_until', 'scheduled_for')} {missed}") == [(2,)]
    changed = "json_extract(declared, '$.schedule') != schedule"
    assert shop.query(f"SELECT name FROM django_periodic_entry WHERE {changed}") == []


@pytest.mark.slow
def test_the_demo_serves_the_admin_and_runs_the_shop_without_celery_until_ctrl_c(shop, tmp_path):
    (tmp_path / "celery.py").write_text("raise ModuleNotFoundError('celery')")  # first on the path
    demo = shop.start_demo()

    overview = shop.sign_in(re.search(r"Password +(\S+)", demo.output)[1])
    assert "Log out" in overview
    assert "Earl Gray" in overview
    check_the_replayed_day(shop)
    shop.wait_for_export(orders=1)
    in_a_process = {"shop.jobs.rebuild_recommendations": "process"}
    assert shop.run_every_job() == dict.fromkeys(JOBS, "thread") | in_a_process
    live = f"django_periodic_run WHERE id > {shop.export}"
    for evidence in (
        "shop_order WHERE status = 'cancelled'",
        "shop_order WHERE id = 1 AND status = 'shipped' AND receipt_sent_at IS NOT NULL",
        "shop_product WHERE often_bought_with_id IS NOT NULL",
        "shop_dailysales WHERE orders > 0 AND revenue > 0",
        f"{live} AND parent_run AND output LIKE '%jp@example.com% of Assam%'",
        "shop_product WHERE name = 'Cast-iron teapot' AND price = 49.98",
        f"{live} AND output LIKE '%Your receipt for order 1%'",
    ):
        assert shop.query(f"SELECT 1 FROM {evidence}"), evidence

    children = psutil.Process(demo.pid).children()
    demo.send_signal(signal.SIGINT)
    assert demo.wait(60) == 0, demo.output
    assert [child.is_running() for child in children] == [False, False]
    assert shop.query("SELECT * FROM django_periodic_node") == []
    assert "Traceback" not in demo.output
    export = f"SELECT status, output LIKE '%@example.com%' {EXPORTS} AND id = {shop.export}"
    assert shop.query(export) == [("suspended", True)]
    assert shop.query(f"SELECT 1 {EXPORTS} AND status = 'pending' AND cursor IS NOT NULL")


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
