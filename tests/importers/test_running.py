"""Imported entries under a scheduler."""

import json

import pytest

from django_periodic.models import Entry, Run
from tests.importers.conftest import imported
from tests.importers.test_celery_beat import records
from tests.support.brokers import SHARED_BROKERS, CelerySite

LONG_AGO = "2019-03-01T05:45:00Z"


def import_dump(dump, *flags):
    assert imported("celery-beat", "-", *flags, stdin=json.dumps(dump).encode())["written"]


@pytest.mark.parametrize(
    ("kind", "rule", "slots"),
    [
        ("interval", {"every": 6, "period": "hours"}, ["05:45:00"]),
        ("crontab", {"minute": "0", "hour": "9", "timezone": "Europe/Berlin"}, ["08:00:00"]),
        ("clocked", {"clocked_time": LONG_AGO}, []),
    ],
)
def test_nothing_fires_just_because_it_was_imported(node, kind, rule, slots):
    import_dump(records(kind, rule, task="note", last_run_at=LONG_AGO, start_time=LONG_AGO))
    node.run_for(9 * 3600)
    assert node.slots() == slots
    assert Run.objects.count() == len(slots)
    assert Entry.objects.get().error == ""


def test_a_cut_over_runs_only_what_comes_after_the_resume(node):
    dump = records("crontab", {"minute": "0", "timezone": "UTC"}, task="note")
    import_dump(dump, "--paused")
    node.run_for(2.5 * 3600)
    import_dump(dump, "--paused", "--overwrite")
    Entry.objects.filter(pause_reason="imported").resume()
    node.run_for(3600)
    assert node.slots() == ["03:00:00"]


def test_a_crontabs_command_shows_its_error_until_the_setting_lists_it(start_node, settings):
    report = imported("crontab", "-", stdin=b"@hourly manage.py diffsettings")
    (node := start_node()).run_for(1800)
    assert "COMMANDS" in Entry.objects.get().error
    node.stop()
    settings.PERIODIC = report["settings"]
    (node := start_node()).run_for(1800)
    assert (node.slots(), Entry.objects.get().error) == (["01:00:00"], "")


@pytest.fixture
def site(processes):
    site = CelerySite(processes, SHARED_BROKERS["redis"])
    yield site
    processes.close()
    site.remove_queues()


@pytest.mark.services
def test_an_imported_entry_runs_on_a_real_celery_worker(site, processes, settings):
    settings.PERIODIC = {"CELERY_APP": "tests.project.celery.app"}
    columns = {"task": "celery_echo", "args": "[1]", "kwargs": '{"a": "é"}', "priority": 3}
    columns |= {"queue": site.other_queue, "headers": '{"tenant": 7}', "date_changed": LONG_AGO}
    import_dump(records("interval", {"every": 1, "period": "seconds"}, **columns))
    site.worker()
    site.runbeat()
    result = processes.wait_for(Run.objects.filter(status="succeeded").first).result
    assert (result["args"], result["kwargs"]) == ([1], {"a": "é"})
    assert (result["routing_key"], result["priority"]) == (site.other_queue, 3)
    assert result["headers"].items() >= {"tenant": 7, "periodic_task_name": "t"}.items()
