"""The admin and the commands treat a family as one, until its members are asked for."""

import re

import pytest
from django.contrib.admin.models import LogEntry
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_periodic import refresh
from django_periodic.admin import EntryAdmin
from django_periodic.models import Entry, Family, Run
from tests.admin.pages import text, url
from tests.business.conftest import create
from tests.management.conftest import periodic


@pytest.fixture
def failing(start_family, bad):
    """A node on which digest:1 has succeeded, and digest:2 and digest:3 have failed."""
    bad.update([2, 3])
    (node := start_family()).run_for(600)
    return node


def listed(response):
    return [entry.name for entry in response.context["cl"].result_list]


def press(client, action, family="digest", **data):
    return client.post(f"{url(f'entry_{action}_family')}?family={family}", data, follow=True)


def paused():
    return dict(Entry.objects.filter(enabled=False).values_list("name", "pause_reason"))


def test_a_family_is_one_row_that_opens_into_its_members(admin_client, failing):
    def get(**query):
        return admin_client.get(url("entry_changelist"), query)

    create("single")
    folded = get()
    assert "digest family fail_for 1 fine, 2 failing Every 10 minutes" in text(folded)
    assert listed(folded) == ["single"]
    assert listed(get(family="digest")) == ["digest:1", "digest:2", "digest:3"]
    assert listed(get(family="digest", outcome="failing")) == ["digest:2", "digest:3"]
    assert listed(get(q="digest:3")) == ["digest:3"]
    assert listed(get(origin="database")) == ["single"]
    assert get(family="unknown").url.endswith("?e=1")


def test_each_member_is_counted_by_its_state(start_family, keys, clock):
    keys += [4, 5]
    node = start_family()
    Entry.objects.filter(name="digest:1").pause()
    Entry.objects.filter(name="digest:2").update(schedule="nonsense")
    Entry.objects.filter(name="digest:3").update(queue="unserved")
    node.stop()
    node = start_family(node={"queues": {"default": None}})
    Entry.objects.get(name="digest:4").run_now(), keys.remove(4)
    node.run_for(700)
    (line,) = periodic("list").out.splitlines()[1:]
    assert re.fullmatch("digest +family .* 1 fine, 1 broken, 1 overdue, 1 paused, 1 retired.", line)


def test_a_members_page_is_that_of_a_declared_entry(admin_client, failing):
    Entry.objects.filter(name="digest:1").update(retries=7)
    member = Entry.objects.get(name="digest:1")
    assert "Family digest" in text(admin_client.get(url("entry_change", member)))
    assert "comes back at the next refresh" in text(admin_client.get(url("entry_delete", member)))
    admin_client.post(url("entry_reset", member))
    assert not Entry.objects.filter(retries=7)


def test_all_members_are_paused_and_resumed_by_reason(admin_client, failing):
    create("single"), Entry.objects.get(name="digest:1").pause(reason="unpaid")
    assert "Paused 2 members." in text(press(admin_client, "pause", reason="<b>move"))
    assert paused() == {"digest:1": "unpaid", "digest:2": "<b>move", "digest:3": "<b>move"}
    opened = admin_client.get(url("entry_changelist"), {"family": "digest"}).content.decode()
    assert "the 2 paused for “&lt;b&gt;move”" in opened
    assert "<b>" not in opened
    press(admin_client, "resume", reason="<b>move")
    assert paused() == {"digest:1": "unpaid"}
    assert "Resumed 1 member." in text(press(admin_client, "resume"))
    assert [each.object_repr for each in LogEntry.objects.all()] == ["digest"] * 3
    assert admin_client.get("/admin/").status_code == 200  # it lists those, and they have no page


def test_the_failed_are_run_again_once_however_often_that_is_asked(admin_client, failing, bad):
    assert "Queued 2 runs again." in text(press(admin_client, "repeat"))
    assert "2 failing members were left out" in text(press(admin_client, "repeat"))
    bad.clear()
    failing.run_for(5)
    assert [(run.name, run.args) for run in failing.runs()[3:]] == [
        ("digest:2", [2]),
        ("digest:3", [3]),
    ]
    assert (set(failing.slots()), Entry.objects.failing().count()) == ({"00:10:00"}, 0)


