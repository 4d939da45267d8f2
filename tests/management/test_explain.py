"""`periodic explain` has one answer for each thing that can become of an occurrence."""

from datetime import timedelta

import pytest

from django_periodic import halt, unhalt
from django_periodic.models import Entry, Halt, Period, Run
from tests.admin.pages import make_entry
from tests.management.conftest import periodic
from tests.project import jobs
from tests.support.sql import execute

BEATING = {"heartbeat": timedelta(seconds=30), "dead_after": timedelta(minutes=2)}


@pytest.fixture
def node(start_node):
    return start_node(**BEATING)


def explained(time=None):
    at = ["--at", f"2027-01-04 {time}"] if time else []
    answer = periodic("explain", "e", *at, "--json").json
    return f"{answer['verdict']}: {answer['text']}".replace("2027-01-04 ", "").replace(" UTC", "")


def entry(job="note", schedule="*/5 * * * *", **fields):
    return make_entry("e", job, schedule, **fields)


def run_for(time, attempt=1):
    return Run.objects.get(
        scheduled_for=f"2027-01-04 {time}Z", attempt=attempt, trigger="schedule"
    ).pk


def test_it_ran_or_was_never_due(node):
    node.run_for(360)
    entry()
    node.run_for(600)
    assert explained() == f"ran: It ran: run {run_for('00:15')} succeeded."
    assert (
        explained("00:05")
        == "not_due: It was never due: the entry did not exist yet. Its next run is at 00:20:00."
    )
    assert explained("00:12").startswith('not_due: It was never due then. The schedule was "*/5')
    assert explained("00:12").endswith("before that time is 00:10:00.")
    assert explained("00:20").startswith("not_due: That time has not come, and it is an occ")


def test_times_are_in_the_entrys_zone_and_a_minute_stands_for_its_occurrence(node):
    entry(schedule="at 2027-01-04 09:01:30", timezone="Asia/Tokyo")
    node.run_for(120)
    assert periodic("explain", "e", "--at", "2027-01-04 09:01").out.splitlines() == [
        '"e" at 2027-01-04 09:01:30 JST:',
        f"It ran: run {run_for('00:01:30')} succeeded.",
    ]


def test_it_failed_and_a_later_run_made_up_for_it(node):
    entry("fail", args=["no stock"], retries=1, retry_delay="1m")
    node.run_for(300)
    assert explained() == (
        f"failed: It failed: run {run_for('00:05')} ended failed. RuntimeError: no stock. "
        f"Its retry, run {run_for('00:05', 2)}, is pending."
    )
    node.run_for(60)
    Run.objects.update(job="note")
    again = Run.objects.get(attempt=2).run_again()
    node.tick()
    assert "(attempt 2) ended failed" in explained()
    assert explained().endswith(f"Run {again.pk} has since made up for it.")


def test_it_waited_for_a_run_and_another_was_skipped_behind_that(node):
    entry("sleep", args=[700], overlap="queue")
    node.run_for(900)
    first = run_for("00:05")
    assert explained("00:10").startswith("waiting: ")
    assert explained("00:10").endswith(f"It waits for run {first} of this entry to end.")
    assert explained().startswith(f"skipped: It was skipped behind run {first}.")
    node.run_for(120)
    assert explained("00:10").endswith(
        f"late, at 00:16:40. It waited for run {first} of this entry."
    )


def test_a_run_that_is_in_the_way_is_said_to_be_stuck(node):
    entry("sleep", args=[9999])
    node.run_for(1200)
    assert explained().endswith("That run is stuck, and has been under way since 00:05:00.")
    assert f"Run {run_for('00:05')} is stuck." in periodic("list").out


def test_it_waited_for_a_slot_or_expired(start_node):
    node = start_node(concurrency=1, **BEATING)
    jobs.sleep.enqueue(700)
    entry(expires="4m")
    node.run_for(330)
    assert explained().endswith("Waiting for a free slot.")
    node.run_for(400)
    assert "ended expired" in explained("00:05")
    assert explained("00:10").endswith("It waited for a free slot, a worker or its rate limit.")


def test_it_was_paused_by_somebody_and_later_in_raw_sql(node, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "ops")
    entry()
    node.run_for(60)
    periodic("pause", "e", "--reason", "Stocktaking", "--for", "5m")
    node.run_for(360)
    execute("UPDATE ENTRY SET enabled = false")
    node.run_for(240)
    execute("UPDATE ENTRY SET enabled = true")
    node.tick()
    assert explained("00:05").startswith("paused: It was paused by ops on ")
    assert explained("00:05").endswith(" from 00:01:00 until 00:06:00: Stocktaking.")
    assert explained("00:10") == "paused: It was paused from 00:07:00 until 00:11:00."


