"""Each success of an entry starts the entries that run after it, once."""

from datetime import timedelta

import pytest
from django.core.exceptions import ValidationError

from django_periodic import ConfigurationError
from django_periodic.beat import Scheduler
from django_periodic.checks import check_project
from django_periodic.core import discovery
from django_periodic.models import Entry, Run
from django_periodic.models.backfill import backfill, past_occurrences
from django_periodic.store.database import outcomes, runs
from tests.business.conftest import create
from tests.project import jobs
from tests.support.sql import execute

BEATING = {"heartbeat": timedelta(seconds=5), "dead_after": timedelta(seconds=30)}


def history(name):
    found = Run.objects.filter(entry_name=name).order_by("pk")
    return [(f"{run.scheduled_for:%H:%M}", run.status) for run in found]


def errors():
    return dict(Entry.objects.exclude(error="").values_list("name", "error"))


@pytest.fixture
def chain(node):
    def make(job="note", schedule="every 10m", **fields):
        first = create("extract", schedule, job, **fields)
        create("load", "after extract"), create("report", "After  load ")
        node.tick()
        return first

    return make


def test_a_chain_runs_in_order_with_its_parents_occurrence(node, chain):
    chain("sleep", args=[30])
    create("audit", "after extract")
    node.run_for(700)
    assert [run.name for run in node.runs()] == ["extract", "load", "audit", "report"]
    assert (set(node.slots()), node.start_times("report")) == ({"00:10:00"}, ["00:10:30"])
    by_name = {run.entry_name: run for run in Run.objects.all()}
    assert by_name["report"].parent_run == by_name["load"].pk
    assert set(Entry.objects.with_state().values_list("state", flat=True)) == {"active"}


def test_a_manual_entry_runs_only_by_hand_and_so_does_its_chain(node, chain):
    first = chain(schedule="manual")
    node.run_for(3600)
    assert (node.runs(), Entry.objects.with_state().get(name="extract").state) == ([], "active")
    run = first.run_now()
    node.run_for(60)
    run.run_again()
    node.tick()
    assert history("report") == [("01:00", "succeeded")] * 2


def test_a_backfill_starts_a_slow_dependent_once_for_each_occurrence(node, clock):
    first = create(
        "extract", "every 10m", starts_at=clock.now() - timedelta(hours=1), enabled=False
    )
    load = create("load", "after extract", "sleep", args=[5])
    node.tick()
    past = past_occurrences(first, clock.now() - timedelta(minutes=35), clock.now())
    list(backfill(first, past))
    node.run_for(60)
    assert [run.scheduled_for for run in node.runs("load")] == past
    assert node.start_times("load") == ["00:00:00", "00:00:05", "00:00:10", "00:00:15"]
    load.refresh_from_db()
    assert load.last_success_for is None


@pytest.mark.parametrize(("overlap", "count"), [("", 3), ("skip", 1)])
def test_a_slow_dependent_owes_every_run_unless_its_overlap_says_otherwise(node, overlap, count):
    create("extract", "every 10s", ends_at="2027-01-04 00:00:30")
    create("load", "after extract", "sleep", args=[25], overlap=overlap)
    node.run_for(120)
    assert len(node.runs("load")) == count


def test_a_failure_is_passed_down_the_chain_once_no_retry_is_to_come(node, chain):
    chain("fail", retries=1)
    node.run_for(605)
    assert history("load") == []
    node.run_for(10)
    failed = Run.objects.get(attempt=2)
    assert history("load") == history("report") == [("00:10", "skipped")]
    assert Run.objects.get(entry_name="report").reason == (
        f"Run {failed.pk} of 'extract', earlier in its chain, ended failed. RuntimeError: boom."
    )
    Run.objects.get(entry_name="load").run_again()
    node.tick()
    assert history("report")[1:] == [("00:10", "succeeded")]


def test_a_retry_that_succeeds_starts_the_dependent(node, chain):
    chain("fail_until", args=[2])
    node.run_for(610)
    assert history("report") == [("00:10", "succeeded")]


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"enabled": False}, "'load' was paused"), ({"retries": -1}, "'load' was broken")],
)
def test_a_dependent_that_cannot_run_says_so_down_the_chain(node, chain, change, cause):
    chain()
    Entry.objects.filter(name="load").update(**change)
    node.run_for(600)
    assert history("extract") == [("00:10", "succeeded")]
    assert cause in Run.objects.get(entry_name="report", status="skipped").reason


def test_a_job_that_skips_its_run_skips_the_chain(node, chain):
    chain("skip")
    node.run_for(600)
    assert "no new files" in Run.objects.get(entry_name="report", status="skipped").reason


def test_a_lost_run_that_turns_out_to_have_succeeded_starts_the_chain_once(start_node, clock):
    first = create("extract", job="sleep", args=[10])
    create("load", "after extract")
    frozen, other = start_node(**BEATING), start_node(**BEATING)
    first.run_now()
    frozen.tick()
    [record] = runs.load([run.id for run in frozen.runs()])
    other.run_for(70)
    assert history("load") == [("00:00", "skipped")]
    frozen.tick()
    assert outcomes.store([record.ended("succeeded", clock.now())], clock.now()).stored == []
    other.tick()
    assert history("load") == [("00:00", "skipped"), ("00:00", "succeeded")]


