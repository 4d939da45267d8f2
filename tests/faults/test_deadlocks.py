"""A caller or a worker that waits for a run's row holds nothing that the row's holder needs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import timedelta

import pytest
from django.db import connection, connections, transaction

from django_periodic import clock
from django_periodic.models import Run
from django_periodic.store.database import reports, runs
from tests.faults.scenes import only_on
from tests.project import jobs
from tests.support.processes import wait_for
from tests.support.servers import new_connection

pytestmark = [pytest.mark.django_db(transaction=True), only_on("postgresql", "mysql")]

WAITERS = {
    "postgresql": "SELECT COUNT(*) FROM pg_stat_activity"
    " WHERE wait_event_type = 'Lock' AND datname = current_database()",
    # The table of transactions is a copy, which is not renewed while somebody keeps reading it.
    "mysql": "SELECT COUNT(*) FROM information_schema.processlist"
    " WHERE db = DATABASE() AND id <> CONNECTION_ID() AND time_ms > 50"
    " AND info REGEXP '^UPDATE `django_periodic_run`|FOR UPDATE'",
}


def stored(status):
    run = jobs.note.using(key=f"key {Run.objects.count()}").enqueue()
    row(run).update(status=status)
    return run


def row(run):
    return Run.objects.filter(pk=run.pk)


def statuses():
    return list(Run.objects.order_by("pk").values_list("status", "cancel_requested"))


@contextmanager
def holding(run, waiter):
    """Lock the run, and enter the block once `waiter` is waiting for it in another thread."""

    def wait():
        with closing(connections["default"]):
            return waiter()

    with ThreadPoolExecutor(1) as pool, closing(new_connection()) as watcher:
        with transaction.atomic(), watcher.cursor() as cursor:
            row(run).select_for_update().get()
            waiting = pool.submit(wait)

            def is_waiting():
                cursor.execute(WAITERS[connection.vendor])
                return cursor.fetchone()[0]

            wait_for(is_waiting)
            yield waiting
        waiting.result()


@pytest.mark.parametrize(
    ("status", "change"),
    [
        ("pending", lambda run: run.revoke()),
        ("running", lambda run: run.revoke(terminate=True)),
        ("queued", lambda run: reports.claim(run.pk, "worker", clock.now(), timedelta(hours=1))),
        ("running", lambda run: reports.extend_deadline(runs.load([run.pk])[0], clock.now())),
    ],
    ids=["revoke", "stop", "start on a worker", "report progress"],
)
def test_a_run_can_be_ended_while_somebody_waits_to_change_it(status, change):
    run = stored(status)
    with holding(run, lambda: change(run)) as waiting:
        row(run).update(status="expired", finished_at=clock.now())
    assert not waiting.result()
    assert (statuses(), row(run).get().report_by) == ([("expired", False)], None)


@pytest.mark.parametrize("order", [("pending", "running"), ("running", "pending")])
def test_runs_are_locked_for_revoking_in_the_order_of_their_ids(order):
    first, second = map(stored, order)
    with holding(first, lambda: Run.objects.revoke(terminate=True)) as waiting:
        assert row(second).select_for_update(nowait=True).get() == second
    assert waiting.result() == 2
    assert sorted(statuses()) == [("revoked", False), ("running", True)]


def test_a_run_that_starts_while_it_is_being_revoked_is_asked_to_stop():
    run = stored("pending")
    with holding(run, lambda: Run.objects.revoke(terminate=True)):
        row(run).update(status="running")
    assert statuses() == [("running", True)]


def test_the_successor_of_a_run_that_is_suspended_meanwhile_is_revoked():
    run = stored("running")
    with holding(run, lambda: Run.objects.revoke(terminate=True)):
        row(run).update(status="suspended")
        jobs.note.enqueue()
    assert statuses() == [("suspended", False), ("revoked", False)]
