"""What the admin and the commands say of runs that did not simply succeed."""

import re
from datetime import timedelta

import pytest

from django_periodic.core.payloads import tail
from django_periodic.explaining import explain
from django_periodic.models import Entry, Family, Run
from tests.admin.pages import as_planned, make_entry, make_node, make_run, text, update, url
from tests.management.conftest import periodic

pytestmark = pytest.mark.usefixtures("clock", "db")
HOUR = timedelta(hours=1)


def listed(client, **query):
    return list(client.get(url("run_changelist"), query).context["cl"].result_list)


def test_a_run_whose_node_is_dead_is_shown_as_cut_off_everywhere(admin_client, clock):
    entry = as_planned(make_entry(), next_run_at=clock.now() + 2 * HOUR)
    child = as_planned(make_entry("child", schedule="after nightly"), parent_id=entry.pk)
    run = make_run(entry, "running", owner=make_node().pk, is_claim=True, trigger="schedule")
    on_a_worker = make_run(make_entry("remote"), "running")
    pages = [url("run_change", run), url("entry_change", entry), url("entry_change", child)]
    pages += map(url, ("run_changelist", "entry_changelist", "entry_overview"))

    def reports():
        commands = [["list"], ["history"], ["history", "--run", run.pk]]
        yield from (periodic(*each).out.replace("_", " ") for each in commands)
        yield from (text(admin_client.get(page)) for page in pages)
        yield explain(entry, run.scheduled_for).text

    assert not any("cut off" in report for report in reports())
    clock.advance(HOUR)
    assert [report for report in reports() if "cut off" not in report] == []
    assert "Duration unknown" in text(admin_client.get(url("run_change", run)))
    assert b'<a class="periodic-is-cut_off"' in admin_client.get(url("entry_changelist")).content
    assert Entry.objects.with_state().get(pk=entry.pk).state == "cut_off"
    assert listed(admin_client, status="running") == [on_a_worker]
    assert listed(admin_client, status="cut_off") == listed(admin_client, status="failure") == [run]


def test_the_overview_names_cut_off_calls_and_members(admin_client):
    Run.objects.create(job="note", status="running", owner=5)
    Family.objects.create(name="digest", schedule="@daily")
    make_run(update(make_entry("digest:1"), family="digest"), "running", owner=5)
    page = text(admin_client.get(url("entry_overview")))
    assert "1 call was cut off" in page
    assert "digest family 1 cut off" in page


def test_a_lost_runs_duration_does_not_include_the_outage(admin_client, start_node, caplog):
    run = make_run(make_entry(), "running", minutes_ago=600, owner=5)
    start_node(dead_after=timedelta(seconds=30), heartbeat=timedelta(seconds=10)).run_for(60)
    run.refresh_from_db()
    assert (run.status, run.duration) == ("lost", None)
    assert "nightly lost (run" in caplog.text
    assert "Duration unknown" in text(admin_client.get(url("run_change", run)))


@pytest.mark.parametrize("ending", ["revoked", "expired", "skipped", "stopped"])
def test_a_failure_stands_once_its_retry_is_called_off(node, clock, ending):
    entry = make_entry(job="fail", schedule="every 1h", retries=1, retry_delay="1m")
    node.run_for(3601)
    retry = entry.runs.filter(attempt=2)
    assert not Entry.objects.failing().exists()
    if ending == "revoked":
        retry.revoke()
    elif ending == "expired":
        retry.update(expires_at=clock.now())
    elif ending == "skipped":
        entry.pause()
    else:
        retry.update(job="sleep", args=[600])
        node.run_for(60)
        retry.revoke(terminate=True)
    node.run_for(0 if ending == "revoked" else 60)
    assert retry.get().status == ending.replace("stopped", "revoked")
    assert Entry.objects.failing().get().failure_streak == 1


def test_revoking_a_retry_after_a_later_success_changes_nothing(node):
    entry = make_entry(job="fail", retries=1, retry_delay="1h", overlap="allow")
    entry.run_now()
    node.run_for(1)
    update(entry, job="note").run_now()
    node.run_for(1)
    assert entry.runs.revoke() == 1
    assert not Entry.objects.failing().exists()


def test_an_old_failure_that_is_run_again_becomes_the_latest(admin_client, node, clock):
    entry = make_entry(job="fail", schedule="every 1m")
    node.run_for(12 * 60 + 1)
    again = entry.runs.earliest("pk").run_again()
    node.run_for(1)
    link = url("run_change", again)
    page = admin_client.get(url("entry_change", entry)).text
    assert f'{link}">Latest failure, Mon 4 Jan, 00:12:01' in page
    assert f'{link}">RuntimeError: boom' in admin_client.get(url("entry_overview")).text
    strip = re.findall(
        r'href="([^"]*/run/\d+/change/)', admin_client.get(url("entry_changelist")).text
    )
    assert (len(strip), strip[-1]) == (10, link)
    assert listed(admin_client, entry=entry.pk)[0] == again


def test_output_that_was_cut_says_so_and_starts_with_a_whole_line(admin_client):
    lines = "".join(f"line {number} é\n" for number in range(9000))
    run = make_run(make_entry(), output=tail(lines))
    assert not run.output.startswith("line")
    page = text(admin_client.get(url("run_change", run)))
    assert "Output The start is left out: only the last 64 KB are kept. line" in page
    assert "64 KB are kept.]\nline" in periodic("history", "--run", run.pk).out
    short = make_run(run.entry, output=lines[:60_000])
    assert "Output line 0" in text(admin_client.get(url("run_change", short)))


@pytest.mark.parametrize(
    ("backend", "status", "note"),
    [
        ("thread", "running", "in a thread stops only if"),
        ("process", "running", "Its process will be killed"),
        ("asyncio", "running", "cancel its task"),
        ("celery", "running", "on a worker stops only if"),
        ("thread", "succeeded", "asked to stop, but the job went on"),
    ],
)
def test_a_request_to_stop_is_explained_for_the_runs_backend(admin_client, backend, status, note):
    run = make_run(make_entry(), status, backend=backend, cancel_requested=True)
    assert note in text(admin_client.get(url("run_change", run)))
    assert note in periodic("history", "--run", run.pk).out


def test_a_run_is_found_by_its_number(admin_client):
    run, named = make_run(make_entry(), id=17), make_run(make_entry("shop 17"), "failed", id=3)
    assert listed(admin_client, q="17") == [run, named]
    assert listed(admin_client, q=" #17") == listed(admin_client, q=str(run)) == [run]
    assert listed(admin_client, q="17", status="failed") == [named]
    assert listed(admin_client, q="9" * 40) == listed(admin_client, q="²") == []


@pytest.mark.parametrize(
    ("permission", "status", "view"),
    [("revoke_run", "pending", "run_revoke"), ("repeat_run", "failed", "run_repeat")],
)
def test_whoever_may_act_on_runs_can_see_them(staff, permission, status, view):
    client, run = staff(permission), make_run(make_entry(), status)
    index = client.get("/admin/django_periodic/").text
    assert (url("run_changelist") in index, url("entry_overview") in index) == (True, False)
    assert listed(client) == [run]
    assert url(view, run) in client.get(url("run_change", run)).text
    assert client.post(url(view, run), follow=True).status_code == 200
    assert staff("view_entry").get(url("run_change", run)).status_code == 403


def test_the_sections_index_says_when_no_scheduler_is_alive(admin_client):
    assert "No scheduler is running" in text(admin_client.get("/admin/django_periodic/"))
    make_node()
    assert "No scheduler is running" not in text(admin_client.get("/admin/django_periodic/"))
