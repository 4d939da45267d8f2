from datetime import timedelta

import pytest
from django.contrib.admin.models import LogEntry
from django.test import Client

from django_periodic.models import Entry, Run
from tests.admin.pages import (
    act,
    edit,
    inputs,
    make_declared,
    make_entry,
    make_run,
    text,
    update,
    url,
)

pytestmark = pytest.mark.usefixtures("clock", "db")
VIEW = ("view_entry", "view_run", "view_node")
CHANGE = {
    "add_entry",
    "change_entry",
    "delete_entry",
    "run_entry",
    "pause_entry",
    "revoke_run",
    "repeat_run",
}


def history():
    return [line.get_change_message() for line in LogEntry.objects.order_by("pk")]


def everything():
    return [list(model.objects.order_by("pk").values()) for model in (Entry, Run, LogEntry)]


def test_run_now_says_queued_and_links_to_its_run(admin_client):
    response = admin_client.post(url("entry_run", make_entry()), follow=True)
    run = Run.objects.get(status="pending", trigger="manual")
    assert "is queued" in text(response)
    assert f'<a href="{url("run_change", run)}">Follow' in response.content.decode()
    assert history() == [f"Queued run #{run.pk}."]


def test_run_now_names_a_broken_entry_and_runs_the_others(admin_client):
    broken = update(make_entry("bad"), job="gone")
    page = text(act(admin_client, "run_now", broken, make_entry("a"), make_entry("b")))
    assert "Nothing was done for “bad”: job: No job is named" in page
    assert "2 runs are queued" in page


def test_a_pause_takes_a_reason_and_an_end(admin_client, clock):
    entry = make_entry()
    refused = admin_client.post(url("entry_pause", entry), {"until": "2020-01-01 00:00"})
    assert "in the past" in text(refused)
    admin_client.post(url("entry_pause", entry), {"reason": "Stocktaking", "until": "2h"})
    entry.refresh_from_db()
    assert (entry.enabled, entry.paused_until) == (False, clock.now() + timedelta(hours=2))
    assert history() == ["Paused until Mon 4 Jan, 02:00 UTC. Stocktaking"]
    assert "Stocktaking Paused by admin. Resumes Mon 4 Jan" in text(
        admin_client.get(url("entry_changelist"))
    )


def test_pausing_all_that_a_search_found_asks_for_the_reason_first(admin_client):
    first, *_ = (make_entry(name) for name in ("eu-1", "eu-2", "us-1"))
    address = url("entry_changelist") + "?q=eu"
    choice = {"action": "pause_with_reason", "select_across": 1, "_selected_action": first.pk}
    asked = admin_client.post(address, choice | {"index": 0})
    assert not Entry.objects.filter(enabled=False).exists()
    admin_client.post(address, inputs(asked) | {"reason": "Outage", "_pause": ""})
    paused = Entry.objects.filter(enabled=False, pause_reason="Outage")
    assert sorted(entry.name for entry in paused) == ["eu-1", "eu-2"]


def test_an_action_on_too_many_rows_does_nothing(admin_client, monkeypatch):
    monkeypatch.setattr("django_periodic.admin.base.MOST_ACTED_ON", 2)
    first, *_ = (make_entry(name) for name in "abc")
    assert "at most 2 rows" in text(act(admin_client, "pause", first, select_across=1))
    assert not Entry.objects.filter(enabled=False).exists()


def test_a_retired_entry_is_not_resumed(admin_client):
    entry = update(make_declared(), retired=True, enabled=False)
    assert "only when code declares it" in text(act(admin_client, "resume", entry))
    assert not Entry.objects.get().enabled


def test_overrides_are_shown_and_reset_one_by_one_or_together(admin_client):
    entry = make_declared()
    edit(admin_client, entry, schedule="*/2 * * * *", enabled=None, jitter="5m")
    page = text(admin_client.get(url("entry_change", entry)))
    assert "Schedule */10 * * * * */2 * * * * Reset Jitter (empty) 5m Reset" in page
    assert "overridden" in text(admin_client.get(url("entry_changelist")))
    admin_client.post(url("entry_reset", entry), {"field": "schedule"})
    assert Entry.objects.get().overrides.keys() == {"enabled", "jitter"}
    admin_client.post(url("entry_reset", entry))
    assert Entry.objects.get().overrides.keys() == {"enabled"}
    assert history()[-1] == "Reset to code: Jitter."


