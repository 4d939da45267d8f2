"""Real nodes that lose their database, or freeze."""

import signal
import sqlite3
import time
from contextlib import closing

import psutil
import pytest
from django.db import connection

from django_periodic.models import Entry, Node, Run
from tests.faults.scenes import (
    FAILING,
    LONG_LEASE,
    WITH_SITE,
    WORKING,
    assert_each_runs_once,
    create_burst,
    only_on,
    run_soon,
)
from tests.project import jobs
from tests.support.processes import database_settings
from tests.support.servers import Relay


def begin_long_job(processes, **fields):
    run_soon("long", "wait_for_file", "finish", **fields)
    processes.wait_for(lambda: processes.starts("long"))
    return Run.objects.get(entry_name="long")


def end_long_job(processes):
    (processes.folder / "finish").touch()
    processes.wait_for((processes.folder / "finish.seen").exists)


def sit_out(processes, node, occurrences):
    """Within an outage: the long job ends, and the occurrences pass."""
    node.wait_for_output(FAILING)
    end_long_job(processes)
    processes.wait_for(lambda: time.time() > occurrences[-1][1] + 0.5)


def assert_recovers(processes, node, run, occurrences):
    assert processes.wait_for_status(run, "succeeded").result == "the true outcome"
    assert_each_runs_once(processes, occurrences)
    node.wait_for_output(WORKING)
    assert (node.output.count(FAILING), node.output.count(WORKING)) == (1, 1), node.output
    assert "Traceback" not in node.output
    assert node.stop() == 0


@pytest.mark.postgresql
@pytest.mark.services
@pytest.mark.parametrize(
    "options",
    [{}, pytest.param({"pool": {"min_size": 2, "timeout": 1}}, marks=pytest.mark.psycopg3)],
    ids=str,
)
def test_a_node_sits_out_a_stopped_database(processes, postgres, options):
    databases = {"DATABASES": {"default": database_settings(OPTIONS=options)}}
    node = processes.runbeat(settings=WITH_SITE | databases)
    run = begin_long_job(processes)
    occurrences = create_burst(1, times=2)
    postgres.stop()
    sit_out(processes, node, occurrences)
    postgres.start()
    connection.close()

    assert_recovers(processes, node, run, occurrences)


@pytest.mark.postgresql
@pytest.mark.services
def test_a_node_that_starts_before_its_database_waits_for_it(processes, postgres):
    run = jobs.note.enqueue()
    postgres.stop()
    node = processes.manage("runbeat")
    node.wait_for_output(FAILING)
    postgres.start()
    connection.close()

    processes.wait_for_status(run, "succeeded")


@pytest.mark.postgresql
@pytest.mark.services
@pytest.mark.parametrize("joins", ["during the outage", "just after it"])
def test_a_node_that_joins_around_an_outage_does_not_take_the_others_for_dead(
    processes, postgres, joins
):
    lease = {"DEAD_AFTER": 8}
    first = processes.runbeat(settings=WITH_SITE, periodic=lease)
    run = begin_long_job(processes, retries=1, retry_delay=0.1)
    postgres.stop()
    lapsed = time.time() + 8
    if joins == "during the outage":
        second = processes.manage("runbeat", settings=WITH_SITE, periodic=lease)
        second.wait_for_output(FAILING)
    processes.wait_for(lambda: time.time() > lapsed)
    first.send_signal(signal.SIGSTOP)  # so that the other node is the first to come back
    postgres.start()
    connection.close()
    if joins == "just after it":
        second = processes.manage("runbeat", settings=WITH_SITE, periodic=lease)
    processes.wait_for_status(jobs.note.enqueue(), "succeeded")
    first.send_signal(signal.SIGCONT)
    end_long_job(processes)

    processes.wait_for_status(run, "succeeded")
    assert list(Run.objects.filter(entry_name="long")) == [run]


