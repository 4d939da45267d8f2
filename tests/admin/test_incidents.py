"""Halting, explaining and seeing trouble in the admin."""

from django.contrib.admin.models import LogEntry
from django.urls import reverse

from django_periodic import halt
from django_periodic.models import Entry, Environment, Halt, Node
from tests.admin.pages import act, edit, make_entry, make_run, text, url
from tests.backends.support import enqueue
from tests.project import jobs


def test_every_page_says_who_halted_and_why(admin_client, node):
    run = make_run(entry := make_entry())
    admin_client.post(url("entry_halt"), {"reason": "<b>Bad</b> deploy", "until": "2h"})
    pages = [url(f"{model}_changelist") for model in ("entry", "run", "node")] + [
        *(url(f"entry_{name}") for name in ("overview", "add", "halt")),
        *(url(f"entry_{name}", entry) for name in ("change", "delete", "history", "pause")),
        *(url("run_change", run), url("node_change", Node.objects.get())),
        reverse("admin:app_list", args=["django_periodic"]),
    ]
    for page in pages:
        banner = (
            "Halted by admin from 2027-01-04 00:00:00 UTC until 2027-01-04 02:00:00 UTC: <b>Bad"
        )
        assert text(admin_client.get(page)).count(banner) == 1, page
    assert "Halted by" not in text(admin_client.post(url("entry_unhalt"), follow=True))
    assert [each.change_message for each in LogEntry.objects.order_by("pk")] == [
        "Halted.",
        "Ended the halt.",
    ]


def test_halting_has_a_permission_of_its_own(staff, clock):
    editor, halter = staff("view_entry", "change_entry", "pause_entry"), staff("halt_scheduler")
    assert editor.post(url("entry_halt")).status_code == 403
    assert "Halted by staff-1" in text(halter.post(url("entry_halt"), follow=True))
    page = text(editor.get(url("entry_overview")))
    assert ("Halted by" in page, "End the halt" in page, "Halt every" in page) == (
        True,
        False,
        False,
    )
    assert editor.post(url("entry_unhalt")).status_code == 403
    assert halter.get(url("entry_unhalt")).status_code == 405
    assert Halt.objects.in_force(clock.now()).exists()


def test_the_banner_shows_a_blackout_and_another_environment(admin_client, clock, settings):
    settings.PERIODIC = {"BLACKOUTS": [{"schedule": "@daily", "duration": "2h"}]}
    Environment.objects.create(name="production")
    page = text(admin_client.get(url("entry_overview")))
    assert "Blackout from 2027-01-04 00:00:00 UTC until 2027-01-04 02:00:00 UTC" in page
    assert "belongs to the environment 'production'" in page
    assert "End the halt" not in page


def test_pausing_many_says_how_many_were_left_alone(admin_client):
    off, on = make_entry("off", enabled=False), make_entry("on")
    page = text(act(admin_client, "pause_with_reason", off, on, _pause="", reason="incident"))
    assert "Paused 1 entry. 1 entry was paused already" in page
    assert dict(Entry.objects.values_list("name", "pause_reason")) == {"off": "", "on": "incident"}


def test_an_entrys_page_explains_any_time(admin_client, node, staff):
    entry = make_entry(schedule="every 1m")
    node.run_for(60)
    edit(admin_client, entry, enabled=None)
    node.run_for(60)

    def page(client=admin_client, **query):
        return text(client.get(url("entry_change", entry), query))

    assert "Did it run on Mon 4 Jan, 00:02 UTC? UTC Explain It was paused by admin from" in page()
    assert f"It ran: run {entry.runs.get().pk} succeeded." in page(at="2027-01-04 00:01")
    assert "is not a time" in page(at="<soon>")
    assert "never due" in page(at="0001-01-02 00:00")
    assert "Did it run" not in page(staff("view_entry"))


def test_the_overview_shows_stuck_runs_and_failed_and_stranded_calls(admin_client, node):
    make_entry("hung", "sleep", "every 10s", args=[9999])
    jobs.fail.enqueue(), jobs.fail.enqueue(), enqueue("renamed")
    node.run_for(90)
    halt()
    page = text(admin_client.get(url("entry_overview")))
    assert "1 stuck" in page
    assert "hung stuck Open the run Stuck: run" in page
    assert "fail failed 2 calls have failed." in page
    assert "renamed stranded 1 call waits" in page
