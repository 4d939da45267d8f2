"""When a run counts as stuck."""

from datetime import timedelta

import pytest

from django_periodic.models import Entry, Node, Run
from tests.admin.pages import make_entry
from tests.backends.support import enqueue
from tests.management.conftest import periodic
from tests.support.stepping import SteppedNode

STUCK, RECOVERED = 'Periodic entry "e" is stuck', 'Periodic entry "e" has recovered'
DAY = 86400


@pytest.mark.parametrize(
    ("schedule", "policies", "seconds"),
    [
        ("every 5s", {}, 5 + 60),  # never before OVERDUE_AFTER
        ("every 5m", {}, 300 + 900),  # three occurrences
        ("every 5m", {"overlap": "queue"}, 300 + 900),
        ("every 6h", {}, 6 * 3600 + 7 * 3600),  # one, for an hour
        ("every 1m", {"stuck_after": "10m"}, 60 + 600),
        ("every 1h", {"stuck_after": "5s", "overlap": "allow"}, 3600 + 5),
    ],
)
def test_it_is_stuck_at_the_documented_time(node, alert, heard, schedule, policies, seconds):
    make_entry("e", "sleep", schedule, args=[9 * DAY], **policies)
    node.run_for(seconds - 1)
    assert (alert(), periodic("health", "--json").json["stuck"]) == ([], 0)
    node.run_for(1)
    assert periodic("health").out.startswith("Needs attention")
    node.run_for(1)
    assert alert(heartbeat=timedelta()) + alert() == [STUCK]

    Entry.objects.update(job="note", overlap="skip")
    Run.objects.revoke(terminate=True)
    node.tick()
    assert alert() + alert() == [RECOVERED]
    assert heard == [("stuck", "e"), ("recovered", "e")]


@pytest.mark.parametrize(
    "fields", [{"overlap": "allow"}, {"enabled": False}, {"schedule": "@yearly"}]
)
def test_a_long_run_that_blocks_nothing_is_not_stuck(node, alert, fields):
    make_entry("e", "sleep", args=[9 * DAY], **{"schedule": "@hourly"} | fields).run_now()
    node.run_for(4 * 3600)
    assert alert() == []


def test_a_run_stays_stuck_when_the_runs_that_it_blocked_are_pruned(node, alert):
    make_entry("e", "sleep", "0 1 4,18 * *", args=[99 * DAY])
    node.run_for(15 * DAY)
    assert alert() == [STUCK]
    node.run_for(8 * DAY)
    assert (Run.objects.count(), alert()) == (1, [])


def test_a_run_that_ends_by_failing_has_not_recovered(node, alert):
    make_entry("e", "sleep", "every 10s", args=[DAY])
    node.run_for(100)
    assert alert() == [STUCK]
    node.pool.end(next(iter(node.pool.ends)), "timed_out")
    node.tick()
    assert alert() == ['Periodic entry "e" is failing']


def test_a_run_that_no_worker_starts_is_stuck_once_it_blocks_its_entry(node, alert, raised):
    run = make_entry("e", schedule="every 10s").run_now()
    Run.objects.filter(pk=run.pk).update(status="queued", backend="celery")
    node.run_for(60)
    assert alert() == [STUCK]
    assert f"No celery worker has started run {run.pk}" in raised[0][0].summary


def test_stuck_calls_are_one_alert_for_their_job(node, alert, raised):
    first, _ = (enqueue("sleep", 100, stuck_after=30) for _ in range(2))
    node.run_for(50)
    assert alert() + alert() == ['A call of "sleep" is stuck']
    assert (raised[0][0].entry, raised[0][0].run) == (None, first)
    node.run_for(50)
    assert alert() == ['No call of "sleep" is stuck any more']


def test_a_node_whose_slots_are_all_hung_shows_a_problem(db, clock):
    node = SteppedNode(clock, concurrency=2)
    enqueue("sleep", 200), enqueue("sleep", 200)
    node.run_for(100)
    assert Node.objects.get().problem == ""  # nothing is waiting for them
    enqueue("note")
    node.run_for(10)
    assert "no free slot for over 1m" in Node.objects.get().problem
    assert periodic("health", "--json").json["healthy"] is False
    node.run_for(100)
    assert periodic("health").out.startswith("Healthy")
