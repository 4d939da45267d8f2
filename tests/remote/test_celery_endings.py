"""Each way in which a real Celery worker can end a task gives a true record, at once."""

import json
import signal

import celery
import psutil
import pytest
from celery import Celery
from django.db import connection

from django_periodic.models import Run
from tests.backends.support import enqueue
from tests.support.brokers import SHARED_BROKERS, CelerySite, PrivateRedis
from tests.support.processes import database_settings, free_port

pytestmark = pytest.mark.services
ENDED = ("succeeded", "failed", "timed_out", "revoked", "expired", "skipped", "lost", "sent")
ACKS_LATE = {"task_acks_late": True, "task_reject_on_worker_lost": True}


@pytest.fixture
def start_site(processes):
    """Starts a node on a Redis of the test's own. Keywords are Celery's settings."""

    def start(env=None, **conf):
        site = CelerySite(processes, PrivateRedis(processes).url, TEST_CELERY=json.dumps(conf))
        site.runbeat(env=env)
        return site

    return start


def send(job, *args, **policies):
    return enqueue(job, *args, backend="celery", **policies)


def ending(processes, run):
    return processes.wait_for_status(run, *ENDED).status, run.reason


def wait_until_started(processes, *runs):
    processes.wait_for(
        lambda: {start["run"] for start in processes.starts()} >= {r.pk for r in runs}
    )
    for run in runs:
        run.refresh_from_db()


def test_endings_that_the_task_itself_brings_about(start_site, processes):
    start_site(env={"TEST_NEWER_CODE": "1"}).worker()
    ignored = "The task raised Ignore or was replaced by another, so Celery has no result for it."
    for how in ("ignore", "replace"):
        assert ending(processes, send("celery_end", how)) == ("sent", ignored)
    late = "Celery's own retry of it came after its expiry."
    assert ending(processes, send("celery_end", "retry", expires=1.9)) == ("failed", late)
    status, reason = ending(processes, send("celery_end", "crash"))
    assert (status, "WorkerLostError" in reason) == ("failed", True)
    status, reason = ending(processes, send("celery_end", "ignore the soft limit", timeout=0.5))
    assert (status, "TimeLimitExceeded" in reason) == ("timed_out", True)
    exited = send("celery_end", "exit")
    assert ending(processes, exited)[0] == "lost"
    unknown = "The Celery worker that got it has no task named 'celery_newer'."
    assert ending(processes, send("celery_newer")) == ("failed", unknown)


def test_a_revocation_in_celery_ends_the_run_without_a_retry(start_site, processes):
    site = start_site(worker_enable_remote_control=True)
    site.worker()
    started = [send("celery_end", "hang", retries=1), send("sleep", 600, retries=1)]
    wait_until_started(processes, *started)
    waiting = send("celery_end", "hang")
    processes.wait_for(lambda: Run.objects.get(pk=waiting.pk).remote_id)
    waiting.refresh_from_db()
    with Celery(broker=site.url, set_as_current=False, fixups=[]) as app:
        app.control.revoke(waiting.remote_id)
        app.control.revoke([run.remote_id for run in started], terminate=True)
    for run in started:
        assert ending(processes, run) == ("revoked", "It was terminated in Celery.")
    assert ending(processes, waiting) == ("revoked", "It was revoked in Celery.")
    assert Run.objects.count() == 3


@pytest.mark.parametrize("pool", ["prefork", "solo"])
@pytest.mark.parametrize("job", [("celery_end", "hang"), ("sleep", 600)], ids=["its own", "ours"])
def test_a_cold_shutdown_is_no_success(start_site, processes, pool, job):
    if pool == "solo" and celery.VERSION < (5, 5):
        pytest.skip("a solo worker of this version lets its task run on")
    worker = start_site().worker("--pool", pool)
    wait_until_started(processes, run := send(*job))
    worker.send_signal(signal.SIGQUIT)
    status, reason = ending(processes, run)
    if pool == "solo" and "does not implement kill_job" in run.error:
        assert status == "failed"  # from 5.5 on, Celery's handler raises that inside the task
    else:
        assert (status, reason) == ("lost", "Its worker was stopped before it ended.")


@pytest.mark.parametrize("broker", SHARED_BROKERS)
def test_a_message_that_comes_again_ends_our_job_and_resumes_a_task(processes, broker):
    site = CelerySite(processes, SHARED_BROKERS[broker], TEST_CELERY=json.dumps(ACKS_LATE))
    try:
        site.runbeat()
        site.worker()
        status, reason = ending(processes, ours := send("crash"))
        assert (status, reason.startswith("Its message came again")) == ("lost", True)
        for how in ("crash", "requeue"):
            assert ending(processes, send("celery_end", how)) == ("succeeded", "")
        assert [start["run"] for start in processes.starts()].count(ours.pk) == 1
    finally:
        processes.close()
        site.remove_queues()


def test_a_send_that_a_singleton_task_drops_is_skipped(start_site, processes):
    start_site(env={"TEST_SINGLETON": "1"})
    first = send("celery_single")
    processes.wait_for(lambda: Run.objects.get(pk=first.pk).remote_id)
    status, reason = ending(processes, send("celery_single"))
    assert (status, "did not publish it" in reason) == ("skipped", True)
    assert Run.objects.get(pk=first.pk).status == "queued"


@pytest.mark.postgresql
@pytest.mark.psycopg3
def test_children_do_not_inherit_a_connection_pool(start_site, processes):
    pooled = {"DATABASES": {"default": database_settings(OPTIONS={"pool": {"timeout": 3}})}}
    start_site().worker("--max-tasks-per-child=1", settings=pooled)
    runs = [send("celery_echo") for _ in range(10)]
    assert [ending(processes, run)[0] for run in runs] == ["succeeded"] * 10


@pytest.mark.postgresql
def test_a_revoked_task_does_not_run_after_the_workers_connections_were_dropped(
    start_site, processes
):
    site = start_site()
    worker = site.worker()
    processes.wait_for_status(first := send("celery_echo"), "succeeded")
    psutil.Process(worker.pid).suspend()
    revoked = send("celery_echo")
    processes.wait_for(lambda: Run.objects.get(pk=revoked.pk).remote_id)
    assert revoked.revoke()
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
    psutil.Process(worker.pid).resume()
    worker.wait_for_output("Discarding revoked task")
    assert [start["run"] for start in processes.starts()] == [first.pk]


@pytest.mark.parametrize("first", ["dead", "frozen"])
def test_a_send_fails_over_to_the_next_broker(processes, first):
    alive, url = PrivateRedis(processes), f"redis://127.0.0.1:{free_port()}/0"
    if first == "frozen":
        url = (frozen := PrivateRedis(processes)).url
        frozen.process.send_signal(signal.SIGSTOP)
    site = CelerySite(processes, f"{url};{alive.url}")
    beat = site.runbeat()
    for count in (1, 2):
        send("celery_echo")
        processes.wait_for(lambda count=count: alive.length(site.queue) == count)
    assert "Cannot send" not in beat.output


def test_a_transport_that_takes_none_of_our_options_works(processes, tmp_path):
    site = CelerySite(processes, f"sqla+sqlite:///{tmp_path}/broker.sqlite3")
    site.runbeat()
    first = send("add", 1, 2)
    processes.wait_for(lambda: Run.objects.get(pk=first.pk).remote_id)
    site.worker()
    assert processes.wait_for_status(first, "succeeded").result == 3
    assert processes.wait_for_status(send("add", 2, 2), "succeeded").result == 4
