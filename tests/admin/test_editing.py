"""What an operator expects around the form: zones, copies, lists that stay, and double clicks."""

import re
import threading
from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection
from django.test import Client

from django_periodic.core.validation import ENTRY_FIELDS
from django_periodic.models import Entry, Run, Submission
from tests.admin.pages import (
    act,
    as_planned,
    edit,
    errors,
    inputs,
    make_declared,
    make_entry,
    make_run,
    submit,
    text,
    update,
    url,
)

pytestmark = pytest.mark.usefixtures("clock")
TOKYO = {"name": "new", "job": "note", "schedule": "30 7 * * *", "timezone": "Asia/Tokyo"}
TOKYO |= {"enabled": "on"}


@pytest.fixture(autouse=True)
def _site_in_berlin(settings):
    settings.TIME_ZONE = "Europe/Berlin"


@pytest.mark.parametrize("end", ["2027-01-07 23:59", "2027-01-07"])
def test_the_start_and_the_end_are_in_the_entrys_zone(admin_client, node, end):
    limits = {"starts_at": "2027-01-05 00:00", "ends_at": end}
    admin_client.post(url("entry_add"), TOKYO | limits)
    page = admin_client.get(url("entry_change", Entry.objects.get()))
    assert limits.items() <= inputs(page).items()
    assert "Mon 4 Jan, 23:30 CET in 22h 30m Tue 5 Jan, 07:30 JST Last run" in text(page)
    assert re.findall(r"(\d+) Jan, 07:30 JST in", text(page)) == ["5", "6", "7"]
    node.run_for(5 * 86_400)
    assert [f"{run.scheduled_for:%d %H:%M}" for run in node.runs()] == [
        *("04 22:30", "05 22:30", "06 22:30")
    ]


def test_a_new_zone_applies_to_the_start_that_the_form_shows(admin_client):
    entry = make_entry(timezone="UTC", starts_at=datetime(2027, 2, 1, 9, tzinfo=UTC))
    opened = inputs(admin_client.get(url("entry_change", entry)))
    submit(admin_client, entry, opened, timezone="Asia/Tokyo")
    assert entry.starts_at == datetime(2027, 2, 1, 0, tzinfo=UTC)
    submit(admin_client, entry, opened, ends_at="2027-03-01 09:00")  # that page still says UTC
    assert (entry.timezone, entry.ends_at) == ("Asia/Tokyo", datetime(2027, 3, 1, 9, tzinfo=UTC))


@pytest.mark.parametrize(
    ("typed", "causes"),
    [
        (
            {"starts_at": "2027-02-02", "ends_at": "2027-02-01"},
            {"ends_at": "The end is before the start."},
        ),
        ({"ends_at": "2027-02-31"}, {"ends_at": "The day 2027-02-31 does not exist."}),
        (
            {"schedule": "at 2027-01-03 22:00", "timezone": "America/New_Yrok"},
            {"timezone": 'Unknown time zone "America/New_Yrok"; did you mean "America/New_York"?'},
        ),
    ],
)
def test_an_error_gives_the_true_cause_and_no_other(admin_client, typed, causes):
    assert errors(admin_client.post(url("entry_add"), TOKYO | typed)) == causes


@pytest.mark.parametrize(
    ("change", "is_warned"),
    [
        ({"timezone": "Asia/Tokyo"}, True),
        ({"ends_at": "2027-01-03"}, True),
        ({"starts_at": "2027-01-05"}, True),
        ({"schedule": "manual", "ends_at": "2027-01-03"}, True),
        ({"ends_at": "2027-01-04"}, False),
    ],
)
def test_an_edit_that_leaves_nothing_to_run_is_warned_of(admin_client, change, is_warned):
    entry = make_entry(schedule="at 2027-01-04 06:00")
    page = text(admin_client.get(edit(admin_client, entry, **change).url))
    assert "was changed" in page
    assert ("has no time to come, so it will not run" in page) == is_warned


def test_the_preview_agrees_with_the_page_around_it(admin_client, node):
    jittered = make_entry("jittered", jitter=timedelta(hours=1))
    (paused := make_entry("paused")).pause(until=datetime(2027, 1, 6, 12, tzinfo=UTC))
    once = make_entry("once", schedule="at 2027-01-04 01:01")
    node.run_for(120)
    pages = [text(admin_client.get(url("entry_change", e))) for e in (jittered, paused, once)]
    next_run = re.search(r"Next run (.*? CET)", pages[0])[1]
    assert "02:00 CET" not in next_run
    assert f"Europe/Berlin {next_run}" in pages[0]
    assert "paused until Wed 6 Jan, 13:00 CET. Thu 7 Jan, 02:00" in pages[1]
    assert "It has run, and has no time to come." in pages[2]


