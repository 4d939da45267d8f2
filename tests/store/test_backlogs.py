"""A backlog is worked off in bounded batches, and holds up no other job."""

from datetime import timedelta
from unittest.mock import patch

import pytest
from django.db import OperationalError, connection
from django.test.utils import CaptureQueriesContext

from django_periodic.core import tuning
from django_periodic.core.statuses import Status
from django_periodic.models import Entry, Run
from django_periodic.models.backfill import backfill, past_occurrences
from django_periodic.store.database import overlaps
from django_periodic.store.database.runs import end_pending
from tests.benchmarks.filling import fill_entries
from tests.benchmarks.population import Group
from tests.project import jobs
from tests.support.sql import execute
from tests.support.work import work_of

SECOND = timedelta(seconds=1)


def create(name="tick", schedule="every 1s", job="note", **fields):
    return Entry.objects.create(name=name, job=job, schedule=schedule, **fields)


def calls(clock):
    for _ in range(100):
        jobs.sleep.enqueue(0.2)


def a_backfill(clock):
    entry = create("past", "@hourly", "sleep", args=[0.2], overlap="allow")
    list(backfill(entry, past_occurrences(entry, clock.now() - timedelta(days=4), clock.now())))


def a_catch_up(clock):
    fields = {"args": [0.2], "overlap": "allow", "catch_up": "all"}
    create("behind", "every 1m", "sleep", **fields)
    Entry.objects.update(changed_at=clock.now() - timedelta(hours=2))


@pytest.mark.parametrize("make_backlog", [calls, a_backfill, a_catch_up])
def test_an_entry_misses_nothing_beside_another_jobs_waiting_runs(start_node, clock, make_backlog):
    node = start_node(concurrency=2)
    make_backlog(clock)
    create()
    node.run_for(5.3)
    assert node.slots("tick") == [f"00:00:0{n}" for n in range(1, 6)]
    assert Run.objects.filter(job="sleep", status="pending").count() > 30


def test_an_entry_is_in_the_first_claim_of_a_burst_of_another_job(start_node, clock):
    node = start_node(concurrency=5000)
    burst = (Entry(name=f"n{n}", job="add", args=[n], schedule="every 1m") for n in range(1500))
    Entry.objects.bulk_create(burst)
    create(schedule="at 2027-01-04 00:01:01")
    node.tick()
    clock.advance(61 * SECOND)
    node.scheduler.tick()
    assert node.slots("tick") == ["00:01:01"]
    assert len(node.runs()) < 1000


def inserts_of(node):
    """Tick until nothing is due, and return the size in characters of each insert of runs."""
    sizes = []

    def measure(execute, sql, params, many, context):
        if "INSERT INTO django_periodic_run" in sql:
            sizes.append(len(str(params)))
        return execute(sql, params, many, context)

    with connection.execute_wrapper(measure):
        node.tick()
    return sizes


def test_a_catch_up_with_large_arguments_is_written_in_bounded_batches(start_node, clock):
    node = start_node(concurrency=1)
    for name in "ab":
        create(name, "every 1m", args=["x" * 23_000], catch_up="all")
    node.tick()
    clock.advance(timedelta(minutes=150))
    assert max(inserts_of(node)) < 1_300_000
    expected = [f"{minute // 60:02}:{minute % 60:02}:00" for minute in range(1, 151)]
    assert node.slots("a") == node.slots("b") == expected


def test_a_batch_that_times_out_is_not_tried_again_at_the_same_size(start_node, clock):
    def time_out_if_large(execute, sql, params, many, context):
        if "INSERT INTO django_periodic_run" in sql:
            sizes.append(size := len(str(params)))
            if size > sizes[0] / 5:
                raise OperationalError("canceling statement due to statement timeout")
        return execute(sql, params, many, context)

    node, sizes = start_node(concurrency=5000), []
    burst = (Entry(name=f"n{n}", job="add", args=[n], schedule="@hourly") for n in range(500))
    Entry.objects.bulk_create(burst)
    node.tick()
    clock.advance(timedelta(hours=1))
    with connection.execute_wrapper(time_out_if_large):
        node.run_for(10)
    assert sizes[1] < sizes[0] * 0.7
    assert node.slots() == ["01:00:00"] * 500


def test_outcomes_are_stored_in_the_transaction_that_claims_their_successors(
    transactional_db, start_node, clock
):
    node = start_node(concurrency=1)
    first, second = jobs.sleep.enqueue(1), jobs.sleep.enqueue(1)
    node.tick()
    clock.advance(SECOND)
    node.pool.catch_up()
    with CaptureQueriesContext(connection) as queries:
        node.scheduler.tick()
    assert [query["sql"] for query in queries].count("BEGIN") == 1
    statuses = dict(Run.objects.values_list("pk", "status"))
    assert statuses == {first.pk: "succeeded", second.pk: "running"}


def test_a_poll_is_one_statement_however_many_lanes_wait(node, django_assert_num_queries):
    for priority in range(30):
        jobs.note.using(priority=priority, countdown=3600).enqueue()
    node.run_for(1)
    with django_assert_num_queries(1):
        node.scheduler.tick()


def test_a_live_occurrence_is_skipped_once_the_line_of_a_catch_up_is_full(node, clock, monkeypatch):
    monkeypatch.setattr(overlaps, "LONGEST_LINE", 6)
    create("behind", "every 1m", "sleep", args=[3600], catch_up="all")
    node.tick()
    clock.advance(timedelta(minutes=5))
    node.run_for(4 * 60)
    statuses = list(Run.objects.order_by("scheduled_for").values_list("status", flat=True))
    assert statuses == ["running", *["pending"] * 6, "skipped", "skipped"]


