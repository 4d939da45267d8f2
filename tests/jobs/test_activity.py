"""Output and progress while a run is under way. Jobs run in real threads, on the manual clock."""

from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from queue import Queue

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_periodic import current_run
from django_periodic.beat import DatabaseScheduler
from django_periodic.core import activity
from django_periodic.core.conf import get_settings
from django_periodic.core.payloads import tail
from django_periodic.models import Entry, Run
from django_periodic.monitoring.alerts import send_alerts
from django_periodic.monitoring.health_queries import stuck_runs
from django_periodic.testing import running
from tests.admin.pages import url
from tests.management.conftest import periodic


class Puppet:
    """A node, and a run on it that does what the test tells it to."""

    def __init__(self, clock, as_job, **fields):
        self.clock, self.orders = clock, Queue()
        settings = replace(get_settings(), shutdown_grace=timedelta(), kill_grace=timedelta())
        self.scheduler = DatabaseScheduler(settings=settings)
        fields = {"name": "e", "schedule": "@yearly", **as_job(self.obey), **fields}
        self.pk = Entry.objects.create(**fields).run_now().pk
        self.wait(0)

    def obey(self):
        while order := self.orders.get():
            try:
                order(current_run())
            finally:
                self.orders.task_done()

    def do(self, order):
        self.orders.put(order)
        self.orders.join()

    def wait(self, seconds):
        self.clock.advance(timedelta(seconds=seconds))
        while not self.scheduler.tick():
            pass
        return Run.objects.get(pk=self.pk)


@pytest.fixture
def start(db, clock, as_job):
    started = []
    yield lambda **fields: started.append(Puppet(clock, as_job, **fields)) or started[-1]
    for puppet in started:
        puppet.orders.put(None)
        puppet.scheduler.close()


def test_output_and_progress_are_stored_each_second_and_only_when_they_change(start):
    job = start()
    job.do(lambda run: (print("one"), run.progress(13, 40, "orders"), run.checkpoint(13)))
    assert (job.wait(0.9).output, job.wait(0).progress) == ("", None)
    run = job.wait(0.1)
    assert (run.output, run.cursor) == ("one\n", 13)
    assert run.progress == {"done": 13, "total": 40, "note": "orders"}
    job.do(lambda run: print("two"))
    assert (job.wait(0.5).output, job.wait(0.5).output) == ("one\n", "one\ntwo\n")
    with CaptureQueriesContext(connection) as queries:
        job.wait(1)
    assert not [query for query in queries if "UPDATE" in query["sql"]]


def test_a_run_whose_node_dies_keeps_what_was_stored_and_its_retry_gets_the_cursor(
    start, start_node
):
    job = start(retries=1, retry_delay="1h")
    job.do(lambda run: (print("stored"), run.progress(1), run.checkpoint(Decimal(1))))
    job.wait(1)
    job.do(lambda run: (print("too late"), run.checkpoint(Decimal(2))))
    start_node(heartbeat=timedelta(seconds=5), dead_after=timedelta(seconds=30)).run_for(90)
    lost, retry = Run.objects.order_by("pk")
    assert (lost.status, lost.output, lost.progress["done"]) == ("lost", "stored\n", 1)
    assert (retry.cursor, retry.progress) == (Decimal(1), None)


def test_a_thread_that_outlasts_the_shutdown_keeps_all_that_it_printed(start):
    job = start()
    job.do(lambda run: print("cut off"))
    job.scheduler.close()
    assert Run.objects.values_list("status", "output").get() == ("lost", "cut off\n")


def test_a_revoked_thread_stops_at_its_next_checkpoint(start):
    job = start()
    job.wait(0).revoke(terminate=True)
    job.wait(1)
    job.scheduler.wakeup.wait(0)
    job.do(lambda run: run.checkpoint(1))
    job.scheduler.wakeup.wait(30)
    assert (job.wait(0).status, Run.objects.count()) == ("revoked", 1)


@pytest.mark.parametrize("policies", [{"stuck_after": "3m"}, {"schedule": "every 1m"}])
@pytest.mark.parametrize("report", ["progress", "checkpoint"])
def test_progress_keeps_a_run_from_being_stuck_and_output_does_not(start, clock, policies, report):
    def is_stuck():
        send_alerts(get_settings(), clock.now(), job.scheduler.active_runs)
        return bool(stuck_runs(clock.now(), timedelta(minutes=1)))

    job = start(**policies)
    for minute in range(6):
        job.do(lambda run, minute=minute: getattr(run, report)(minute + 1))
        job.wait(60)
        assert not is_stuck()
    for _ in range(4):
        job.do(lambda run: (print("still trying"), getattr(run, report)(6)))
        job.wait(60)
    assert is_stuck()
    assert "It is stuck here" in job.wait(0).error
    job.do(lambda run: getattr(run, report)(7))
    assert (job.wait(1).error, is_stuck()) == ("", False)


def test_the_page_and_the_history_show_progress_with_the_time_left(
    start, clock, monkeypatch, admin_client
):
    monkeypatch.setattr(activity, "time", clock)
    job = start()
    job.do(lambda run: run.progress(1000, 4000, "<b>orders"))  # as a run that continues another
    job.wait(60)
    job.do(lambda run: run.progress(2000, 4000, "<b>orders"))
    run = job.wait(1)
    page = admin_client.get(url("run_change", run)).text
    assert '<progress value="0.5000"' in page
    assert "2,000 of 4,000 &lt;b&gt;orders (50%)" in page
    assert "about 2m left" in page
    assert "2,000 of 4,000 &lt;b&gt;" in admin_client.get(url("run_changelist")).text
    assert "orders (50%), about 2m left" in periodic("history", "--run", run.pk).out


def test_wait_streams_each_line_once_also_when_the_start_has_been_cut(db, clock, monkeypatch):
    lines = [f"line {number} {'é' * 50}" for number in range(3000)]
    text = "\n".join(lines)
    sizes = iter([0, 10, 30_000, 60_000, 60_000, 90_000, 170_000, len(text)])

    def next_second(instant):
        size = next(sizes)
        status = "succeeded" if size == len(text) else "running"
        progress = {"done": size, "total": None, "note": "letters"}
        Run.objects.update(status=status, output=tail(text[:size]), progress=progress)

    monkeypatch.setattr(clock, "sleep_until", next_second)
    Entry.objects.create(name="e", job="note", schedule="@yearly")
    outcome = periodic("run", "e", "--wait")
    before, after = outcome.out.split("[Some output is left out: only the last 64 KB are kept.]\n")
    assert before.partition("\n")[2] == f"{text[:90_000]}\n"
    assert text.endswith(after.rpartition("\nRun ")[0])
    assert outcome.err.count("Progress: 60,000 letters\n") == 1


@pytest.mark.parametrize("arguments", [(-1,), ("3",), (None,), (float("nan"),), (1, float("inf"))])
def test_progress_that_is_no_amount_is_refused(arguments):
    with running() as run, pytest.raises(ValueError, match="not a number of zero or more"):
        run.progress(*arguments)


def test_any_number_and_any_note_can_be_stored(node, as_job):
    job = as_job(lambda: current_run().progress(Decimal("1.5"), 0, "\0" + "x" * 999))
    run = Entry.objects.create(name="e", schedule="@yearly", **job).run_now()
    node.tick()
    run.refresh_from_db()
    assert run.progress == {"done": 1.5, "total": 0, "note": "\\x00" + "x" * 199}
