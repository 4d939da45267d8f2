"""A halt stops everything and changes nothing. Pausing many entries spares existing pauses."""

from datetime import timedelta

import pytest
from django.core.exceptions import ValidationError

from django_periodic import ConfigurationError, halt, unhalt
from django_periodic.models import Entry, Halt, Node, Run
from django_periodic.testing import ManualScheduler
from tests.admin.pages import make_entry, make_node
from tests.management.conftest import periodic
from tests.project import jobs

MINUTE = timedelta(minutes=1)


def test_nothing_starts_during_a_halt_and_waiting_runs_start_after_it(node):
    entry = make_entry("e", schedule="every 10s", overlap="allow")
    started, retried = jobs.sleep.enqueue(15), jobs.fail_until.enqueue(2)
    node.tick()
    before = list(Entry.objects.values())
    halt("incident 12")
    waiting = [jobs.note.enqueue().pk, entry.run_now().pk, Run.objects.get(retry_of=retried.pk).pk]
    node.run_for(300)
    assert [run.id for run in node.runs()] == [started.pk, retried.pk]
    assert Run.objects.get(pk=started.pk).status == "succeeded"
    assert list(Entry.objects.values()) == before
    assert all("halt" in run.reason for run in Run.objects.filter(pk__in=waiting))
    assert Node.objects.alive().count() == 1

    assert unhalt() is True
    node.tick()
    assert set(Run.objects.filter(pk__in=waiting).values_list("status", "reason")) == {
        ("succeeded", "")
    }
    assert unhalt() is False


@pytest.mark.parametrize(
    ("catch_up", "slots"),
    [("latest", ["00:30:00"]), ("all", ["00:10:00", "00:20:00", "00:30:00"]), ("none", [])],
)
def test_catch_up_decides_on_what_a_halt_kept_from_running(node, clock, catch_up, slots):
    make_entry("e", schedule="every 10m", catch_up=catch_up)
    halt(until=clock.now() + 35 * MINUTE)
    node.run_for(35 * 60)
    assert node.slots() == slots
    assert set(node.start_times()) <= {"00:35:00"}
    for record in Run.objects.filter(status="skipped"):
        assert record.reason == f'It fell due during a halt, and catch_up is "{catch_up}".'


def test_a_halt_outlives_restarts_and_a_clock_set_back_does_not_bring_one_back(start_node, clock):
    halt()
    jobs.note.enqueue()
    clock.advance(MINUTE)
    (node := start_node()).tick()
    assert node.runs() == []
    unhalt()
    clock.jump_to(clock.now() - MINUTE / 2)
    node.tick()
    assert len(node.runs()) == 1


def test_runs_that_still_wait_after_a_halt_no_longer_blame_it(start_node):
    node = start_node(concurrency=1)
    halt()
    jobs.sleep.enqueue(100), jobs.sleep.enqueue(100), jobs.sleep.enqueue(100)
    node.tick()
    unhalt()
    node.tick()
    assert not Run.objects.filter(reason__contains="halt").exists()


def test_a_short_halt_does_not_end_a_longer_one(node, clock):
    periodic("halt", "--reason", "incident")
    assert "Also in force: Halted by" in periodic("halt", "--for", "1m").out
    jobs.note.enqueue()
    node.run_for(600)
    assert node.runs() == []


def test_nothing_is_overdue_until_it_has_had_its_time_after_the_halt(node, clock):
    make_entry("unclaimed", schedule="every 10s")
    make_entry("waiting").run_now()
    halt()
    node.run_for(600)
    assert not Entry.objects.overdue().exists()
    assert {entry.state for entry in Entry.objects.with_state()} == {"active"}
    unhalt()
    clock.advance(MINUTE / 2)
    assert not Entry.objects.overdue().exists()
    clock.advance(MINUTE)
    assert Entry.objects.overdue().count() == 2


