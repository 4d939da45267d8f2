"""Particular orders of events, of the kind that the simulation draws at random."""

from contextlib import closing
from datetime import timedelta

import pytest
from django.db import OperationalError, connection

from django_periodic.models import Entry, Node, Run
from tests.project import jobs
from tests.support.interleaving import Point, impatient_connection
from tests.support.processes import wait_for

SECOND, YEAR = timedelta(seconds=1), timedelta(days=365)


def every_minute(**fields):
    return Entry.objects.create(**{"name": "a", "job": "note", "schedule": "every 1m", **fields})


@pytest.mark.parametrize("point", [Point("write"), Point("commit")], ids=["midway", "at commit"])
def test_a_node_frozen_in_mid_claim_does_not_keep_the_entry(halting, clock, settings, point):
    settings.PERIODIC = {"HEARTBEAT": 1}  # the server ends a transaction left idle for 2 s
    every_minute()
    patient = {"heartbeat": timedelta(hours=1), "dead_after": timedelta(days=1)}
    frozen, other = halting(**patient), halting(**patient)
    clock.advance(60 * SECOND)
    frozen.tick(until=point)
    assert frozen.is_in_transaction

    if connection.vendor != "sqlite":  # which has no server to end it: the others wait
        wait_for(lambda: other.tick() or other.stepped.slots(), timeout=15)
    for node in (other, frozen, other, frozen):
        clock.advance(3 * SECOND)
        node.tick()

    assert frozen.stepped.slots() + other.stepped.slots() == ["00:01:00"]
    assert frozen.is_well
    assert other.is_well


@pytest.mark.parametrize("retries", [0, 1])
def test_a_node_frozen_after_its_commit_does_not_begin_a_run_whose_slot_was_passed_on(
    halting, clock, retries
):
    limited = {"job": "sleep", "args": [60], "schedule": "manual", "concurrency": 1}
    one, two = (Entry.objects.create(name=n, retries=retries, **limited) for n in ("one", "two"))
    frozen, first = halting(), one.run_now()
    frozen.tick(until=Point("committed"))
    other, second = halting(), two.run_now()
    for elapsed in range(1, 200):
        clock.advance(SECOND)
        other.tick()
        if elapsed == 70:
            assert Run.objects.get(pk=first.pk).status == "lost"
            assert [run.id for run in other.stepped.runs()] == [second.pk]
        if elapsed >= 70:
            frozen.tick()
        assert len(frozen.stepped.pool.at_work() + other.stepped.pool.at_work()) <= 1

    statuses = list(Run.objects.order_by("pk").values_list("status", flat=True))
    assert statuses == ["skipped"] * retries + ["succeeded", "succeeded"]


def test_a_start_whose_commit_went_unanswered_is_made_once(halting, clock):
    node = halting()
    run = jobs.note.enqueue()
    node.tick(until=Point("committed"))
    assert Run.objects.get().status == "running"
    node.lose_connection()
    clock.advance(SECOND)
    node.tick()

    assert [started.id for started in node.stepped.runs()] == [run.id]
    assert Run.objects.get().status == "succeeded"


def test_an_unanswered_start_that_was_retried_meanwhile_is_left_to_its_retry(halting, clock):
    every_minute(retries=1, retry_delay="1s", ends_at=clock.now() + 60 * SECOND)
    frozen, other = halting(), halting()
    clock.advance(60 * SECOND)
    frozen.tick(until=Point("committed"))
    assert Run.objects.get().status == "running"
    while not Run.objects.filter(attempt=2).exists():
        assert f"{clock.now():%T}" < "00:03:00"
        clock.advance(SECOND)
        other.tick()
    frozen.lose_connection()
    for node in (frozen, frozen, other, other):
        clock.advance(SECOND)
        node.tick()

    first, retry = Run.objects.order_by("attempt")
    assert (first.status, first.reason) == (
        "skipped",
        "It never began, and a retry took its place.",
    )
    assert retry.status == "succeeded"
    assert [run.id for run in frozen.stepped.runs() + other.stepped.runs()] == [retry.id]


def test_a_node_held_up_within_a_tick_does_not_take_the_others_for_dead(halting, clock):
    """What held it up, such as a lock or a stalled disk, may have held them up too."""
    busy = halting()
    run = jobs.sleep.enqueue(600)
    busy.tick()
    judge = halting()
    judge.tick(until=Point("statement", 2))
    clock.advance(60 * SECOND)
    judge.tick()

    assert Run.objects.get(pk=run.pk).status == "running"
    assert Node.objects.count() == 2


def test_a_node_held_up_before_it_plans_does_not_plan_from_the_past(halting, clock):
    entry = every_minute(enabled=False, catch_up="all")
    node = halting()
    node.tick(until=Point("statement"))
    clock.advance(150 * SECOND)
    entry.resume()
    node.tick()

    assert node.stepped.slots() == []
    assert f"{Entry.objects.get().next_run_at:%T}" == "00:03:00"


