"""What a user's subclass may override, and what must still hold when it does."""

import copy
import pickle
import threading
from dataclasses import replace
from datetime import timedelta

import pytest

from django_periodic.beat import DatabaseScheduler, Scheduler
from django_periodic.core.conf import get_settings
from django_periodic.models import Entry, Run
from tests.project import jobs
from tests.support.processes import wait_for
from tests.support.stepping import UNHURRIED, SteppedNode

BASES = [Scheduler, pytest.param(DatabaseScheduler, marks=pytest.mark.django_db)]


@pytest.fixture(autouse=True)
def _two_entries(settings):
    entry = {"job": "note", "schedule": "every 10s", "args": [[]]}
    settings.PERIODIC = {"SCHEDULE": {"a": entry, "b": entry}}


@pytest.mark.parametrize("base", BASES)
def test_an_apply_entry_of_ones_own_is_never_called_early(base, clock):
    class Forwarding(base):
        def apply_entry(self, entry):
            lateness.append(clock.now() - entry.scheduled_for)

    node, lateness, ended = SteppedNode(clock, Forwarding, **UNHURRIED), [], []
    node.scheduler.observers.append(ended.append)
    node.run_for(20)
    assert lateness == [timedelta()] * 4
    assert [(o.status, o.finished_at - o.started_at) for o in ended] == [("sent", timedelta())] * 4


@pytest.mark.parametrize("base", BASES)
def test_apply_entry_may_change_the_arguments_of_its_own_run(base, clock):
    class Tagging(base):
        def apply_entry(self, entry):
            entry.args[0].append(entry.name)
            entry.kwargs = {"attempt": entry.attempt}
            super().apply_entry(entry)

    node = SteppedNode(clock, Tagging, **UNHURRIED)
    node.run_for(20)
    expected = [([["a"]], {"attempt": 1}), ([["b"]], {"attempt": 1})] * 2
    assert sorted(((run.args, run.kwargs) for run in node.runs()), key=str) == sorted(
        expected, key=str
    )


@pytest.mark.parametrize("base", BASES)
def test_apply_entry_may_keep_a_copy_and_pass_it_on_later(base, clock):
    class Deferring(base):
        def apply_entry(self, entry):
            if kept:
                super().apply_entry(kept.pop())
            kept.append(pickle.loads(pickle.dumps(copy.copy(entry))))

    node, kept = SteppedNode(clock, Deferring, **UNHURRIED), []
    node.run_for(20)
    assert len(node.runs()) == 3


def test_a_should_sync_that_says_no_puts_off_only_the_storing(db, clock):
    class Unhurried(DatabaseScheduler):
        def should_sync(self):
            return False

    hour = timedelta(hours=1)
    node = SteppedNode(clock, Unhurried, **UNHURRIED, concurrency=1, shutdown_grace=hour)
    node.run_for(30)
    assert node.slots("a") == node.slots("b") == ["00:00:10", "00:00:20", "00:00:30"]
    assert set(Run.objects.values_list("status", flat=True)) == {"running"}

    node.stop()  # it would time out if it waited for the grace
    assert list(Run.objects.values_list("status", flat=True)) == ["succeeded"] * 6
    assert list(Entry.objects.values_list("run_count", flat=True)) == [3, 3]


@pytest.mark.parametrize(
    ("ends", "history"), [("before", ["succeeded"]), ("after", ["lost", "pending"])]
)
def test_a_thread_that_outlasts_the_drain_has_one_outcome(
    transactional_db, settings, ends, history
):
    settings.PERIODIC, release, has_begun = {}, threading.Event(), threading.Event()
    jobs.functions.append(lambda: has_begun.set() or release.wait())
    fields = {"job": "call_function", "args": [len(jobs.functions) - 1], "retries": 1}
    entry = Entry.objects.create(name="e", schedule="@yearly", **fields)
    entry.run_now()
    no_grace = replace(get_settings(), shutdown_grace=timedelta(), kill_grace=timedelta())
    scheduler = DatabaseScheduler(settings=no_grace)
    wait_for(lambda: scheduler.tick() is None or has_begun.is_set())
    scheduler.drain()
    if ends == "before":
        release.set()
        wait_for(scheduler.should_sync)
    scheduler.close()
    if ends == "after":
        release.set()
        wait_for(scheduler.should_sync)
        scheduler.sync()

    assert list(entry.runs.order_by("id").values_list("status", flat=True)) == history
    assert Entry.objects.get().run_count == 1