def test_a_copy_has_all_the_fields_of_its_source_and_none_of_its_past(admin_client, staff):
    source = make_declared(
        job="add",
        args=[1],
        timezone="Asia/Tokyo",
        retries=2,
        timeout="5m",
        starts_at=datetime(2027, 2, 1, tzinfo=UTC),
    )
    page = admin_client.get(url("entry_change", update(source, run_count=5)))
    address = re.search(r'href="([^"]+)">Copy<', page.content.decode())[1]
    admin_client.post(address, inputs(admin_client.get(address)))
    copy = Entry.objects.get(name="Copy of coded", run_count=0, declared_name=None)
    assert [n for n in ENTRY_FIELDS if getattr(copy, n) != getattr(source, n)] == ["name"]
    assert staff("add_entry").get(address).status_code == 403


def test_a_section_is_open_if_it_holds_what_the_page_shows_nowhere_else(admin_client):
    def folded(**fields):
        page = admin_client.get(url("entry_change", make_entry(str(fields), **fields)))
        return {str(each.name) for each in page.context["adminform"] if each.is_collapsible}

    everything = folded(job="add", args=[1])
    assert len(everything) == 4
    assert everything - folded(args=[1], retries=0) == {"Arguments as JSON", "Policies"}


def test_saving_running_and_deleting_lead_back_to_the_same_list(admin_client):
    Entry.objects.bulk_create(
        Entry(name=f"e{n:02}", job="note", schedule="@daily", description="For the <books>")
        for n in range(51)
    )
    listed = f"{url('entry_changelist')}?q=books&p=2"

    def address(page, label):
        return re.search(rf'(?:href|formaction)="([^"]+)"[^>]*>{label}<', page.content.decode())[1]

    change = address(admin_client.get(listed), "e50")
    page = admin_client.get(change)
    assert admin_client.post(address(page, "Run now")).url == change
    assert admin_client.post(change, inputs(page)).url == listed
    assert admin_client.post(address(page, "Delete"), {"post": "yes"}).url == listed
    assert "e49" in text(admin_client.get(listed))


def test_entries_without_a_next_run_are_sorted_last_either_way(admin_client, clock):
    for name, at in [("a", None), ("b", timedelta(hours=2)), ("c", timedelta(hours=1))]:
        as_planned(make_entry(name), next_run_at=at and clock.now() + at)
    for order, names in [("4", "cba"), ("-4", "bca")]:
        listed = admin_client.get(url("entry_changelist"), {"o": order}).context["cl"].result_list
        assert "".join(entry.name for entry in listed) == names


def test_resetting_to_code_keeps_a_pause(admin_client):
    (entry := update(make_declared(), retries=3)).pause(reason="incident")
    admin_client.post(url("entry_reset", entry))
    assert Entry.objects.values_list("retries", "enabled", "pause_reason").get() == (
        *(None, False, "incident"),
    )


def test_a_thousand_entries_are_deleted_at_once(admin_client):
    Entry.objects.bulk_create(Entry(name=n, job="note", schedule="@daily") for n in range(1000))
    asked = act(admin_client, "delete_selected", Entry.objects.first(), select_across=1)
    admin_client.post(url("entry_changelist"), inputs(asked))
    assert not Entry.objects.exists()


@pytest.mark.parametrize(("codename", "button"), [("run_entry", "run"), ("pause_entry", "pause")])
def test_those_who_may_act_on_entries_can_see_them(staff, codename, button):
    client, entry = staff(codename), make_entry()
    assert url("entry_changelist") in client.get("/admin/").content.decode()
    assert "nightly" in text(client.post(url(f"entry_{button}", entry), follow=True))
    assert client.post(url("entry_change", entry), {}).status_code == 403


def click_twice(client, page, address, **typed):
    """The browser drops the first answer, with its cookies, and shows the second."""
    sent, first = inputs(client.get(page)) | typed, Client()
    first.cookies.load({name: cookie.value for name, cookie in client.cookies.items()})
    first.post(address, sent)
    return text(client.post(address, sent, follow=True))


def test_a_double_click_acts_once_and_says_so_once(admin_client, clock):
    added = click_twice(admin_client, url("entry_add"), url("entry_add"), **TOKYO)
    assert (added.count("was added"), "already exists" in added) == (1, False)
    page, run_now = (url(name, Entry.objects.get()) for name in ("entry_change", "entry_run"))
    for count in (1, 2):  # a page that is loaded again may do it again
        assert click_twice(admin_client, page, run_now).count("Follow the run") == 1
        assert Run.objects.count() == count
    clock.advance(timedelta(minutes=2))
    failed = make_run(Entry.objects.get(), "failed")
    click_twice(admin_client, url("run_change", failed), url("run_repeat", failed))
    assert (Run.objects.filter(status="pending").count(), Submission.objects.count()) == (3, 1)


def test_two_clicks_that_arrive_together_add_one_run(transactional_db, admin_client):
    entry = make_entry()
    sent, answers = inputs(admin_client.get(url("entry_change", entry))), []
    together = threading.Barrier(4)

    def click():
        client = Client()
        client.cookies = admin_client.cookies
        together.wait()
        answers.append(client.post(url("entry_run", entry), sent).status_code)
        connection.close()

    threads = [threading.Thread(target=click) for _ in range(together.parties)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert (answers, Run.objects.count()) == ([302] * 4, 1)
