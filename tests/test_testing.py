import sys
import threading
from datetime import datetime, timedelta

import pytest
from django.test import TestCase
from django.utils import timezone

from django_periodic import ConfigurationError, clock, current_run
from django_periodic.models import Entry
from django_periodic.testing import ManualScheduler, running
from tests.project import jobs


class InAPlainTestCase(TestCase):
    def test_declared_entries_run_on_their_instants_with_no_thread(self):
        nightly = {"job": "add", "args": [1, 2], "schedule": "30 2 * * *", "timeout": "1m"}
        threads = threading.active_count()
        with (
            self.settings(PERIODIC={"SCHEDULE": {"nightly": nightly}}),
            ManualScheduler("2027-01-01 00:00") as scheduler,
        ):
            assert scheduler.advance("2h") == []
            runs = scheduler.advance("3 days")
            assert threading.active_count() == threads
        assert [f"{run.started_at:%d %H:%M}" for run in runs] == [
            "01 02:30",
            "02 02:30",
            "03 02:30",
        ]
        assert {(run.status, run.result) for run in runs} == {("succeeded", 3)}


@pytest.fixture
def scheduler(db):
    with ManualScheduler("2027-01-01 00:00") as manual:
        yield manual


def test_calls_retries_and_rate_limits_follow_the_manual_clock(scheduler):
    jobs.fail_until.using(countdown="1h").enqueue(2)
    for _ in range(2):
        jobs.limited.enqueue()
    assert [run.job for run in scheduler.run_due()] == ["limited"]
    assert [(run.job, run.status) for run in scheduler.advance("2h")] == [
        ("limited", "succeeded"),
        ("fail_until", "failed"),
        ("fail_until", "succeeded"),
    ]
    assert clock.now() == scheduler.now


def test_skipping_time_shows_what_catch_up_does(scheduler):
    Entry.objects.create(name="e", job="note", schedule="@hourly", catch_up="all")
    scheduler.skip("3h30m")
    assert [run.scheduled_for.hour for run in scheduler.run_due()] == [1, 2, 3]


def test_history_is_not_pruned_however_much_time_passes(scheduler):
    Entry.objects.create(name="e", job="note", schedule="@weekly")
    assert len(scheduler.advance("70 days")) == 10


def test_the_clock_does_not_go_back(scheduler):
    with pytest.raises(ValueError, match="before the clock"):
        scheduler.advance_to("2026-01-01")


def test_a_failed_query_in_a_job_does_not_break_the_tests_transaction(scheduler):
    jobs.clash.enqueue()
    jobs.add.enqueue(1)
    assert [run.status for run in scheduler.run_due()] == ["failed", "succeeded"]


def test_running_gives_a_job_that_is_called_directly_a_run():
    with running(last_success="2027-01-01 00:00Z", previous_occurrence="2027-01-02 00:00Z"):
        assert jobs.describe_run() == ["2027-01-02T00:00:00+00:00", "2027-01-01T00:00:00+00:00"]
        with running(attempt=3, cancelled=True, cursor={"page": 7}) as run:
            assert (current_run(), run.attempt, run.cancelled) == (run, 3, True)
            run.checkpoint({"page": run.cursor["page"] + 1})
        assert (run.cursor, current_run().attempt) == ({"page": 8}, 1)
    assert current_run() is None


def test_with_travel_the_whole_process_reads_the_schedulers_clock(db, settings, monkeypatch):
    settings.TIME_ZONE = "Asia/Tokyo"
    monkeypatch.setattr(jobs, "functions", [lambda: [str(timezone.now()), str(datetime.now())]])
    with ManualScheduler("2031-01-01 00:00Z", travel=True) as scheduler:
        jobs.call_function.using(eta=timezone.now() + timedelta(hours=1.5)).enqueue(0)
        [run] = scheduler.advance("2h")
        scheduler.skip(0.123456)
        assert timezone.now() == scheduler.now
    assert run.result == ["2031-01-01 01:30:00+00:00", "2031-01-01 10:30:00"]
    assert timezone.now() != scheduler.now


def test_travel_without_its_extra_says_how_to_install_it(db, monkeypatch):
    scheduler = ManualScheduler(travel=True)
    # Briefly, since an old time-machine imports itself whenever anything reads the time.
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "time_machine", None)
        with pytest.raises(ConfigurationError, match=r"\[testing\]"):
            scheduler.__enter__()