def test_it_was_halted(node):
    entry()
    halt("incident 12")
    node.run_for(660)
    assert explained().startswith("halted: Nothing could start then. Halted by code on")
    assert explained().endswith("incident 12. Its catch_up will decide whether it runs late.")
    unhalt()
    node.tick()
    assert explained("00:05").endswith(f"Run {run_for('00:05')} records that it was missed.")
    assert "It started late, at 00:11:00. Halted by" in explained("00:10")


def test_a_halt_that_begins_during_the_jitter_or_a_wait_for_a_slot_is_named(start_node):
    node = start_node(concurrency=1, **BEATING)
    entry(schedule="@hourly", jitter="10m", catch_up="none")
    node.run_for(3601)
    assert explained().startswith("waiting: It is waiting for its jitter")
    halt()
    node.run_for(1200)
    assert explained().startswith("halted: ")
    unhalt()
    jobs.sleep.enqueue(3100)
    node.run_for(3000)
    assert "during a halt" in Run.objects.get(status="skipped").reason
    halt("again")
    node.run_for(600)
    unhalt()
    node.tick()
    assert explained().startswith("ran: ")
    assert explained().endswith(": again.")


def test_the_last_occurrence_is_one_that_the_entry_really_had(node):
    entry()
    node.run_for(480)
    Entry.objects.update(schedule="7 0 * * *")
    node.run_for(60)
    assert explained() == f"ran: It ran: run {run_for('00:05')} succeeded."


def test_a_blackout_is_remembered_after_it_has_left_the_settings(start_node, settings):
    settings.PERIODIC = {"BLACKOUTS": [{"schedule": "@daily", "duration": "12m"}]}
    entry(catch_up="none")
    start_node(**BEATING).run_for(780)
    settings.PERIODIC = {}
    assert explained("00:10").startswith("halted: Nothing could start then. Blackout from 00:00:00")


@pytest.mark.parametrize("is_killed", [False, True])
def test_no_node_was_alive(node, start_node, clock, is_killed):
    entry()
    node.run_for(60)
    if not is_killed:
        node.stop()
    clock.advance(timedelta(minutes=10))
    assert explained().startswith(
        "no_node: No node was alive and in reach of the database from 00:01"
    )
    start_node(**BEATING).tick()
    assert "from 00:01:00 until 00:11:00. Run" in explained("00:05")
    assert "It started late, at 00:11:00. No node was alive" in explained("00:10")


@pytest.mark.parametrize(("change", "cause"), [({"job": "gone"}, "gone"), ({"schedule": "?"}, "?")])
def test_it_was_broken(node, change, cause):
    entry(catch_up="none")
    node.tick()
    Entry.objects.update(**change)
    node.run_for(420)
    Entry.objects.update(job="note", schedule="*/5 * * * *")
    node.tick()
    assert explained("00:05").startswith("broken: It was broken from 00:00:00 until 00:07:00: ")
    assert cause in explained("00:05")


def test_the_schedule_was_another_then_also_before_a_node_has_seen_the_edit(node):
    entry(schedule="@hourly")
    node.run_for(420)
    execute("UPDATE ENTRY SET schedule = '5 * * * *'")
    for _ in range(2):
        assert explained().startswith(
            'other_schedule: At that time the entry had another schedule: "@hourly"'
        )
        node.tick()


def test_it_was_retired(node):
    entry()
    node.tick()
    Entry.objects.update(retired=True)
    node.run_for(300)
    assert explained() == "retired: It was retired from 00:00:00: code did not declare it."


def test_the_log_is_small_and_prunes_itself_and_then_history_is_gone(start_node):
    node = start_node(keep_runs=timedelta(minutes=20), **BEATING)
    entry()
    node.run_for(360)
    Entry.objects.update(args=[1], description="Neither is timing.")
    node.tick()
    assert Period.objects.count() == 1  # the node's
    Entry.objects.update(schedule="*/10 * * * *")
    halt(), unhalt()
    node.run_for(60)
    assert Period.objects.count() == 2
    node.run_for(1800)
    assert (Period.objects.count(), Halt.objects.count()) == (1, 0)
    assert explained("00:05").startswith("unknown: Its history for that time is gone")
    assert explained("00:10").startswith("unknown: ")
    assert explained("00:30").startswith("ran: ")


def test_an_entry_from_before_the_log_is_taken_into_it(node, start_node, clock):
    entry(schedule="@hourly")
    node.run_for(60)
    node.stop()
    Entry.objects.update(logged_timing="", logged_since=None)
    Period.objects.all().delete()
    (node := start_node(**BEATING)).run_for(360)
    Entry.objects.update(schedule="*/5 * * * *")
    node.tick()
    assert explained("00:05").startswith("other_schedule: ")
    assert explained("00:00").startswith("unknown: ")


def test_bad_questions_are_refused(db):
    entry()
    assert "No entry is named 'x'" in periodic("explain", "x").err
    assert "--at is 'noon'" in periodic("explain", "e", "--at", "noon").err
