"""A database across the network is asked few times, and sending statements together is safe."""

import re
from contextlib import closing, suppress
from datetime import timedelta

import pytest
from django.db import Error, connection
from django.db.transaction import on_commit

from django_periodic.errors import ConfigurationError
from django_periodic.models import Entry, Run, Token
from django_periodic.store.database import sql
from django_periodic.store.database.batches import isolate
from tests.faults.scenes import only_on
from tests.project import jobs
from tests.support.proxy import DelayingProxy
from tests.support.servers import as_default, new_connection
from tests.support.sql import execute
from tests.support.stepping import UNHURRIED, SteppedNode

BAD_WRITE = "INSERT INTO django_periodic_token (id, ready_at) VALUES (NULL, NULL)"


@pytest.fixture
def proxy(transactional_db):
    settings = connection.settings_dict
    port = int(settings["PORT"] or {"postgresql": 5432, "mysql": 3306}[connection.vendor])
    with (
        closing(DelayingProxy(settings["HOST"], port)) as started,
        closing(new_connection(**started.settings)) as other,
        as_default(other),
    ):
        yield started


def round_trips(proxy, node, seconds):
    node.run_for(2.5)
    before = proxy.round_trips
    node.run_for(seconds)
    return proxy.round_trips - before


@only_on("postgresql", "mysql")
@pytest.mark.psycopg3
def test_a_lone_entry_with_its_nodes_polls_and_heartbeats_takes_few_round_trips(proxy, clock):
    Entry.objects.create(name="e", job="note", schedule="every 1s")
    node = SteppedNode(clock)
    # On MariaDB, Django spends two more on each transaction.
    most = {"postgresql": 12, "mysql": 17}[connection.vendor]
    assert round_trips(proxy, node, 20) <= 20 * most
    assert len(node.runs()) == 22


@only_on("postgresql", "mysql")
@pytest.mark.psycopg3
def test_a_call_follows_the_end_of_another_after_three_round_trips(proxy, clock):
    jobs.sleep.enqueue_many([(10,)] * 2)
    node = SteppedNode(clock, **UNHURRIED, concurrency=1)
    node.run_for(9)
    clock.advance(timedelta(seconds=1))
    node.pool.catch_up()
    before = proxy.round_trips
    node.scheduler.tick()
    assert proxy.round_trips - before == {"postgresql": 3, "mysql": 5}[connection.vendor]
    assert len(node.runs()) == 2


@pytest.mark.parametrize("way", ["commit", "query", "savepoint", "swallowed"])
def test_a_write_that_fails_later_undoes_its_whole_transaction(transactional_db, clock, way):
    Token.objects.create(id=1, ready_at=(before := clock.now()))
    committed = []

    def fail():
        with sql.transaction():
            on_commit(lambda: committed.append(True))
            sql.update_each(Token, ("id", "ready_at"), [(1, before + timedelta(days=1))])
            sql.dialect().execute_later(BAD_WRITE)
            if way == "query":
                Token.objects.count()
            elif way == "savepoint":
                isolate([1], lambda _: None, lambda *_: pytest.fail("the wrong row is blamed"))
            elif way == "swallowed":
                with suppress(Error):
                    sql.dialect().flush()

    with pytest.raises(Error):
        fail()
    assert (Token.objects.get().ready_at, committed) == (before, [])


def test_the_orm_sees_what_is_held_back_and_hooks_run_after_the_commit(transactional_db, clock):
    Token.objects.create(id=1, ready_at=clock.now())
    later, seen = clock.now() + timedelta(days=1), []
    with sql.transaction():
        on_commit(lambda: seen.append(connection.get_autocommit()))
        sql.update_each(Token, ("id", "ready_at"), [(1, later)])
        assert Token.objects.get().ready_at == later
    assert seen == [True]