def test_a_process_that_lacks_the_dependents_job_still_gives_it_its_policies(
    node, clock, redefine, monkeypatch
):
    redefine(jobs.add, queue="heavy", retries=2)
    create("extract", job="sleep", args=[10]).run_now()
    create("load", "after extract", "add", args=[1])
    node.tick()
    known = {name: job for name, job in discovery.all_jobs().items() if name != "add"}
    monkeypatch.setattr(discovery, "_jobs", known)
    outcomes.store([node.runs()[0].ended("succeeded", clock.now())], clock.now())
    run = Run.objects.get(entry_name="load")
    assert (run.status, run.queue, run.policy["retries"]) == ("pending", "heavy", 2)


def test_an_edit_takes_a_dependent_off_the_chain_and_its_end_is_kept(node, chain):
    chain()
    execute("UPDATE ENTRY SET schedule = 'after extract' WHERE name = 'report'")
    Entry.objects.filter(name="load").update(ends_at="2027-01-04 00:15")
    node.run_for(1200)
    assert (node.slots("load"), node.slots("report")) == (["00:10:00"], ["00:10:00", "00:20:00"])


def test_renaming_a_parent_takes_its_dependents_along(node, chain):
    first = chain()
    first.name = "fetch"
    first.save()
    node.run_for(600)
    assert (Entry.objects.get(name="load").schedule, errors()) == ("after fetch", {})
    assert history("report") == [("00:10", "succeeded")]


LOSSES = {
    "deleted": (lambda entry: entry.delete(), 0),
    "deleted in bulk": (lambda entry: Entry.objects.filter(pk=entry.pk).delete(), 0),
    "renamed by update()": (
        lambda entry: Entry.objects.filter(pk=entry.pk).update(name="Extract"),
        0,
    ),
    "retired": (lambda entry: Entry.objects.filter(pk=entry.pk).update(retired=True), 0),
    "deleted by raw SQL": (lambda entry: execute("DELETE FROM ENTRY WHERE id = %s", entry.pk), 61),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_losing_a_parent_breaks_its_dependent_with_an_alert_until_it_is_back(
    node, chain, alert, loss
):
    lose, seconds = LOSSES[loss]
    lose(chain())
    node.run_for(seconds + 1)
    assert list(errors()) == ["load"]
    assert "'extract'" in errors()["load"]
    assert alert() == ['Periodic entry "load" is failing']
    execute("DELETE FROM ENTRY WHERE name IN ('extract', 'Extract')")
    create("extract").run_now()
    node.run_for(1)
    assert (errors(), len(node.runs("report"))) == ({}, 1)


@pytest.mark.parametrize(
    ("schedule", "cause"),
    [
        ("after nothing", "No entry is named 'nothing'"),
        ("after LOAD", "No entry is named 'LOAD'"),
        ("after extract", "cannot run after itself"),
        ("after report", "cycle.*'extract' after 'report' after 'load' after 'extract'"),
        ("after", "needs the name of one entry"),
    ],
)
def test_a_cycle_or_an_unknown_parent_is_refused(node, chain, schedule, cause):
    first = chain()
    first.schedule = schedule
    with pytest.raises(ValueError, match=cause):
        first.save()
    Entry.objects.filter(pk=first.pk).update(schedule=schedule)
    node.run_for(70)
    assert "extract" in errors()
    Entry.objects.filter(pk=first.pk).update(schedule="every 10m")
    node.run_for(600)
    assert (errors(), len(node.runs("report"))) == ({}, 1)


def test_a_dependent_takes_no_calendar(chain):
    chain()
    with pytest.raises(ValidationError, match="give the calendar to the first entry"):
        create("e", "after load", calendar="DE")


@pytest.mark.parametrize(
    ("schedules", "cause"),
    [
        ({"extract": "@daily", "load": "after extarct"}, 'Did you mean "extract"?'),
        ({"a": "after b", "b": "after a"}, "cycle"),
    ],
)
def test_the_checks_refuse_them_in_code(settings, schedules, cause):
    settings.PERIODIC = {
        "SCHEDULE": {n: {"job": "note", "schedule": s} for n, s in schedules.items()}
    }
    assert cause in check_project()[0].msg


def test_a_rename_in_code_takes_along_a_dependent_that_was_made_in_the_admin(settings, start_node):
    settings.PERIODIC = {"SCHEDULE": {"old": {"job": "note", "schedule": "every 10m"}}}
    start_node().stop()
    create("load", "after old")
    renamed = {"new": {"job": "note", "schedule": "every 10m", "aliases": ["old"]}}
    settings.PERIODIC = {"SCHEDULE": renamed}
    start_node().run_for(600)
    assert history("load") == [("00:10", "succeeded")]


def test_the_memory_scheduler_refuses_a_chain(settings):
    chain = {
        "a": {"job": "note", "schedule": "manual"},
        "b": {"job": "note", "schedule": "after a"},
    }
    settings.PERIODIC = {"SCHEDULE": chain}
    with pytest.raises(ConfigurationError, match='"b" uses "after", which needs the database'):
        Scheduler()


def test_a_success_that_is_stored_before_a_rename_is_planned_starts_its_dependent(node):
    parent = create("extract", "manual", "sleep", args=[5])
    create("load", "after extract")
    parent.run_now()
    node.tick()
    parent.name = "pull"
    parent.save()
    create("late", "after pull")
    node.pool.end(*node.pool.ends)
    node.scheduler.sync()
    waiting = Run.objects.filter(status="pending").values_list("entry_name", flat=True)
    assert sorted(waiting) == ["late", "load"]
