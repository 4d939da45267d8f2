"""A copy of production's database does no harm anywhere else."""

from datetime import timedelta

import pytest
from django.apps import apps

from django_periodic.models import Entry, Environment, Node, Run
from django_periodic.remote.reporting import run_carried
from tests.admin.pages import make_entry, make_run
from tests.backends.support import enqueue
from tests.management.conftest import periodic
from tests.monitoring.conftest import ADMINS, get, probe_port, switch  # noqa: F401
from tests.project import jobs
from tests.support.stepping import SteppedNode, run_together


@pytest.fixture
def start(db, settings, clock):
    def start_in(environment, **declared):
        settings.PERIODIC = {"ENVIRONMENT": environment, "SCHEDULE": declared}
        return SteppedNode(clock)

    return start_in


def every_row():
    return [
        list(model.objects.values())
        for model in apps.get_app_config("django_periodic").get_models()
    ]


@pytest.fixture
def dump(start, clock):
    """Production's tables, with an entry, a call under way, and one that waits."""
    production = start("production", billing={"job": "note", "schedule": "every 10s"})
    Run.objects.filter(pk=jobs.sleep.enqueue(1000).pk).update(policy={"retries": 3})
    production.tick()
    jobs.add.using(countdown="1h").enqueue(1)
    clock.advance(timedelta(days=30))


@pytest.mark.parametrize("environment", ["staging", "Production", None])
def test_a_node_of_another_environment_starts_and_changes_nothing(dump, start, environment, caplog):
    before, node = every_row(), start(environment)
    node.run_for(120)
    health = periodic("health")
    node.stop()
    assert (node.runs(), every_row()) == ([], before)
    assert caplog.text.count("belongs to the environment 'production'") == 1
    assert (health.status, "periodic adopt" in health.err) == (1, True)


@pytest.mark.parametrize("environment", ["staging", None])
def test_adopting_revokes_what_waited_and_retries_nothing_that_ran(dump, start, environment):
    node = start(environment, billing={"job": "note", "schedule": "every 10s"})
    node.tick()
    assert "Revoked 1 waiting run." in periodic("adopt").out
    node.run_for(120)
    assert {run.entry_name for run in node.runs()} == {"billing"}
    calls = Run.objects.filter(trigger="call").values_list("job", "status")
    assert sorted(calls) == [("add", "revoked"), ("sleep", "lost")]


def test_adopting_paused_leaves_no_entry_that_would_start(dump, start, clock):
    make_entry("timed", schedule="every 10s").pause(until=clock.now() + timedelta(seconds=30))
    node = start("staging", billing={"job": "note", "schedule": "every 10s"})
    assert periodic("adopt", "--paused", "--json").json["paused"] == 1
    node.run_for(120)
    assert node.runs() == []
    Entry.objects.get(name="billing").resume()
    node.run_for(10)
    assert len(node.runs()) == 1


def test_adopting_ones_own_database_changes_nothing(dump):
    before = every_row()
    assert "nothing was changed" in periodic("adopt", "--paused").out
    assert every_row() == before


def test_adopting_needs_an_environment_on_one_side(db):
    call = jobs.note.enqueue()
    assert "Set ENVIRONMENT first" in periodic("adopt").err
    assert Run.objects.get(pk=call.pk).status == "pending"


def test_a_restore_under_a_running_node_stops_it_at_the_next_tick(start):
    (node := start("staging")).tick()
    Environment.objects.update(name="production")
    jobs.note.enqueue()
    node.run_for(60)
    assert node.runs() == []


def test_a_worker_of_another_environment_drops_the_message(dump, settings):
    queued = make_run(make_entry(), "pending")
    Run.objects.filter(pk=queued.pk).update(status="queued")
    settings.PERIODIC = {"ENVIRONMENT": "staging"}
    run_carried(queued.pk, "message")
    assert Run.objects.get(pk=queued.pk).status == "queued"


def test_a_real_node_on_a_copy_neither_mails_nor_pings_until_it_is_adopted(processes, switch):  # noqa: F811
    Environment.objects.create(name="production")
    Entry.objects.filter(pk=make_entry().pk).update(failing_since="2026-01-01T00:00Z")
    call = jobs.note.enqueue()
    staging = {"ENVIRONMENT": "staging", "PING_URL": switch.url, "PING_EVERY": 0.2}
    mail = {"ADMINS": ADMINS, "EMAIL_BACKEND": "django.core.mail.backends.console.EmailBackend"}
    node = processes.runbeat("--probe-port", "0", periodic=staging, settings=mail)
    once = processes.manage("runbeat", "--once", periodic=staging, settings=mail)
    assert (once.wait(40), "periodic adopt" in once.output) == (1, True)
    assert [get(probe_port(node), path)[0] for path in ("/livez", "/readyz")] == [200, 503]
    assert (switch.pings, "Subject:" in node.output + once.output) == ([], False)

    assert processes.manage("periodic", "adopt", periodic=staging).wait(40) == 0
    processes.wait_for_status(jobs.add.enqueue(1), "succeeded")
    processes.wait_for(lambda: switch.pings)
    assert Run.objects.get(pk=call.pk).status == "revoked"


def test_a_node_that_loses_the_database_sees_its_runs_out_and_none_is_retried(start, clock):
    old, long, revoked = start(None), enqueue("sleep", 600, retries=1), enqueue("sleep", 600)
    old.tick()
    new = start("production")
    run_together(clock, [old, new], 100)
    revoked.revoke(terminate=True)
    run_together(clock, [old, new], 510)
    assert dict(Run.objects.values_list("pk", "status")) == {
        long.pk: "succeeded",
        revoked.pk: "revoked",
    }
    assert Node.objects.count() == 1


def test_a_database_that_is_in_use_is_not_adopted_by_mistake(processes):
    node = processes.runbeat(periodic={"ENVIRONMENT": "production"})
    call = jobs.note.using(countdown="1h").enqueue()
    mistake = processes.manage("periodic", "adopt", periodic={"HEARTBEAT": 9, "DEAD_AFTER": 30})
    assert (mistake.wait(40), "so it is not a copy" in mistake.output) == (1, True)
    assert Run.objects.get(pk=call.pk).status == "pending"

    node.kill()  # its row still looks alive, as in a dump that has just been made
    node.wait()
    assert processes.manage("periodic", "adopt").wait(40) == 0
    assert Run.objects.get(pk=call.pk).status == "revoked"
