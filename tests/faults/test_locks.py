"""Other people's transactions and a full database, beside a stepped node."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import timedelta

import pytest
from django.db import connection, transaction

from django_periodic.models import Entry, Run
from tests.faults.scenes import FAILING, WORKING, only_on
from tests.project import jobs
from tests.support.interleaving import Point
from tests.support.processes import wait_for
from tests.support.servers import as_default, new_connection

ENTRY, RUN = Entry._meta.db_table, Run._meta.db_table


@contextmanager
def users_transaction():
    with closing(new_connection()) as user, as_default(user), transaction.atomic():
        yield


def every_minute(name, **fields):
    return Entry.objects.create(**{"name": name, "job": "note", "schedule": "every 1m", **fields})


def let_minutes_pass(node, minutes):
    for _ in range(minutes):
        node.stepped.clock.advance(timedelta(minutes=1))
        node.tick()


@only_on("postgresql", "mysql")
def test_a_long_transaction_delays_only_the_entries_that_it_holds(halting):
    for number in range(40):  # more than the scheduler's window
        every_minute(f"held-{number}", catch_up="all")
    every_minute("free")
    node = halting()
    held = list(Entry.objects.exclude(name="free"))
    with users_transaction():
        for entry in held:
            entry.save()
        let_minutes_pass(node, 2)
        assert node.stepped.slots() == node.stepped.slots("free") == ["00:01:00", "00:02:00"]
        assert node.is_well
    node.tick()

    assert node.stepped.slots("held-0") == ["00:01:00", "00:02:00"]


@only_on("postgresql", "mysql")
def test_the_waiting_runs_of_a_held_entry_do_not_block_others_of_its_job(halting):
    held = every_minute("held", overlap="allow", enabled=False)
    node = halting()
    for _ in range(30):
        held.run_now()
    node.stepped.clock.advance(timedelta(seconds=1))
    call = jobs.note.enqueue()
    with users_transaction():
        held.save()
        node.tick()
        assert [run.id for run in node.stepped.runs()] == [call.id]
    node.tick()

    assert len(node.stepped.runs("held")) == 30


@only_on("postgresql", "mysql")
def test_an_outcome_waits_for_a_held_entry_and_holds_up_no_other(halting):
    held = every_minute("held", job="sleep", args=[30])
    every_minute("free")
    node = halting()
    let_minutes_pass(node, 1)
    with users_transaction():
        held.save()
        let_minutes_pass(node, 1)
        assert Entry.objects.get(name="free").run_count == 2
    node.stepped.clock.advance(timedelta(seconds=1))
    node.tick()

    assert list(held.runs.order_by("id").values_list("status", flat=True)) == [
        "succeeded",
        "running",
    ]


def test_an_edit_that_commits_long_after_it_was_made_takes_effect(halting):
    Entry.objects.create(name="edited", job="note", schedule="@daily")
    node = halting()
    with users_transaction():
        Entry.objects.filter(name="edited").update(schedule="every 1m")
        every_minute("new")
        let_minutes_pass(node, 2)
        assert node.stepped.slots() == []
    node.stepped.clock.advance(timedelta(seconds=5))
    node.tick()
    let_minutes_pass(node, 1)

    assert node.stepped.slots("edited") == ["00:03:00"]
    assert node.stepped.slots("new") == ["00:02:00", "00:03:00"]


@pytest.mark.postgresql
def test_the_victim_of_a_deadlock_claims_again(halting, clock, caplog):
    every_minute("a")
    node = halting(heartbeat=timedelta(hours=1), dead_after=timedelta(days=1))
    clock.advance(timedelta(minutes=1))
    node.tick(until=Point("write"))

    def lock_in_the_other_order():
        with closing(connection), transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SET deadlock_timeout = '1min'")  # so that the node is the victim
            cursor.execute(f"LOCK {RUN} IN SHARE MODE")
            cursor.execute(f"UPDATE {ENTRY} SET description = 'edited'")

    def is_user_waiting():
        waits = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = %s"
        with connection.cursor() as cursor:
            cursor.execute(waits, [connection.settings_dict["NAME"]])
            return cursor.fetchall()

    with ThreadPoolExecutor() as threads:
        user = threads.submit(lock_in_the_other_order)
        wait_for(is_user_waiting)
        node.tick()
        user.result()
    assert "deadlock detected" in caplog.text
    assert node.stepped.slots() == []
    clock.advance(timedelta(seconds=1))
    node.tick()

    assert node.stepped.slots() == ["00:01:00"]
    assert Entry.objects.get().description == "edited"


@only_on("sqlite")
def test_nothing_starts_while_the_database_is_full_and_then_it_starts_once(halting, caplog):
    every_minute("a", args=["x" * 20_000])
    node = halting()
    cursor = connection.cursor()
    cursor.execute("VACUUM")
    [(pages,)] = cursor.execute("PRAGMA page_count").fetchall()
    node.reconnect_with(init_command=f"PRAGMA max_page_count = {pages}")
    node.stepped.clock.advance(timedelta(minutes=1))
    for _ in range(20):
        node.tick()
        node.stepped.clock.advance(timedelta(seconds=2))
    assert node.stepped.slots() == []
    node.reconnect_with(init_command="")
    node.tick()

    assert node.stepped.slots() == ["00:01:00"]
    assert "database or disk is full" in caplog.text
    assert (caplog.text.count(FAILING), caplog.text.count(WORKING)) == (1, 1)


@only_on("mysql")
def test_output_that_the_column_cannot_hold_does_not_stop_the_node(halting):
    alter = f"ALTER TABLE {RUN} MODIFY output longtext CHARACTER SET %s NOT NULL"
    connection.cursor().execute(alter % "utf8mb3")
    try:
        run = jobs.chatter.enqueue("\N{PARTY POPPER}")
        node = halting()
    finally:
        connection.cursor().execute(alter % "utf8mb4")

    run.refresh_from_db()
    assert (run.status, run.output.split()[0]) == ("succeeded", r"\U0001f389")
    assert node.is_well
