"""Hand-off to real Celery workers, on Redis and on RabbitMQ."""

import signal
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pytest
from django.core.exceptions import ValidationError

from django_periodic.models import Entry, Node, Run
from tests.jobs.following import use_each_feature
from tests.project import jobs
from tests.support.brokers import SHARED_BROKERS, CelerySite, PrivateRedis
from tests.support.processes import free_port

pytestmark = pytest.mark.services


@pytest.fixture(autouse=True)
def _celery_app(settings):
    settings.PERIODIC = {
        "CELERY_APP": "tests.project.celery.app",
        "CELERY_TASKS": ["billing.charge"],
    }


@pytest.fixture(params=SHARED_BROKERS)
def site(request, processes):
    site = CelerySite(processes, SHARED_BROKERS[request.param])
    yield site
    processes.close()
    site.remove_queues()


def run_now(job, **fields):
    return Entry.objects.create(name=f"the {job}", job=job, schedule="@yearly", **fields).run_now()


def test_a_worker_runs_tasks_and_our_jobs_and_reports_on_both(site, processes):
    site.worker()
    site.runbeat()
    options = {"queue": site.other_queue, "priority": 3, "headers": {"tenant": "acme"}}
    echo = run_now("celery_echo", args=[1], kwargs={"a": None}, options=options, expires="1h")
    added = run_now("add", args=[2, 3], backend="celery")
    failed = run_now("celery_fail", retries=1, retry_delay=0.1)
    retried = run_now("celery_retry")
    scheduled = Entry.objects.create(
        name="grid", job="note", schedule="every 500ms", backend="celery"
    )

    result = processes.wait_for_status(echo, "succeeded").result
    assert (result["args"], result["kwargs"], echo.output) == ([1], {"a": None}, "echoing\n")
    assert (result["routing_key"], result["priority"]) == (site.other_queue, 3)
    assert result["headers"]["tenant"] == "acme"
    assert result["headers"]["periodic_task_name"] == "the celery_echo"
    assert result["expires"] == echo.expires_at.isoformat()
    assert echo.started_at <= echo.finished_at

    processes.wait_for_status(added, "succeeded")
    assert (added.result, added.output) == (5, "adding 2 and 3\n")
    assert added.remote_id
    assert processes.wait_for_status(retried, "succeeded").result == "second time"
    assert "RuntimeError: remote boom" in processes.wait_for_status(failed, "failed").error
    processes.wait_for(failed.entry.runs.filter(attempt=2, status="failed").exists)
    assert list(Entry.objects.failing()) == [failed.entry]
    processes.wait_for(lambda: scheduled.runs.filter(status="succeeded").count() >= 2)

    assert "Reject" in processes.wait_for_status(run_now("celery_reject"), "failed").error
    hung = run_now("celery_hang", timeout="1s")
    processes.wait_for_status(hung, "timed_out")
    crashed = run_now("crash", backend="celery")
    assert "exited prematurely" in processes.wait_for_status(crashed, "failed").reason


def test_keys_and_chains_hold_for_runs_that_a_worker_carries_out(processes):
    site = CelerySite(processes, PrivateRedis(processes).url)
    site.worker()
    site.runbeat()
    remote = {"backend": "celery", "concurrency_key": "erp"}
    first = Entry.objects.create(name="a", job="work", args=[1, 0.2], schedule="manual", **remote)
    Entry.objects.create(name="b", job="work", args=[1, 0.2], schedule="after a", **remote)
    Entry.objects.create(name="c", job="celery_fail", schedule="after b", **remote)
    last = Entry.objects.create(name="d", job="note", schedule="after c")
    first.run_now(), run_now("crash", **remote), run_now("work", args=[1, 0.2], **remote)

    assert "of 'c', earlier in its chain" in processes.wait_for(last.runs.first).reason
    log = [line for line in processes.starts() if line["job"] == "work"]
    assert [line["entry"] for line in log] == ["a", "a", "the work", "the work", "b", "b"]
    with pytest.raises(ValidationError, match="concurrency"):
        run_now("billing.charge", **remote)


def test_a_message_delivered_twice_starts_our_job_once_and_a_revoked_one_never(site, processes):
    site.runbeat()
    twice = jobs.add.using(backend="celery").enqueue(1)
    message = site.take_message()
    revoked = processes.wait_for_status(jobs.note.using(backend="celery").enqueue(), "queued")
    processes.wait_for(lambda: Run.objects.get(pk=revoked.pk).remote_id)
    assert revoked.revoke()
    revoked_task = run_now("celery_echo")
    processes.wait_for(lambda: Run.objects.get(pk=revoked_task.pk).remote_id)
    assert revoked_task.revoke()
    site.publish(message)
    site.publish(message)

    worker = site.worker()
    processes.wait_for(lambda: worker.output.count("dropping its message") == 2)
    processes.wait_for_status(twice, "succeeded")
    worker.wait_for_output("Discarding revoked task")
    assert [start["run"] for start in processes.starts()] == [twice.pk]