def test_a_retry_made_under_a_clock_far_ahead_does_not_block_its_entry(node, clock):
    every_minute(job="fail", retries=1)
    node.run_for(1)
    today = clock.now()
    clock.jump_to(today + YEAR)
    node.tick()
    assert Run.objects.filter(status="pending", attempt=2).exists()
    clock.jump_to(today)
    node.run_for(70)

    assert [run.attempt for run in node.runs() if run.scheduled_for < today + YEAR / 2] == [1, 2]


def test_a_run_asked_for_under_a_clock_far_ahead_starts_once_it_is_set_right(node, clock):
    entry = every_minute(enabled=False)
    today = clock.now()
    clock.jump_to(today + YEAR)
    node.tick()
    run = entry.run_now()
    clock.jump_to(today)
    node.tick()

    assert [started.id for started in node.runs()] == [run.id]


def test_an_entry_held_while_the_clock_is_set_right_does_not_wait_a_year(halting, clock):
    every_minute()
    node, today = halting(), clock.now()
    clock.jump_to(today + YEAR)
    node.tick()
    clock.jump_to(today)
    with closing(impatient_connection()) as user:
        user.set_autocommit(False, force_begin_transaction_with_broken_autocommit=True)
        user.cursor().execute(f"UPDATE {Entry._meta.db_table} SET description = 'edited'")
        node.tick()
        user.commit()
    for _ in ("the next heartbeat", "the tick after it"):
        clock.advance(10 * SECOND)
        node.tick()

    assert Entry.objects.get().next_run_at == today + 60 * SECOND


@pytest.mark.parametrize("nth", range(2, 7))
def test_a_node_frozen_for_hours_in_its_heartbeat_rewinds_nothing(halting, clock, nth):
    every_minute()
    frozen, other = halting(), halting()
    clock.advance(30 * SECOND)
    frozen.tick(until=Point("statement", nth))
    clock.advance(timedelta(hours=2))
    other.tick()
    frozen.tick()
    frozen.tick()

    assert frozen.stepped.slots() + other.stepped.slots() == ["02:00:00"]


def test_what_a_broken_entry_missed_is_recorded_when_it_is_paused(node, clock):
    entry = every_minute()
    node.tick()
    Entry.objects.update(job="missing")
    node.run_for(150)
    entry.pause()
    node.tick()

    record = Run.objects.get()
    assert (record.status, f"{record.scheduled_for:%T}") == ("skipped", "00:01:00")
    assert record.covers_until == clock.now()


def test_revoking_a_run_that_was_pruned_is_merely_too_late(node):
    run = jobs.note.enqueue()
    node.run_for(timedelta(days=8).total_seconds())
    assert not Run.objects.exists()

    assert run.revoke() is False


@pytest.mark.parametrize("kept", [1000, 2, 1])
def test_after_a_large_setback_nothing_repeats_however_much_was_pruned(start_node, clock, kept):
    node = start_node(keep_runs_per_entry=kept, heartbeat=timedelta(minutes=30))
    every_minute(schedule="every 1h")
    node.run_for(3 * 3600 + 120)
    clock.jump_to(clock.now() - timedelta(hours=3))
    node.run_for(4 * 3600)

    assert node.slots() == ["01:00:00", "02:00:00", "03:00:00", "04:00:00"]


def test_runs_of_an_unanswered_commit_start_after_all_even_once_marked_lost(halting, clock):
    unlucky, other = halting(), halting()
    run = jobs.note.enqueue()
    unlucky.tick(until=Point("committed"))
    unlucky.lose_connection()
    for _ in range(8):
        clock.advance(5 * SECOND)
        other.tick()
    assert Run.objects.get().status == "lost"

    unlucky.tick()
    assert [started.id for started in unlucky.stepped.runs() + other.stepped.runs()] == [run.pk]
    assert Run.objects.get().status == "succeeded"


def test_a_node_that_met_an_outage_gives_the_others_a_fresh_lease_but_not_for_ever(
    start_node, clock
):
    def fail(*arguments):
        raise OperationalError("the server is down")

    brisk = {"heartbeat": 5 * SECOND, "dead_after": 30 * SECOND}
    run = jobs.sleep.enqueue(600)
    start_node(**brisk).tick()
    with connection.execute_wrapper(fail):
        clock.advance(60 * SECOND)
        second = start_node(**brisk)
    statuses = []
    for _ in range(4):  # and the database goes on failing now and then
        second.run_for(12)
        statuses.append(Run.objects.get(pk=run.pk).status)
        with connection.execute_wrapper(fail):
            second.tick()

    assert statuses == ["running", "running", "lost", "lost"]