@pytest.mark.postgresql
@pytest.mark.services
def test_once_recovers_a_killed_nodes_run_even_on_a_server_that_has_just_started(
    processes, postgres
):
    killed = processes.runbeat(settings=WITH_SITE)
    run = begin_long_job(processes)
    killed.kill()
    processes.wait_for(lambda: not Node.objects.alive().exists())
    postgres.stop()
    postgres.start()
    connection.close()

    assert processes.manage("runbeat", "--once", settings=WITH_SITE).wait(40) == 0
    assert Run.objects.get(pk=run.pk).status == "lost"


@only_on("sqlite")
def test_a_node_sits_out_a_locked_file(processes):
    databases = {"DATABASES": {"default": database_settings(OPTIONS={"timeout": 1})}}
    node = processes.runbeat(settings=WITH_SITE | databases)
    run = begin_long_job(processes)
    occurrences = create_burst(1, times=2)
    with closing(sqlite3.connect(connection.settings_dict["NAME"], timeout=30)) as holder:
        holder.execute("BEGIN IMMEDIATE")  # reads go on working, which must not look like recovery
        sit_out(processes, node, occurrences)

    assert_recovers(processes, node, run, occurrences)


@only_on("sqlite")
def test_a_node_sits_out_a_disk_that_takes_no_writes(processes):
    node = processes.runbeat(settings=WITH_SITE)
    run = begin_long_job(processes)
    occurrences = create_burst(1, times=2)
    limits = psutil.Process(node.pid).rlimit
    unlimited = limits(psutil.RLIMIT_FSIZE)
    limits(psutil.RLIMIT_FSIZE, (4096, unlimited[1]))  # room for its log, but for no journal
    sit_out(processes, node, occurrences)
    limits(psutil.RLIMIT_FSIZE, unlimited)

    assert_recovers(processes, node, run, occurrences)


@only_on("postgresql", "mysql")
def test_a_claim_whose_answer_is_lost_on_the_network_still_runs_once(processes):
    with closing(Relay()) as relay:
        databases = {"DATABASES": {"default": database_settings(**relay.settings)}}
        node = processes.runbeat(settings=databases, periodic=LONG_LEASE)
        with relay.losing_answer_to_commit(after=b"INSERT INTO"):
            occurrences = create_burst(5, times=1)

        assert_each_runs_once(processes, occurrences)
        assert FAILING in node.output


def freeze_outside_a_transaction(node):
    """On SQLite a node frozen with the lock stops all others, which is another matter."""
    if connection.vendor != "sqlite":
        node.send_signal(signal.SIGSTOP)
        return
    with closing(sqlite3.connect(connection.settings_dict["NAME"], timeout=30)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        node.send_signal(signal.SIGSTOP)
        while psutil.Process(node.pid).status() != psutil.STATUS_STOPPED:
            time.sleep(0.01)


def test_a_node_that_thaws_past_its_lease_corrects_its_lost_run_and_repeats_nothing(processes):
    frozen = processes.runbeat(settings=WITH_SITE)
    run = begin_long_job(processes, retries=1, retry_delay="1h")
    freeze_outside_a_transaction(frozen)
    occurrences = create_burst(3, times=2)
    other = processes.runbeat(settings=WITH_SITE)
    assert f":{frozen.pid}" in processes.wait_for_status(run, "lost").reason
    assert_each_runs_once(processes, occurrences)

    frozen.send_signal(signal.SIGCONT)
    end_long_job(processes)

    assert processes.wait_for_status(run, "succeeded").result == "the true outcome"
    assert Run.objects.get(attempt=2).status == "revoked"
    entry = Entry.objects.get(name="long")
    assert (entry.last_status, entry.run_count) == ("succeeded", 1)
    processes.wait_for(lambda: Node.objects.alive().count() == 2)
    assert [frozen.stop(), other.stop()] == [0, 0]
    assert len(processes.starts()) == len(occurrences) + 1