@only_on("postgresql", "mysql")
@pytest.mark.psycopg3
@pytest.mark.parametrize("has_own_cursors", [False, True])
def test_a_driver_that_takes_one_statement_at_a_time_works_too(
    transactional_db, clock, has_own_cursors
):
    option = {"multi_statements": False}
    if connection.vendor == "postgresql":
        from django.db.backends.postgresql.base import ServerBindingCursor

        own = {"cursor_factory": ServerBindingCursor}
        option = own if has_own_cursors else {"server_side_binding": True}
    options = connection.settings_dict["OPTIONS"] | option
    with closing(new_connection(OPTIONS=options)) as other, as_default(other):
        Entry.objects.create(name="e", job="sleep", args=[1.5], schedule="every 1s")
        jobs.note.enqueue("100%")
        SteppedNode(clock).run_for(3)
        statuses = list(Run.objects.order_by("id").values_list("status", flat=True))
    assert statuses == ["succeeded", "succeeded", "skipped", "running"]


@only_on("postgresql", "mysql")
@pytest.mark.parametrize("moves_on", [False, True])
def test_a_wrapper_may_add_statements_of_its_own(transactional_db, clock, moves_on):
    def prefix(execute, statement, params, many, context):
        if not re.search(";\n[A-Z]", statement):
            return execute(statement, params, many, context)
        result = execute(f"SELECT 1; {statement}", params, many, context)
        while moves_on and connection.Database.__name__ == "psycopg" and result.nextset():
            pass  # as django-pghistory does
        return result

    Entry.objects.create(name="e", job="note", schedule="every 1s")
    jobs.note.enqueue()
    with connection.execute_wrapper(prefix):
        SteppedNode(clock).run_for(3)
    assert list(Run.objects.values_list("status", flat=True)) == ["succeeded"] * 4


def test_a_node_asks_for_the_migration_that_only_adds_indexes(transactional_db, clock):
    index = next(index for index in Run._meta.indexes if index.name == "periodic_run_due")
    with connection.schema_editor() as editor:
        editor.remove_index(Run, index)
    try:
        with pytest.raises(ConfigurationError, match="out of date"):
            SteppedNode(clock)
    finally:
        with connection.schema_editor() as editor:
            editor.add_index(Run, index)


@only_on("postgresql", "mysql")
def test_the_session_is_left_as_it_was(transactional_db, clock):
    def read():
        names = {"postgresql": "current_setting('enable_seqscan'), current_setting('lock_timeout')"}
        with connection.cursor() as cursor:
            columns = names.get(connection.vendor, "@@innodb_lock_wait_timeout, @@autocommit")
            cursor.execute(f"SELECT {columns}")
            return cursor.fetchone()

    before = read()
    jobs.note.enqueue()
    SteppedNode(clock).run_for(1)
    assert read() == before
    with suppress(Error), sql.transaction():
        sql.dialect().execute_later(BAD_WRITE)
    assert read() == before

    if connection.vendor == "mysql":
        execute(f"SET innodb_lock_wait_timeout = {before[0] + 1}")
        with suppress(ValueError), sql.transaction():
            raise ValueError
        assert read() == (before[0] + 1, 1)


@pytest.mark.parametrize("poll_times", [[0.04], [0.2, 0.2, 0.2, 0, 0.2, 0]])
def test_no_claim_begins_before_the_start_window_however_long_polls_take(node, clock, poll_times):
    ahead = []

    def delay(execute, statement, params, many, context):
        if "'environment'" in statement:
            clock.advance(timedelta(seconds=poll_times[len(ahead) % len(poll_times)]))
        elif "INSERT INTO django_periodic_run" in statement:
            ahead.append(start + timedelta(seconds=10 * (len(ahead) + 1)) - clock.now())
        return execute(statement, params, many, context)

    start = clock.now()
    Entry.objects.create(name="e", job="note", schedule="every 10s")
    with connection.execute_wrapper(delay):
        node.run_for(61)
    assert len(ahead) >= 6
    assert timedelta(milliseconds=40) < max(ahead[1:]) <= timedelta(milliseconds=50)
