"""A queue decides which nodes may start a run, and can be halted on its own."""

from datetime import timedelta

import pytest
from django.core.exceptions import ValidationError
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_periodic import ConfigurationError, halt, job, unhalt
from django_periodic.beat import Beat, Scheduler
from django_periodic.core.conf import get_settings
from django_periodic.explaining import explain
from django_periodic.models import Entry, Node, Run
from django_periodic.testing import ManualScheduler
from tests.admin.pages import url
from tests.business.conftest import create, statuses
from tests.management.conftest import periodic
from tests.project import jobs
from tests.support.stepping import run_together

BEATING = {"heartbeat": timedelta(seconds=30), "dead_after": timedelta(seconds=300)}


def names(node):
    return sorted({run.name for run in node.runs()})


def test_each_node_starts_only_its_queues_and_on_time(start_node, clock, redefine):
    redefine(jobs.add, queue="heavy")
    light, heavy = start_node(queues={"default": None}), start_node(queues={"heavy": None})
    create("plain", "every 10s")
    create("by its job", "every 10s", "add", args=[1])
    create("by its field", "every 10s", queue="heavy")
    create("back to default", "every 10s", "add", args=[1], queue="default")
    create("in another case", "every 10s", queue="Heavy")
    jobs.add.enqueue(1), jobs.note.enqueue(), jobs.sleep.using(queue="heavy").enqueue(1)
    run_together(clock, [light, heavy], 20)
    assert names(light) == ["back to default", "note", "plain"]
    assert names(heavy) == ["add", "by its field", "by its job", "sleep"]
    assert heavy.start_times("by its job") == light.start_times("plain") == ["00:00:10", "00:00:20"]
    assert Run.objects.get(job="sleep").queue == "heavy"


def test_a_node_without_queues_serves_all_and_an_edit_moves_an_entry(start_node, clock):
    light = start_node(queues={"default": None})
    create("e", "every 10s", queue="heavy")
    light.run_for(15)
    assert light.runs() == []
    Entry.objects.update(queue="")
    light.run_for(5)
    assert light.slots() == ["00:00:10", "00:00:20"]
    Entry.objects.update(queue="other")
    run_together(clock, [light, general := start_node()], 10)
    assert general.slots() == ["00:00:30"]


def test_entries_that_the_first_release_planned_are_found_behind_other_queues(start_node):
    node = start_node(queues={"heavy": None})
    create("first", "every 5s"), create("second", "every 10s", queue="heavy")
    node.tick()
    Entry.objects.update(lane=0)
    node.run_for(10)
    assert (names(node), node.slots()) == (["second"], ["00:00:10"])


def test_a_cap_holds_for_its_queue_alone(start_node):
    node = start_node(queues={"default": None, "heavy": 2})
    for _ in range(5):
        jobs.sleep.using(queue="heavy").enqueue(10)
    create("e", "at 2027-01-04 00:00:01", "sleep", args=[1], queue="heavy")
    jobs.note.using(countdown=2).enqueue()
    node.run_for(3)
    assert [run.job for run in node.runs()] == ["sleep", "sleep", "note"]
    assert Run.objects.get(entry_name="e").reason == 'Waiting for a free slot in the queue "heavy".'
    node.run_for(30)
    starts = [
        at[-2:]
        for at, run in zip(node.start_times(), node.runs(), strict=True)
        if run.job == "sleep"
    ]
    assert starts == ["00", "00", "10", "10", "20", "20"]


def test_a_queue_that_no_node_serves_is_shown_and_alerted(start_node, clock, alert, raised):
    node = start_node(queues={"default": None}, **BEATING)
    call, entry = jobs.note.using(queue="heavy").enqueue(), create("e", "every 10s", queue="heavy")
    node.run_for(90)
    call.refresh_from_db()
    assert call.reason == "No live node serves the queue 'heavy'."
    assert "No live node serves the queue 'heavy'" in periodic("run", "e").err
    assert list(Entry.objects.overdue()) == [entry]
    alert(queues={"default": None})
    stranded = next(each for each in raised[0] if each.kind == "call_stranded")
    assert stranded.summary.endswith("No live node serves the queue 'heavy'.")
    start_node(queues={"heavy": 1}).tick()
    assert statuses(call) == ["succeeded"]