@pytest.mark.parametrize(
    ("action", "permission", "label"),
    [("pause", "pause_entry", "Pause all"), ("repeat", "repeat_run", "Run the failed again")],
)
def test_each_button_needs_its_permission(staff, failing, action, permission, label):
    viewer, allowed = staff("view_entry", "change_entry"), staff("view_entry", permission)
    opened = f"{url('entry_changelist')}?family=digest"
    assert [label in text(each.get(opened)) for each in (viewer, allowed)] == [False, True]
    assert {press(viewer, each).status_code for each in (action, "resume")} == {403}
    allowed.get(f"{url(f'entry_{action}_family')}?family=digest")
    assert press(allowed, action, "unknown").status_code == 404
    assert (paused(), Run.objects.count()) == ({}, 3)
    assert press(allowed, action).status_code == 200


def test_an_admin_that_hides_entries_counts_and_changes_only_the_rest(
    admin_client, failing, monkeypatch
):
    visible = ["digest:2"]
    monkeypatch.setattr(
        EntryAdmin, "get_queryset", lambda *_: Entry.objects.filter(name__in=visible)
    )
    assert "fail_for 1 failing" in text(admin_client.get(url("entry_changelist")))
    press(admin_client, "pause")
    assert list(paused()) == visible
    visible[:] = ["other"]
    assert b"digest" not in admin_client.get(url("entry_changelist")).content


def test_a_family_does_not_crowd_the_overview(admin_client, start_family, keys, bad):
    keys += range(4, 13)
    bad.update(keys)
    node = start_family()
    create("zebra", "every 10m", "fail")
    node.run_for(600)
    shown = text(response := admin_client.get(url("entry_overview")))
    assert ("zebra" in shown, "digest family 12 failing" in shown) == (True, True)
    assert "digest:" not in shown
    lanes = {lane["name"]: lane["is_family"] for lane in response.context["timeline"]["lanes"]}
    assert lanes == {"digest": True, "zebra": False}


def test_a_burst_of_members_does_not_hide_other_runs_from_the_timeline(
    admin_client, start_family, monkeypatch
):
    monkeypatch.setattr("django_periodic.admin.past_starts.MOST_MARKS", 3)
    node = start_family()
    create("earlier").run_now()
    node.run_for(600)
    lanes = admin_client.get(url("entry_overview")).context["timeline"]["lanes"]
    assert {lane["name"] for lane in lanes} == {"digest", "earlier"}


def test_more_members_and_families_take_no_more_queries(admin_client, failing, keys, bad):
    def counts():
        for page in pages:
            with CaptureQueriesContext(connection) as queries:
                assert admin_client.get(page).status_code == 200
            yield len(queries)

    pages = [url("entry_overview"), url("entry_changelist")]
    pages.append(f"{pages[1]}?family=digest")
    list(counts())  # fills Django's caches
    few = list(counts())
    keys += range(4, 12)
    bad.update(keys), refresh("digest"), failing.run_for(600)
    Family.objects.create(name="other", error="It is bad.")
    assert list(counts()) == few


def test_list_folds_a_family_until_members_are_asked_for(failing):
    def names(*arguments):
        return [line.split()[0] for line in periodic("list", *arguments).out.splitlines()[1:]]

    create("single")
    assert names() == ["digest", "single"]
    assert names("--family", "digest") == ["digest:1", "digest:2", "digest:3"]
    assert names("--failing") == ["digest:2", "digest:3"]
    assert [each["family"] for each in periodic("list", "--json").json] == [*["digest"] * 3, None]
    assert 'Did you mean "digest"' in periodic("list", "--family", "digets").err


def test_commands_pause_and_resume_a_family_by_its_name(failing):
    create("single")
    assert periodic("pause", "digest", "--reason", "move").out == "Paused 3 entries.\n"
    assert periodic("resume", "digest").out == "Resumed 3 entries.\n"
    assert "That is a family" in periodic("run", "digest").err


def test_refresh_follows_the_objects_at_once_and_reports_errors(start_family, keys, settings):
    start_family()
    keys[:] = [3, 4]
    assert periodic("refresh", "digest").out == '"digest" has 2 members, and 2 retired.\n'
    assert 'Did you mean "digest"' in periodic("refresh", "digets").err
    start_family(for_each=lambda: 1 / 0)
    failed = periodic("refresh", "digest")
    assert (failed.status, "nothing was retired. ZeroDivisionError" in failed.err) == (1, True)
    assert Entry.objects.filter(retired=False).count() == 2
