"""`previous_occurrence`, `last_success` and `Skip`."""

from datetime import UTC, datetime, timedelta

import pytest

from django_periodic import Skip, current_run
from django_periodic.beat import PersistentScheduler, Scheduler
from django_periodic.explaining import explain
from django_periodic.models import Entry, Run
from django_periodic.models.backfill import backfill
from django_periodic.testing import ManualScheduler
from tests.project import jobs
from tests.support.stepping import UNHURRIED, SteppedNode

HOUR = 3600


def hour(number):
    return datetime(2027, 1, 4, tzinfo=UTC) + timedelta(hours=number)


@pytest.fixture
def sync(as_job):
    """Entry fields for a job that fails at 2:00 and skips 3:00, and the watermarks that it saw."""
    seen = []

    def job():
        run = current_run()
        seen.append(run.last_success)
        if run.scheduled_for == hour(2):
            raise RuntimeError
        if run.scheduled_for == hour(3):
            raise Skip("no new files")

    return {"schedule": "@hourly", **as_job(job)}, seen


def test_last_success_passes_over_failures_and_skips_and_outlives_pruning(start_node, sync):
    fields, seen = sync
    Entry.objects.create(name="e", **fields)
    start_node(keep_runs=timedelta(minutes=1)).run_for(5 * HOUR)
    assert seen == [None, hour(1), hour(1), hour(1), hour(4)]
    assert not Run.objects.filter(scheduled_for=hour(1))


@pytest.mark.parametrize(
    ("scheduler", "after_restart"), [(PersistentScheduler, hour(1)), (Scheduler, None)]
)
def test_it_works_without_tables(clock, settings, tmp_path, sync, scheduler, after_restart):
    fields, seen = sync
    settings.PERIODIC = {"SCHEDULE": {"e": fields}, "SCHEDULE_FILE": str(tmp_path / "shelf")}
    for hours in (2, 1):
        (node := SteppedNode(clock, scheduler, **UNHURRIED)).run_for(hours * HOUR)
        node.stop()
    assert seen == [None, hour(1), after_restart]


def test_each_caught_up_run_sees_the_one_before_it(node, clock, sync):
    fields, seen = sync
    clock.advance(timedelta(hours=3))
    Entry.objects.create(name="e", catch_up="all", **fields)
    node.tick()
    clock.advance(timedelta(hours=3))
    node.tick()
    assert seen == [None, hour(4), hour(5)]


def test_neither_a_backfill_nor_running_an_old_one_again_moves_it(node, clock, sync):
    fields, seen = sync
    entry = Entry.objects.create(name="e", **fields)
    list(backfill(entry, [hour(0)]))
    node.run_for(HOUR)
    entry.runs.get(trigger="backfill").run_again()
    node.tick()
    entry.run_now()
    node.tick()
    assert seen == [None, None, hour(1), hour(1)]


def test_successes_that_a_node_of_the_first_release_has_recorded_count(node, sync):
    fields, seen = sync
    entry = Entry.objects.create(name="e", **fields)
    node.run_for(4 * HOUR)
    Entry.objects.update(last_success_for=hour(1), noted_run_count=1)  # it writes neither
    list(backfill(entry, [hour(9)]))
    node.tick()
    Run.objects.all().delete()
    node.run_for(HOUR)
    assert seen[-2:] == [hour(4), hour(4)]


@pytest.mark.parametrize(
    ("fields", "previous"),
    [
        ({"schedule": "0 9 * * mon-fri"}, "2027-03-26T09:00:00+00:00"),
        ({"schedule": "0 9 * * *", "timezone": "Europe/Berlin"}, "2027-03-27T08:00:00+00:00"),
        ({"schedule": "every 1d", "jitter": "1h"}, "2027-03-28T00:00:00+00:00"),
        ({"schedule": "every 1d", "starts_at": "2027-03-29 00:00Z"}, None),
        ({"schedule": "at 2027-03-29 00:00"}, None),
    ],
)
def test_previous_occurrence_is_the_schedules_whether_or_not_it_ran(db, fields, previous):
    with ManualScheduler("2027-03-28 00:30Z") as scheduler:
        Entry.objects.create(name="e", job="describe_run", **fields)
        assert scheduler.advance("2d")[0].result == [previous, None]


def test_a_call_has_neither(db):
    with ManualScheduler() as scheduler:
        jobs.describe_run.enqueue()
        assert [run.result for run in scheduler.run_due()] == [[None, None]]


@pytest.mark.parametrize(
    ("given", "stored"), [("no new files",) * 2, ("", "The job had nothing to do.")]
)
def test_skip_is_no_failure_and_gets_no_retry(node, caplog, given, stored):
    entry = Entry.objects.create(name="e", job="skip", args=[given], schedule="@hourly", retries=2)
    node.run_for(HOUR + 600)
    run = Run.objects.get()
    assert (run.status, run.reason, run.error, run.started_at) == ("skipped", stored, "", hour(1))
    assert not Entry.objects.failing()
    assert not [record for record in caplog.records if record.levelname in ("WARNING", "ERROR")]
    assert explain(entry).text.startswith(f"It ran, and the job skipped run {run.pk}. {stored}")
    assert run.run_again()