def test_a_deadline_passes_and_an_edit_is_followed_during_a_halt(node):
    entry, call = make_entry("e"), jobs.note.using(expires="1m").enqueue()
    halt()
    Entry.objects.update(schedule="nonsense")
    node.run_for(90)
    node.tick()
    assert Run.objects.get(pk=call.pk).status == "expired"
    assert Entry.objects.with_state().get(pk=entry.pk).state == "broken"


def test_the_commands_say_who_halted_and_why(node, monkeypatch, caplog):
    monkeypatch.setenv("SUDO_USER", "ops")
    said = periodic("halt", "--reason", "bad\x1b[0m deploy", "--until", "2027-01-04 02:00").out
    assert said.startswith("Halted by ops on ")
    assert said.endswith("until 2027-01-04 02:00:00 UTC: bad\\x1b[0m deploy.\n")
    node.tick(), node.tick()
    assert caplog.text.count("This node starts nothing. Halted by ops") == 1
    health = periodic("health")
    assert (health.status, health.out.startswith("Halted: 1 node")) == (0, True)
    make_entry("e")
    assert "Nothing starts. Halted" in periodic("run", "e").err
    assert "Nothing starts. Halted" in periodic("list").err
    assert (
        periodic("unhalt").out + periodic("unhalt").out
        == "The halt has ended.\nThere was no halt.\n"
    )


def test_a_halt_warns_of_nodes_that_are_too_old_to_obey_it(db, clock):
    make_node(backends=[])
    assert "ignore halts: host-1:7" in periodic("halt").err


@pytest.mark.parametrize(
    "arguments", [{"until": "2020-01-01"}, {"until": 5}, {"reason": None}, {"reason": "x" * 1001}]
)
def test_a_bad_halt_is_refused(db, clock, arguments):
    with pytest.raises(ValidationError, match=next(iter(arguments))):
        halt(**arguments)
    assert not Halt.objects.exists()


def test_a_halt_needs_the_database_scheduler(settings):
    settings.PERIODIC = {"SCHEDULER": "shelve"}
    with pytest.raises(ConfigurationError, match="Halts need the database scheduler"):
        halt()


def test_the_manual_scheduler_wakes_at_the_end_of_a_halt_and_of_a_blackout(db, settings):
    settings.PERIODIC = {"BLACKOUTS": [{"schedule": "0 2 * * *", "duration": "1h"}]}
    with ManualScheduler("2027-01-04 00:00") as scheduler:
        halt(until=scheduler.now + 10 * MINUTE)
        jobs.note.enqueue(), jobs.note.using(countdown="2h30m").enqueue()
        assert [f"{run.started_at:%R}" for run in scheduler.advance("1d")] == ["00:10", "03:00"]


def test_two_real_nodes_stop_and_go_on(processes):
    nodes = [processes.runbeat(), processes.runbeat()]
    Entry.objects.create(name="e", job="note", schedule="every 200ms")
    processes.wait_for(processes.starts)
    halt("incident")
    for node in nodes:
        node.wait_for_output("This node starts nothing")
    latest, call = Run.objects.latest("pk"), jobs.add.enqueue(1)
    once = processes.manage("runbeat", "--once")
    assert (once.wait(40), "starts nothing" in once.output) == (0, True)
    assert list(Run.objects.filter(pk__gt=latest.pk).values_list("status")) == [("pending",)]
    unhalt()
    processes.wait_for_status(call, "succeeded")


def test_pausing_many_leaves_existing_pauses_alone(node, clock):
    make_entry("retiring").pause(reason="Customer left")
    make_entry("off", enabled=False)
    make_entry("on")
    said = periodic("pause", "retiring", "off", "on", "--reason", "incident", "--for", "1h").out
    assert "Paused 1 entry" in said
    assert "2 were paused already" in said
    assert Entry.objects.pause(reason="again") == 0
    node.run_for(7200)
    assert periodic("resume", "--reason", "incident").status == 0
    assert dict(Entry.objects.filter(enabled=False).values_list("name", "pause_reason")) == {
        "retiring": "Customer left",
        "off": "",
    }
    periodic("pause", "retiring", "--reason", "Contract ended")
    assert Entry.objects.get(name="retiring").pause_reason == "Contract ended"
