"""The drivers, encodings and session settings that sites really have."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from django.core.management import call_command
from django.db import connection

from django_periodic import clock as clocks
from django_periodic.models import Entry, Node, Run
from django_periodic.store.database.clocks import database_now
from tests.faults.scenes import FAILING, only_on
from tests.project import jobs
from tests.support.processes import database_settings
from tests.support.servers import as_default, new_connection
from tests.support.sql import execute
from tests.support.stepping import UNHURRIED, SteppedNode


@pytest.mark.parametrize("time", ["00:30", "01:30"], ids=["first pass", "second pass"])
def test_times_are_read_in_utc_in_the_repeated_hour_of_the_connections_zone(transactional_db, time):
    start = datetime.fromisoformat(f"2027-10-31T{time}Z")
    berlin = new_connection(TIME_ZONE="Europe/Berlin")
    with closing(berlin), as_default(berlin), clocks.use(clock := clocks.ManualClock(start)):
        Entry.objects.create(name="e", job="note", schedule="every 10s")
        node = SteppedNode(clock)
        node.run_for(10)

        instants = [Run.objects.get().started_at, Node.objects.alive().get().last_tick_at]
        assert instants == [start + timedelta(seconds=10)] * 2
        assert {instant.tzinfo for instant in (*instants, database_now())} == {UTC}


@pytest.mark.postgresql
@pytest.mark.parametrize(
    ("encoding", "kept"), [("SQL_ASCII", "é😀"), ("LATIN1", r"\xe9\U0001f600")]
)
def test_output_is_stored_whatever_the_databases_encoding(transactional_db, clock, encoding, kept):
    name = f"{connection.settings_dict['NAME']}_{encoding.lower()}"
    execute(f"CREATE DATABASE {name} ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0")
    try:
        with closing(new_connection(NAME=name)) as other, as_default(other):
            call_command("migrate", "django_periodic", verbosity=0)
            for text in ("é😀", "plain"):
                jobs.functions.append(lambda text=text: print(text) or text)
                jobs.call_function.enqueue(len(jobs.functions) - 1)
            SteppedNode(clock, **UNHURRIED).tick()
            runs = list(Run.objects.order_by("id").values_list("status", "output"))
            assert runs == [("succeeded", f"{kept}\n"), ("succeeded", "plain\n")]
    finally:
        execute(f"DROP DATABASE {name}")


@only_on("mysql")
def test_the_sessions_own_lock_wait_is_restored(transactional_db, clock):
    own = new_connection(OPTIONS={"init_command": "SET innodb_lock_wait_timeout = 17"})
    with closing(own), as_default(own), own.cursor() as cursor:
        jobs.note.enqueue()
        SteppedNode(clock, **UNHURRIED).tick()
        cursor.execute("SELECT @@innodb_lock_wait_timeout, @@idle_transaction_timeout")
        assert (Run.objects.get().status, cursor.fetchone()) == ("succeeded", (17, 0))


@only_on("mysql")
def test_a_node_works_on_mysql_connector(processes):
    connector = database_settings(ENGINE="mysql.connector.django")
    node = processes.runbeat(settings={"DATABASES": {"default": connector}})
    for name in ("a", "b"):
        fields = {"job": "fail_until", "args": [2], "expires": "1m", "kwargs": {}}
        Entry.objects.create(name=name, schedule="every 500ms", **fields)
    assert processes.wait_for_status(jobs.add.enqueue(1, b=2), "succeeded").result == 3
    processes.wait_for(lambda: Run.objects.filter(attempt=2, status="succeeded").count() >= 4)
    processes.wait_for_status(jobs.limited.enqueue(), "succeeded")
    assert node.stop() == 0
    assert FAILING not in node.output
    assert "maintenance task failed" not in node.output
