"""Alerts about one-off calls."""

from django_periodic.models import Incident, Run
from tests.admin.pages import make_entry, make_node
from tests.backends.support import enqueue
from tests.faults.scenes import only_on
from tests.management.conftest import periodic
from tests.project import jobs
from tests.support.sql import execute


def counts():
    report = periodic("health", "--json").json
    return report["calls_failed"], report["calls_stranded"]


def test_a_thousand_failures_are_one_alert_for_their_job(node, alert, raised, caplog):
    caplog.set_level("CRITICAL", "django_periodic.runs")
    template = Run.objects.values().get(pk=jobs.fail.enqueue("no stock").pk)
    Run.objects.bulk_create(Run(**template | {"id": None}) for _ in range(999))
    node.tick()
    assert counts() == (1000, 0)
    assert alert() + alert() == ['1,000 calls of "fail" failed']
    [[found]] = raised
    assert (found.kind, found.entry, found.run.status) == ("call_failed", None, "failed")
    assert "RuntimeError: no stock" in found.summary
    assert (counts(), Incident.objects.count()) == ((1000, 0), 1)


def test_only_a_failure_for_good_is_news_even_between_two_successes(node, alert):
    jobs.fail_until.enqueue(3)
    node.run_for(5)
    assert alert() == []
    (
        jobs.fail_until.enqueue(1),
        jobs.fail_until.enqueue(9),
        jobs.fail_until.using(countdown=3).enqueue(1),
    )
    node.run_for(5)
    assert alert() + alert() == ['1 call of "fail_until" failed']
    node.run_for(60)
    assert alert() + alert() == ['Calls of "fail_until" succeed again, after 1 failure']
    assert counts() == (0, 0)


def test_further_failures_are_announced_once_an_hour(node, alert):
    def fail_and_wait(seconds):
        jobs.fail.enqueue()
        node.run_for(seconds)
        return alert()

    assert fail_and_wait(0) == ['1 call of "fail" failed']
    assert fail_and_wait(600) + fail_and_wait(600) == []
    node.run_for(2400)
    assert alert() == ['3 calls of "fail" failed']
    node.run_for(7200)
    assert alert() == []
    node.run_for(7 * 86400)
    assert (alert(), counts()) == ([], (0, 0))


def test_a_call_that_is_lost_with_its_node_has_failed(start_node, alert):
    jobs.sleep.enqueue(1000)
    (dead := start_node()).tick()
    start_node().run_for(2 * dead.scheduler.settings.dead_after.total_seconds())
    assert alert() == ['1 call of "sleep" failed']


def test_a_call_is_stranded_while_no_live_node_knows_its_job_or_backend(node, alert, raised):
    first, _ = enqueue("gone"), enqueue("gone", priority=3)
    enqueue("note", backend="quantum")
    node.run_for(60)
    assert alert() == []
    node.run_for(1)
    assert counts() == (0, 3)
    assert alert() + alert() == ["2 alerts about periodic jobs: call stranded"]
    assert {each.run.job: each.summary[:7] for each in raised[0]} == {
        "gone": "2 calls",
        "note": "1 call ",
    }
    make_node(jobs=[first.job])
    assert alert() + alert() == ['No call of "gone" is stranded any more']


def test_a_nodes_last_look_still_sees_stranded_calls(node, alert):
    enqueue("gone")
    node.run_for(61)
    node.stop()
    assert alert() + alert() == ['1 call of "gone" cannot start']


def test_a_success_with_another_priority_is_a_recovery_and_an_entrys_is_not(node, alert):
    jobs.fail_until.enqueue(9)
    make_entry(job="fail_until", schedule="every 10s", args=[1])
    node.run_for(90)
    assert alert() + alert() == ['1 call of "fail_until" failed']
    jobs.fail_until.using(priority=5).enqueue(1)
    node.run_for(1)
    assert alert() == ['Calls of "fail_until" succeed again, after 1 failure']


@only_on("sqlite")
def test_bytes_that_are_no_text_stop_no_alert(node, alert):
    make_entry(job="fail", schedule="every 10s"), jobs.fail.enqueue()
    node.run_for(10)
    for table in ("entry", "run"):
        execute(f"UPDATE django_periodic_{table} SET args = CAST(x'5b22ff225d' AS text)")
    assert alert() == ["2 alerts about periodic jobs: call failed, failing"]