@pytest.mark.parametrize("overlap", ["skip", "queue"])
def test_a_retry_that_is_blocked_behind_an_older_run_does_not_stop_the_line(
    start_node, clock, overlap
):
    node = start_node(heartbeat=5 * SECOND)
    policies = {"overlap": overlap, "catch_up": "all", "retries": 1, "retry_delay": 80}
    create("e", "every 1m", "sleep", args=[100], **policies)
    node.tick()
    clock.advance((125 if overlap == "skip" else 0) * SECOND)
    node.run_for(1 if overlap == "skip" else 126)  # one runs, and one waits
    node.pool.end(next(iter(node.pool.ends)), "failed")
    node.run_for(1)
    Entry.objects.update(overlap="allow", ends_at=clock.now() + 60 * SECOND)
    node.run_for(500)
    statuses = list(Run.objects.order_by("id").values_list("status", flat=True))
    assert statuses == ["failed", *["succeeded"] * 3]


@pytest.mark.parametrize("overlap", ["skip", "allow"])
def test_a_run_costs_the_same_however_long_its_backfill_is(
    transactional_db, start_node, clock, overlap
):
    def work_for_ten_runs(name, minutes):
        node = start_node(concurrency=1, heartbeat=5 * SECOND)
        entry = create(name, "* * * * *", "sleep", args=[1], overlap=overlap, ends_at=clock.now())
        since = clock.now() - timedelta(minutes=minutes)
        list(backfill(entry, past_occurrences(entry, since, clock.now())))
        if connection.vendor == "mysql":  # as the server does by itself within seconds
            execute(f"ANALYZE TABLE {table}")
        node.run_for(1.5)
        work = work_of(lambda: node.run_for(10))
        assert len(node.runs()) == 12
        Run.objects.filter(entry=entry).revoke()
        node.stop()
        # Deleted rows would still be counted on PostgreSQL.
        execute(f"{'DELETE FROM' if connection.vendor == 'sqlite' else 'TRUNCATE'} {table}")
        return work

    table = Run._meta.db_table
    assert work_for_ten_runs("short", 600) * 1.3 > work_for_ten_runs("long", 3000)


def test_ending_a_waiting_run_does_not_read_the_rest_of_its_backfill(transactional_db, clock):
    def work_to_end_one(name, minutes):
        entry = create(name, "* * * * *", overlap="allow", ends_at=clock.now())
        since = clock.now() - timedelta(minutes=minutes)
        list(backfill(entry, past_occurrences(entry, since, clock.now())))
        one = Run.objects.filter(pk=entry.runs.earliest("pk").pk)
        work = work_of(lambda: end_pending(one, Status.EXPIRED, "Too late.", clock.now()))
        assert one.get().status == "expired"
        return work

    assert work_to_end_one("short", 600) * 1.3 > work_to_end_one("long", 3000)


def test_a_claim_whose_time_is_up_leaves_the_other_entries_to_the_next(node, clock):
    for name in "abc":
        create(name, "every 1m")
    node.run_for(1)
    clock.advance(59 * SECOND)
    with patch.object(tuning, "BATCH_SECONDS", -1):
        node.scheduler.tick()
        assert len(node.runs()) == 1
        node.tick()
    assert node.slots() == ["00:01:00"] * 3


def test_calls_for_tomorrow_add_nothing_to_a_tick_however_they_differ(node, clock):
    node.run_for(1)
    empty = work_of(node.scheduler.tick)
    for priority in range(150):
        jobs.note.using(priority=priority, countdown="1d").enqueue()
    assert work_of(node.scheduler.tick) <= empty + 3

    jobs.note.using(countdown=5).enqueue()
    node.run_for(5)
    assert node.start_times() == ["00:00:06"]


@pytest.mark.skipif(connection.vendor != "mysql", reason="only MariaDB intersects indexes")
def test_claiming_does_not_read_the_entries_that_are_not_due(transactional_db, start_node, clock):
    now = clock.now().timestamp()
    fill_entries(Group("idle", 20_000, now + 86_000), "note")
    fill_entries(Group("due", 2000, now + 60), "note")
    execute(f"ANALYZE TABLE {Entry._meta.db_table}")
    node = start_node(concurrency=500)
    node.run_for(59)
    assert work_of(lambda: node.run_for(1)) < 50 * 2000
    assert len(node.runs()) == 2000


def test_a_call_is_found_behind_more_due_runs_than_a_poll_reads(start_node, clock):
    node = start_node(queues={"default": None})
    jobs.add.using(queue="elsewhere").enqueue_many([(1,)] * 100)
    clock.advance(SECOND)
    jobs.note.enqueue()
    node.scheduler.tick()
    assert [run.job for run in node.runs()] == ["note"]


@pytest.mark.skipif(connection.vendor != "mysql", reason="it reads MariaDB's counters")
@pytest.mark.django_db(transaction=True)
def test_a_tick_reads_only_the_first_of_the_calls_that_wait_for_later(node):
    def rows_walked():
        with connection.cursor() as cursor:
            cursor.execute("SHOW SESSION STATUS LIKE 'Handler_read_next'")
            return int(cursor.fetchone()[1])

    first = jobs.note.using(countdown=3600).enqueue()
    fields = Run.objects.values("job", "lane", "policy", "scheduled_for", "due_at").get(pk=first.pk)
    Run.objects.bulk_create(Run(**fields) for _ in range(3000))
    with connection.cursor() as cursor:
        cursor.execute(f"ANALYZE TABLE {Run._meta.db_table}")
    node.run_for(1)
    before = rows_walked()
    node.run_for(1)
    assert rows_walked() - before < 100