def test_resetting_to_a_name_that_is_taken_is_refused(admin_client):
    entry = update(make_declared(), name="renamed")
    make_entry("coded")
    assert "Another entry" in text(admin_client.post(url("entry_reset", entry), follow=True))


def test_deleting_needs_no_permission_on_runs_and_keeps_history(staff, admin_client):
    client, entry = staff("view_entry", "delete_entry"), make_declared()
    done, waiting = make_run(entry), entry.run_now()
    assert "comes back" in text(client.get(url("entry_delete", entry)))
    assert "comes back" in text(act(client, "delete_selected", entry))
    client.post(url("entry_delete", entry), {"post": "yes"})
    assert not Entry.objects.exists()
    assert dict(Run.objects.values_list("pk", "status")) == {
        done.pk: "succeeded",
        waiting.pk: "revoked",
    }
    assert "coded (deleted)" in text(admin_client.get(url("run_change", done)))


def test_runs_are_revoked_stopped_and_repeated(admin_client):
    entry = make_entry()
    waiting, running, failed = (make_run(entry, s) for s in ("pending", "running", "failed"))
    page = text(act(admin_client, "revoke", waiting, running))
    assert "Revoked 1 run. 1 run had already started" in page
    admin_client.post(url("run_stop", running))
    assert Run.objects.get(cancel_requested=True) == running
    admin_client.post(url("run_repeat", failed))
    again = Run.objects.get(status="pending")
    assert history() == ["Revoked.", "Asked to stop.", f"Queued again as run #{again.pk}."]


@pytest.mark.parametrize(
    ("view", "action", "permission"),
    [
        ("entry_run", "run_now", "run_entry"),
        ("entry_pause", "pause", "pause_entry"),
        ("entry_resume", "resume", "pause_entry"),
        ("entry_reset", None, "change_entry"),
        ("run_revoke", "revoke", "revoke_run"),
        ("run_stop", None, "revoke_run"),
        ("run_repeat", "run_again", "repeat_run"),
    ],
)
def test_each_action_is_a_post_that_needs_its_own_permission(staff, view, action, permission):
    entry = update(make_declared(), schedule="@daily", enabled=view != "entry_resume")
    row = entry if view.startswith("entry") else make_run(entry, "pending")
    denied, allowed = staff(*VIEW, *CHANGE - {permission}), staff(*VIEW, permission)
    tokenless = Client(enforce_csrf_checks=True)
    tokenless.cookies = allowed.cookies
    before = everything()
    assert denied.post(url(view, row)).status_code == 403
    assert tokenless.post(url(view, row)).status_code == 403
    allowed.get(url(view, row))
    if action:
        act(denied, action, row)
    assert everything() == before
    assert allowed.post(url(view, row)).status_code == 302
    assert everything()[:2] != before[:2]
    assert len(history()) == 1


def test_staff_who_only_view_are_offered_nothing_and_change_nothing(staff):
    client, entry = staff(*VIEW), update(make_declared(timeout="5m"), schedule="@daily")
    run = make_run(entry, "failed")
    before = everything()
    pages = [client.get(url("entry_change", entry)), client.get(url("run_change", run))]
    assert "Timeout 5m" in text(pages[0])
    for word in ("Run now", "Pause", "Reset", "Save", "Run again"):
        assert word not in text(pages[0]) + text(pages[1])
    for address in (url("entry_add"), url("entry_change", entry), url("run_change", run)):
        assert client.post(address, {"name": "x"}).status_code == 403
    assert everything() == before


def test_staff_without_permissions_see_nothing(staff):
    client = staff()
    for name in ("entry_overview", "entry_preview", "entry_changelist", "run_changelist"):
        assert client.get(url(name)).status_code == 403


def test_tracebacks_need_the_permission_to_view_runs(staff, clock):
    entry = update(make_entry(), failing_since=clock.now())
    make_run(entry, "failed", error="KeyError: secret")
    for address in (url("entry_overview"), url("entry_changelist"), url("entry_change", entry)):
        assert "secret" not in text(staff("view_entry").get(address))


def test_time_spent_paused_by_form_or_by_action_is_not_made_up(admin_client, node):
    by_form, by_action = (make_entry(name, schedule="0 * * * *") for name in ("form", "action"))
    node.run_for(55 * 60)
    edit(admin_client, by_form, enabled=None)
    act(admin_client, "pause", by_action)
    node.run_for(60 * 60)
    edit(admin_client, by_form, enabled="on")
    act(admin_client, "resume", by_action)
    node.run_for(10 * 60)
    assert node.slots("form") == node.slots("action") == ["02:00:00"]