def test_a_task_of_another_codebase_is_sent_with_its_routing(site, processes):
    site.runbeat(CELERY_TASKS=["billing.charge"])
    options = {"queue": site.queue, "exchange": site.queue, "routing_key": site.queue}
    run = processes.wait_for_status(run_now("billing.charge", args=[9], options=options), "sent")
    message = site.take_message()
    assert (message.headers["task"], message.headers["id"]) == ("billing.charge", run.remote_id)
    assert message.decode()[0] == [9]
    assert message.delivery_info["exchange"] == site.queue
    assert Entry.objects.get().last_status == "sent"


def test_a_run_that_never_reports_stops_blocking_its_entry_and_a_late_report_corrects_it(
    site, processes
):
    site.runbeat(REPORT_TIMEOUT=1)
    silent = processes.wait_for_status(run_now("celery_echo"), "queued")
    assert processes.wait_for_status(silent.entry.run_now(), "skipped")
    assert "No report came" in processes.wait_for_status(silent, "lost").reason
    processes.wait_for_status(silent.entry.run_now(), "queued", "lost")
    expired = processes.wait_for_status(run_now("note", backend="celery", expires=0.7), "expired")

    site.worker()
    processes.wait_for_status(silent, "succeeded")
    processes.wait_for(lambda: Run.objects.filter(status="succeeded").count() == 2)
    assert Entry.objects.get(pk=silent.entry_id).run_count == 2
    assert expired.pk not in {start["run"] for start in processes.starts()}


@pytest.mark.parametrize("fault", ["stopped", "frozen"])
def test_a_broker_outage_delays_only_its_own_runs(processes, fault):
    broker = PrivateRedis(processes)
    site = CelerySite(processes, broker.url, TEST_RESULT_BACKEND=broker.url)
    beat = site.runbeat()
    before = jobs.note.using(backend="celery").enqueue()
    processes.wait_for(lambda: broker.length(site.queue))
    if fault == "stopped":
        broker.process.stop()
    else:
        broker.process.send_signal(signal.SIGSTOP)

    during = [jobs.note.using(backend="celery").enqueue() for _ in range(3)]
    waiting = Run.objects.filter(status="pending", reason__startswith="Cannot send to celery")
    processes.wait_for(lambda: waiting.count() == 3)
    during.append(run_now("celery_echo"))
    local = processes.wait_for_status(jobs.add.enqueue(1), "succeeded")
    processes.wait_for(lambda: waiting.count() == 4)
    processes.wait_for(lambda: "Cannot send to celery" in Node.objects.get().problem)

    if fault == "stopped":
        broker.start()
    else:
        broker.process.send_signal(signal.SIGCONT)
    site.worker()
    for run in [before, *during]:
        processes.wait_for_status(run, "succeeded")
    started = sorted(start["run"] for start in processes.starts())
    assert started == sorted(run.pk for run in [before, local, *during])
    assert beat.output.count("stay pending until it answers") == 1


def test_a_rate_limit_spaces_the_sends(processes):
    broker = PrivateRedis(processes)
    site = CelerySite(processes, broker.url)
    site.runbeat()
    runs = [jobs.limited.using(backend="celery").enqueue() for _ in range(5)]
    processes.wait_for(lambda: Run.objects.filter(remote_id__isnull=False).count() == 5)
    last_sent = max(run.report_by for run in Run.objects.all()).timestamp() - 3600
    assert last_sent - runs[0].due_at.timestamp() >= 4 * 0.2


def test_once_fails_with_the_cause_when_the_broker_is_down(processes):
    jobs.note.using(backend="celery").enqueue()
    once = processes.manage(
        "runbeat",
        "--once",
        env={"TEST_BROKER_URL": f"redis://127.0.0.1:{free_port()}"},
        periodic={"CELERY_APP": "tests.project.celery.app"},
    )
    assert once.wait(40) == 1
    assert "Due runs are left: Cannot send to celery" in once.output


@pytest.mark.parametrize("site", [next(iter(SHARED_BROKERS))], indirect=True)
def test_a_worker_stores_progress_and_gives_a_job_its_entrys_past(site, processes, tmp_path):
    site.worker()
    site.runbeat()
    use_each_feature(processes, tmp_path, "celery")
    arguments = [UUID(int=7), Decimal("1.10"), datetime(2027, 1, 4, tzinfo=UTC), date(2027, 1, 4)]
    own_task = processes.wait_for_status(run_now("celery_describe", args=arguments), "succeeded")
    assert (own_task.result, own_task.progress["done"]) == (repr(tuple(arguments)), 4)
    with pytest.raises(ValidationError, match="Celery cannot carry a timedelta"):
        run_now("celery_echo", args=[timedelta(1)])
