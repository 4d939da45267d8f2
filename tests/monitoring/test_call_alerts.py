"""Alerts about one-off calls."""

from django_periodic.models import Incident, Run
from tests.admin.pages import make_node
from tests.backends.support import enqueue
from tests.management.conftest import periodic
from tests.project import jobs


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
    assert alert() + alert() == ["Periodic jobs: 2 call stranded"]
    assert {each.run.job: each.summary[:7] for each in raised[0]} == {
        "gone": "2 calls",
        "note": "1 call ",
    }
    make_node(jobs=[first.job])
    assert alert() + alert() == ['No call of "gone" is stranded any more']
