"""Real nodes and workers, with the real Sentry and OpenTelemetry SDKs."""

import json
from datetime import timedelta

import pytest
from django.conf import settings as django_settings
from django.utils import timezone

from django_periodic.models import Entry, Run
from tests.backends.support import enqueue
from tests.remote.test_django_tasks import QUEUED
from tests.support.brokers import SHARED_BROKERS, CelerySite

pytestmark = pytest.mark.slow

SITE = {"INSTALLED_APPS": [*django_settings.INSTALLED_APPS, "tests.telemetry.site"]}
ENQUEUE = """
import sys, django
django.setup()
from opentelemetry import trace
from tests.telemetry.site import jobs
with trace.get_tracer("shop").start_as_current_span("request"):
    for backend in sys.argv[1:]:
        job = jobs.observed_async if backend == "asyncio" else jobs.observed
        job.using(backend=backend).enqueue(backend)
"""


def sent(processes, kind):
    path = processes.folder / f"{kind}.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def spans_of(processes, run):
    return [s for s in sent(processes, "span") if s["attributes"].get("periodic.run_id") == run.pk]


def events_of(processes, run):
    return [e for e in sent(processes, "event") if e["tags"].get("periodic.run_id") == str(run.pk)]


def check_backends(processes, *backends, **options):
    """Have a call fail and then succeed on each backend, and check what both SDKs were given."""
    caller = processes.python("-c", ENQUEUE, *backends, **options)
    assert caller.wait(60) == 0, caller.output
    processes.wait_for(lambda: Run.objects.filter(status="succeeded").count() == len(backends), 90)
    runs = list(Run.objects.all())
    processes.wait_for(lambda: all(spans_of(processes, run) for run in runs))
    spans = sent(processes, "span")
    [request] = [span["context"] for span in spans if span["name"] == "request"]
    inner = [span["parent_id"] for span in spans if span["name"] == "inner"]
    for run in runs:
        [span] = spans_of(processes, run)
        assert [link["context"]["span_id"] for link in span["links"]] == [request["span_id"]]
        assert (span["parent_id"], inner.count(span["context"]["span_id"])) == (None, 1)
        assert span["context"]["trace_id"] != request["trace_id"]
        assert (span["name"], span["attributes"]["periodic.status"]) == (run.job, run.status)
        assert (span["status"]["status_code"] == "ERROR") == (run.status == "failed")
    assert len(sent(processes, "event")) == len(backends)
    for run in Run.objects.filter(status="failed"):
        [event] = events_of(processes, run)
        assert event["exception"]["values"][-1]["value"] == run.backend
        assert (event["tags"]["periodic.job"], event["tags"]["region"]) == (run.job, "eu")
        assert [tag for tag in event["tags"] if "tenant" in tag] == [f"tenant-{run.backend}"]
        crumbs = [crumb.get("message", "") for crumb in event["breadcrumbs"]["values"]]
        assert [text for text in crumbs if "working" in text] == [f"working for {run.backend}"]
        assert run.job in event["fingerprint"]


def test_local_backends_and_django_tasks(processes):
    processes.runbeat("-c1", settings=SITE | QUEUED)
    flags = ("--interval=0.05", "--no-reload", "--no-startup-delay")
    processes.manage("db_worker", *flags, settings=SITE | QUEUED)
    check_backends(
        processes, "thread", "process", "isolated", "asyncio", "tasks", settings=SITE | QUEUED
    )


@pytest.mark.services
def test_celery(processes):
    site = CelerySite(processes, SHARED_BROKERS["redis"])
    options = {
        "settings": SITE,
        "env": site.env,
        "periodic": {"CELERY_APP": "tests.project.celery.app"},
    }
    try:
        site.worker(settings=SITE)
        processes.runbeat(**options)
        check_backends(processes, "celery", **options)
    finally:
        processes.close()
        site.remove_queues()


def test_timeouts_crashes_and_lost_runs_are_one_event_and_one_span_each(processes):
    began = timezone.now() - timedelta(minutes=1)
    lost = Run.objects.create(job="note", status="running", owner=1, started_at=began)
    processes.runbeat(settings=SITE, env={"TEST_LOG_EVENTS": "1"})
    entry = Entry.objects.create(name="e", job="spin", args=[True], schedule="@yearly", timeout=0.3)
    endings = {
        lost: "lost",
        entry.run_now(): "timed_out",
        enqueue("await_cancellation", backend="asyncio", timeout=0.3): "timed_out",
        enqueue("crash", backend="process"): "failed",
        enqueue("fail"): "failed",
    }
    for run, status in endings.items():
        processes.wait_for_status(run, status)
        [span] = processes.wait_for(lambda run=run: spans_of(processes, run))
        [event] = events_of(processes, run)
        assert (span["attributes"]["periodic.status"], event["tags"]["periodic.status"]) == (
            status,
            status,
        )
        assert event["tags"].get("periodic.entry", "") == run.entry_name
    assert len(sent(processes, "event")) == len(endings)
    assert sent(processes, "check_in") == []


@pytest.mark.parametrize("scheduler", ["database", "memory"])
def test_declared_entries_check_in_before_and_after_each_scheduled_run(processes, scheduler):
    declared = {
        "shop.good": {"job": "note", "schedule": "every 500ms", "backend": "process"},
        "Bad one": {"job": "fail", "schedule": "every 500ms"},
    }
    Entry.objects.create(name="undeclared", job="note", schedule="every 200ms")
    node = processes.runbeat(
        "-S", scheduler, settings=SITE, periodic={"SCHEDULE": declared, "SENTRY_MONITORS": True}
    )
    processes.wait_for(lambda: len(processes.starts("shop.good")) > 1)
    assert node.stop() == 0
    pairs = {}
    for each in sent(processes, "check_in"):
        pairs.setdefault((each["monitor_slug"], each["check_in_id"]), []).append(each["status"])
    assert {(slug, *statuses) for (slug, _), statuses in pairs.items()} == {
        ("shop-good", "in_progress", "ok"),
        ("bad-one", "in_progress", "error"),
    }
    assert len(pairs) == len(processes.starts("shop.good") + processes.starts("Bad one"))
