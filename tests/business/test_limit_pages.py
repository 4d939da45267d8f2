"""What the admin, the commands and the alerts say of queues and concurrency keys."""

import re
from datetime import timedelta

from django_periodic.explaining import explain
from django_periodic.models import Run
from tests.admin.pages import make_entry, make_node, text, url
from tests.business.conftest import create
from tests.management.conftest import periodic
from tests.project import jobs

LIGHT = {"queues": {"default": None}}


def test_a_waiting_run_names_its_key_and_links_to_the_holders(admin_client, node):
    limits = {"queue": "heavy", "concurrency": 2, "concurrency_key": "<b>:{seconds}"}
    entries = [create(name, job="sleep", args=[10], **limits) for name in "abcd"]
    *holders, waiting, _ = (entry.run_now() for entry in entries)
    node.run_for(1)
    shown = "Queue heavy Concurrency key <b>:10 2 at a time"
    assert shown in text(admin_client.get(url("entry_change", entries[0])))
    page = admin_client.get(url("run_change", waiting))
    assert shown in text(page)
    assert 'Waiting for its turn at the concurrency key "<b>:10"' in text(page)
    linked = re.findall(r'periodic-run-link"><a href="([^"]*)"', page.content.decode())
    assert linked == [url("run_change", run) for run in holders]
    assert "held by" not in text(admin_client.get(url("run_change", holders[0])))
    node.run_for(30)
    ended = text(admin_client.get(url("run_change", waiting)))
    assert (shown in ended, "held by" in ended) == (True, False)


def test_the_pages_survive_limits_that_raw_sql_has_spoiled(admin_client, clock):
    run = (entry := make_entry()).run_now()
    assert "Concurrency key" not in text(admin_client.get(url("run_change", run)))
    for policy in ({"concurrency_key": "{gone}"}, {"concurrency_key": "{", "queue": 1}, [1]):
        Run.objects.update(policy=policy, args="text", job="gone")
        assert admin_client.get(url("run_change", run)).status_code == 200
    type(entry).objects.update(concurrency_key="{a.b}")
    assert "broken" in text(admin_client.get(url("entry_change", entry)))


def test_a_queue_that_no_node_serves_is_named_everywhere(admin_client, start_node, alert, raised):
    node = start_node(**LIGHT, heartbeat=timedelta(minutes=2))
    entry, call = create("e", "every 10m", queue="heavy"), jobs.note.using(queue="heavy").enqueue()
    node.run_for(700)
    alert(**LIGHT)
    assert sorted(each.kind for each in raised[0]) == ["call_stranded", "overdue"]
    pages = (url("entry_changelist"), url("entry_change", entry), url("run_change", call))
    for said in (
        *(text(admin_client.get(page)) for page in pages),
        *(each.summary for each in raised[0]),
        periodic("list").out,
        periodic("run", "e").err,
        explain(entry).text,
    ):
        assert re.search("serve[sd] the queue 'heavy'", said)
    assert text(admin_client.get(url("entry_overview"))).count("serves the queue 'heavy'") == 2
    start_node().run_for(1)
    assert "serves the queue" not in text(admin_client.get(pages[0]))


def test_one_node_must_both_know_the_job_and_serve_the_queue(admin_client, clock):
    make_entry(queue="heavy")
    make_node(1, ["note"], queues={"default": None}), make_node(2, ["add"], queues={"heavy": 2})
    assert "No live node both knows the job" in text(admin_client.get(url("entry_changelist")))
