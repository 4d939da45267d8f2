"""Code gives defaults, people override, and old and new code do not undo each other."""

from contextlib import ExitStack
from datetime import timedelta

import pytest

from django_periodic.core import discovery
from django_periodic.models import Entry, Node, Run
from tests.support.stepping import SteppedNode, run_together


def note(schedule, **fields):
    return {"job": "note", "schedule": schedule, **fields}


@pytest.fixture
def deploy(db, settings, clock):
    def start(**declared):
        settings.PERIODIC = {"SCHEDULE": declared}
        node = SteppedNode(clock)
        node.tick()
        return node

    return start


def stored(*fields):
    return {name: rest for name, *rest in Entry.objects.values_list("name", *fields)}


def test_an_override_and_a_pause_survive_deploys_field_by_field(deploy):
    deploy(a=note("*/10 * * * *", args=[1], timeout="5m")).stop()
    entry = Entry.objects.get()
    entry.schedule, entry.enabled = "*/2 * * * *", False
    entry.save()

    deploy(a=note("*/20 * * * *", args=[2], timeout="6m")).stop()
    entry.refresh_from_db()
    assert (entry.schedule, entry.enabled, entry.args) == ("*/2 * * * *", False, [2])
    assert entry.timeout == timedelta(minutes=6)
    assert entry.overrides == {"schedule": "*/20 * * * *", "enabled": True}

    entry.reset_to_code(["schedule"])
    assert entry.overrides == {"enabled": True}
    entry.reset_to_code()
    deploy(a=note("*/30 * * * *"))
    assert stored("schedule", "enabled", "timeout") == {"a": ["*/30 * * * *", True, None]}


def test_dropped_entries_are_retired_with_their_history_and_others_are_untouched(deploy):
    node = deploy(a=note("every 10s"), b=note("every 10s"))
    Entry.objects.create(name="c", job="note", schedule="every 10s")
    node.run_for(10)
    node.stop()

    node = deploy(a=note("every 10s"), b2=note("every 10s"))
    node.run_for(10)
    node.stop()
    assert sorted(run.entry_name for run in node.runs()) == ["a", "b2", "c"]

    node = deploy()
    node.run_for(10)
    node.stop()
    assert stored("retired", "run_count") == {
        "a": [True, 2],
        "b": [True, 1],
        "b2": [True, 1],
        "c": [False, 3],
    }
    assert Run.objects.filter(entry__name="b").count() == 1

    node = deploy(b=note("every 10s", catch_up="all"))
    node.run_for(10)
    assert node.slots("b") == ["00:00:40"]


def test_a_restart_with_the_same_code_catches_up_and_changes_nothing(deploy, clock):
    deploy(a=note("@hourly", starts_at="2027-01-01 00:00:00.5", jitter=0.25)).stop()
    clock.advance(timedelta(minutes=90))
    node = deploy(a=note("@hourly", starts_at="2027-01-01 00:00:00.5", jitter=0.25))
    assert node.slots() == ["01:00:00"]
    assert Entry.objects.get().overrides == {}


def test_a_renamed_entry_stays_linked_to_its_declaration(deploy):
    deploy(a=note("@daily")).stop()
    Entry.objects.update(name="friendlier")
    deploy(a=note("@hourly"))
    assert stored("schedule") == {"friendlier": ["@hourly"]}


def test_a_declaration_renamed_in_case_alone_leaves_one_live_entry(deploy):
    deploy(nightly=note("@daily")).stop()
    deploy(Nightly=note("@daily"))
    assert list(Entry.objects.filter(retired=False).values_list("name", flat=True)) == ["Nightly"]


def test_declaring_an_existing_name_keeps_what_people_set(deploy):
    Entry.objects.create(name="a", job="note", schedule="@daily")
    deploy(a=note("@hourly", retries=2))
    assert stored("schedule", "retries") == {"a": ["@daily", 2]}
    assert Entry.objects.get().overrides == {"schedule": "@hourly"}


def test_a_deleted_declared_entry_is_back_after_the_next_start(deploy):
    deploy(a=note("@daily")).stop()
    Entry.objects.all().delete()
    deploy(a=note("@daily"))
    assert stored("schedule") == {"a": ["@daily"]}


def test_a_rolling_deploy_and_its_rollback(deploy, clock):
    v1 = {"kept": note("every 10s"), "dropped": note("every 10s")}
    old = deploy(**v1)
    new = deploy(kept=note("every 5s"), added=note("every 5s"))
    as_new = {
        "kept": ["every 5s", False],
        "dropped": ["every 10s", True],
        "added": ["every 5s", False],
    }
    assert stored("schedule", "retired") == as_new

    old.stop()
    old = deploy(**v1)
    run_together(clock, [old, new], 20)
    assert stored("schedule", "retired") == as_new
    assert len(old.runs("kept") + new.runs("kept")) == 4

    new.stop()
    old.run_for(6)
    assert stored("schedule", "retired") == {
        "kept": ["every 10s", False],
        "dropped": ["every 10s", False],
        "added": ["every 5s", True],
    }


def test_a_rollback_takes_hold_once_killed_nodes_are_seen_to_be_dead(deploy):
    deploy(a=note("@daily")).stop()
    deploy(a=note("@hourly"))  # never ticks again
    old = deploy(a=note("@daily"))
    old.run_for(36)
    assert stored("schedule") == {"a": ["@daily"]}
    assert Node.objects.count() == 1


class OlderNode(SteppedNode):
    """Its code lacks the job "add"."""

    def __init__(self, clock):
        self.jobs = {name: job for name, job in discovery.all_jobs().items() if name != "add"}
        with self.own_code():
            super().__init__(clock)

    def own_code(self):
        patch = pytest.MonkeyPatch()
        patch.setattr(discovery, "_jobs", self.jobs)
        (stack := ExitStack()).callback(patch.undo)
        return stack

    def tick(self):
        with self.own_code():
            return super().tick()


def test_a_node_leaves_alone_a_job_that_only_another_knows(db, clock):
    old = OlderNode(clock)
    new = SteppedNode(clock)
    entry = Entry.objects.create(
        name="e", job="add", args=[1], schedule="every 10s", overlap="allow"
    )
    entry.run_now()
    old.run_for(12)
    assert (old.runs(), Entry.objects.get().error) == ([], "")
    run_together(clock, [old, new], 8)
    assert (len(old.runs()), len(new.runs())) == (0, 3)


def test_a_job_that_no_live_node_knows_is_shown_and_caught_up_when_one_comes(db, clock):
    new = SteppedNode(clock)
    Entry.objects.create(name="e", job="add", args=[1], schedule="every 10s")
    new.tick()
    new.stop()
    old = OlderNode(clock)
    old.run_for(15)
    assert "No job is named 'add'" in Entry.objects.get().error

    new = SteppedNode(clock)
    run_together(clock, [old, new], 5)
    assert new.slots() == ["00:00:10", "00:00:20"]
    assert Entry.objects.get().error == ""