def test_a_halt_of_one_queue_touches_nothing_in_it_and_nothing_else(start_node, clock):
    node = start_node(**BEATING)
    heavy = create("heavy", "every 1m", queue="heavy", catch_up="none")
    create("light", "every 1m")
    node.tick()
    before = Entry.objects.values().get(name="heavy")
    assert periodic("halt", "--queue", "heavy").out.startswith("Halted (queue heavy) by ")
    halt(queue="mail")
    call = jobs.note.using(queue="heavy").enqueue()
    node.run_for(200)
    assert (names(node), len(node.runs())) == (["light"], 3)
    assert Entry.objects.values().get(name="heavy") == before
    assert not Entry.objects.overdue()
    assert "halt" in Run.objects.get(pk=call.pk).reason
    assert explain(heavy).verdict == "halted"
    assert periodic("health").out.startswith("Healthy")

    assert (unhalt("default"), unhalt("heavy"), unhalt("heavy")) == (False, True, False)
    node.run_for(40)
    assert statuses(call) == ["succeeded"]
    assert node.slots("heavy") == ["00:03:00", "00:04:00"]
    assert "during a halt" in heavy.runs.get(status="skipped").reason
    assert unhalt() is True


def test_a_halt_of_one_queue_does_not_hide_that_another_is_overdue(node, clock, redefine):
    redefine(jobs.add, queue="heavy")
    create("heavy", "every 1m", "add", args=[1]), create("light", "every 1m")
    node.tick()
    halt(queue="heavy")
    clock.advance(timedelta(minutes=5))
    assert [entry.name for entry in Entry.objects.overdue()] == ["light"]


def test_an_idle_tick_is_one_read_beside_entries_of_queues_that_are_not_served(start_node, clock):
    node = start_node(queues={"default": None})
    create("e", "every 1s", queue="heavy")
    node.run_for(5)
    with CaptureQueriesContext(connection) as queries:
        assert node.scheduler.tick() > 1
    assert len(queries) == 1


def test_a_blackout_of_one_queue_ends_by_itself(db, settings):
    window = {"schedule": "0 2 * * *", "duration": "2h", "queues": ["heavy"]}
    settings.PERIODIC = {"BLACKOUTS": [window]}
    with ManualScheduler("2027-01-04 01:30") as beat:
        create("heavy", "10 * * * *", queue="heavy"), create("light", "10 * * * *")
        started = [(run.entry_name, f"{run.started_at:%H:%M}") for run in beat.advance("150m")]
    assert started == [("light", "02:10"), ("light", "03:10"), ("heavy", "04:00")]


def test_the_admin_halts_a_queue_and_ends_one_halt_of_several(admin_client, node):
    halted = admin_client.post(url("entry_halt"), {"queue": "haevy"}, follow=True)
    assert "No job, entry or waiting run uses the queue" in halted.text
    assert "Some periodic jobs are not starting" in halted.text
    halt(queue="<b>mail")
    assert "End the halt of &lt;b&gt;mail" in admin_client.get(url("entry_overview")).text
    admin_client.post(url("entry_unhalt"), {"queue": "<b>mail"})
    assert (unhalt("<b>mail"), unhalt("haevy")) == (False, True)


def test_the_flag_and_the_setting_read_alike(db, settings, monkeypatch):
    served = {"default": None, "heavy": 2, "mail:eu": None}
    settings.PERIODIC = {"QUEUES": ["default", "heavy:2", "mail:eu"]}
    assert get_settings().queues == served
    monkeypatch.setenv("PERIODIC_QUEUES", "default, heavy:2,mail:eu")
    settings.PERIODIC = {}
    assert get_settings().queues == served
    beat = Beat(queues="heavy:3")
    assert "queues     heavy:3" in beat.banner()
    assert Node.objects.get().queues == {"heavy": 3}
    beat.service.scheduler.close()


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("heavy:0", "1 or more"),
        ("heavy:", "1 or more"),
        ("a,,b", "not the name"),
        ("a,a:2", "twice"),
    ],
)
def test_a_bad_flag_is_refused(flag, cause):
    with pytest.raises(ConfigurationError, match=f"--queues is .*{cause}"):
        Beat(queues=flag)


@pytest.mark.parametrize("name", ["a,b", "heavy:2", " a", "a\nb", "x" * 101, 7, ["a"]])
def test_a_bad_name_is_refused_everywhere(db, name):
    with pytest.raises(ConfigurationError, match="queue"):
        job(queue=name)(jobs.note)
    for refused in (
        lambda: create("e", queue=name),
        lambda: halt(queue=name),
        lambda: jobs.note.using(queue=name),
    ):
        with pytest.raises(ValidationError, match="queue"):
            refused()


def test_the_memory_scheduler_refuses_to_serve_only_some_queues(settings):
    settings.PERIODIC = {"QUEUES": "heavy"}
    with pytest.raises(ConfigurationError, match="need the database scheduler"):
        Scheduler()
