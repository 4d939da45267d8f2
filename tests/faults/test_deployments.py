"""Real nodes, set up as sites set them up."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from django_periodic.models import Entry, Node, Run
from tests.faults.scenes import (
    FAILING,
    LONG_LEASE,
    WITH_SITE,
    assert_each_runs_once,
    create_burst,
    run_soon,
    start_nodes,
)
from tests.project import jobs
from tests.support.processes import database_settings
from tests.support.servers import PgBouncer

pytestmark = pytest.mark.slow


def test_four_nodes_start_each_occurrence_once(processes):
    nodes = start_nodes(processes, 4, periodic=LONG_LEASE)
    occurrences = create_burst(200, times=2)
    assert_each_runs_once(processes, occurrences)

    assert Node.objects.alive().count() == 4
    for node in nodes:
        node.terminate()
    assert [node.wait(40) for node in nodes] == [0] * 4
    assert len(processes.starts()) == len(occurrences)
    assert not Node.objects.exists()


@pytest.mark.postgresql
@pytest.mark.services
def test_two_nodes_work_through_transaction_pooling(processes, postgres):
    with closing(PgBouncer(postgres, pool_size=2)) as pooler:
        databases = {"DATABASES": {"default": database_settings(PORT=pooler.port)}}
        nodes = start_nodes(processes, 2, settings=databases, periodic=LONG_LEASE)
        assert_each_runs_once(processes, create_burst(100, times=3))
        processes.wait_for_status(jobs.note.enqueue(), "succeeded")

        for node in nodes:
            assert node.stop() == 0
            assert FAILING not in node.output


@pytest.mark.postgresql
@pytest.mark.services
@pytest.mark.psycopg3
def test_children_share_no_connection_under_pooling_and_tls(processes, postgres):
    options = {"sslmode": "require", "pool": {"min_size": 1, "max_size": 2}}
    databases = {"DATABASES": {"default": database_settings(OPTIONS=options)}}
    node = processes.runbeat("-c4", settings=WITH_SITE | databases, periodic=LONG_LEASE)
    for number in range(4):
        run_soon(f"child-{number}", "describe_connection", "release", backend="process")
    processes.wait_for(lambda: len(processes.starts()) == 4, 90)
    (processes.folder / "release").touch()
    processes.wait_for(lambda: not Run.objects.filter(finished_at=None).exists())

    starts = processes.starts()
    assert list(Run.objects.values_list("status", "error")) == [("succeeded", "")] * 4
    assert len({line["pid"] for line in starts} - {node.pid}) == 4
    assert len({line["server_process"] for line in starts if line["is_encrypted"]}) == 4
    assert node.stop() == 0
    assert FAILING not in node.output


@pytest.mark.parametrize(("skew", "side"), [(7200, "ahead of"), (-7200, "behind")])
def test_a_node_with_a_skewed_clock_warns_and_goes_by_the_database(processes, skew, side):
    node = processes.python("-m", "tests.faults.site.skewed", skew, periodic=LONG_LEASE)
    node.wait_for_output("is ready")
    in_an_hour = datetime.now(UTC) + timedelta(hours=1)
    Entry.objects.create(name="later", job="note", schedule="every 1h", starts_at=in_an_hour)
    run_soon("child", "note", backend="process")
    assert_each_runs_once(processes, create_burst(1, times=2))
    [child] = processes.wait_for(lambda: processes.starts("child"))

    assert child["at"] >= child["scheduled_for"] - 0.001
    assert processes.starts("later") == []
    assert node.output.count(f"{side} the database's") == 1
    assert side in Node.objects.alive().get().problem
    for run in Run.objects.exclude(started_at=None):
        assert abs(run.lateness.total_seconds()) < 600


def test_with_debug_on_no_thread_keeps_its_queries(processes):
    processes.runbeat("-c1", settings=WITH_SITE | {"DEBUG": True}, periodic=LONG_LEASE)
    entry = Entry(name="count", job="count_kept_queries", schedule="every 100ms", catch_up="all")
    Entry.objects.bulk_create([entry])
    processes.wait_for(lambda: len(processes.starts()) >= 20, 90)

    starts = processes.starts()
    assert all(line["debug"] for line in starts)
    # No more than one tick's; each run takes the loop a dozen, and makes ten itself.
    assert 10 <= max(line["kept"] for line in starts) < 120


def test_the_scheduler_uses_only_the_alias_that_its_tables_are_written_to(processes):
    def untouched(name):  # SQLite would create the file on first use
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": str(processes.folder / name)}

    routed = {
        "DATABASES": {
            "default": untouched("default.db"),
            "replica": untouched("replica.db"),
            "jobs": database_settings(ATOMIC_REQUESTS=True),
        },
        "DATABASE_ROUTERS": ["tests.faults.site.routers.ReadFromReplica"],
    }
    declared = {"declared": {"job": "limited", "schedule": "every 1s"}}
    periodic = LONG_LEASE | {"SCHEDULE": declared}
    old = Run.objects.create(job="note", status="succeeded", finished_at="2020-01-01T00:00Z")
    orphan = Run.objects.create(job="note", status="running", owner=1)
    node = processes.runbeat(settings=routed, periodic=periodic)
    retried = jobs.fail_until.enqueue(2)
    assert_each_runs_once(processes, create_burst(2, times=2))
    processes.wait_for(Run.objects.filter(retry_of=retried.id, status="succeeded").exists)
    processes.wait_for(lambda: processes.starts("declared"))
    processes.wait_for(lambda: not Run.objects.filter(pk=old.pk).exists())
    processes.wait_for_status(orphan, "lost")

    assert node.stop() == 0
    assert FAILING not in node.output
    assert [path.name for path in processes.folder.glob("*.db")] == []
