"""The calendar on an entry's page, the backfill page, and what the overview says was missed."""

import html
import re
from datetime import timedelta

import pytest
from django.contrib.admin.models import LogEntry
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_periodic.admin import backfilling
from django_periodic.admin.occurrence_calendar import occurrence_calendar
from django_periodic.models import Entry, Run
from tests.admin.pages import inputs, text, update, url
from tests.management.conftest import periodic
from tests.missed.conftest import DAY, HOUR, create

pytestmark = pytest.mark.usefixtures("db", "clock")


def overview(client):
    """The text of the overview's part on what was missed, and the address of its first backfill."""
    response = client.get(url("entry_overview"))
    markup = response.content.decode().partition('id="periodic-missed">')[2].partition("<h2")[0]
    link = re.search(r'href="([^"]*/(backfill|missed)/\?[^"]*)"', markup)
    words = " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())
    return words, link and html.unescape(link[1])


def confirm(client, page, **changes):
    chosen = re.findall(r'name="result" value="(\w+)" checked', page.content.decode())
    posted = re.search(r'<form method="post" class="periodic.*?</form>', page.text, re.S)[0]
    hidden = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', posted)
    data = dict(hidden) | {"result": chosen, "csrfmiddlewaretoken": ""} | changes
    return client.post(page.wsgi_request.get_full_path(), data, follow=True)


def backfilled():
    runs = Run.objects.filter(trigger="backfill").order_by("id")
    return [f"{run.scheduled_for:%H:%M}" for run in runs]


def cells(entry):
    entry.refresh_from_db()
    drawn = occurrence_calendar(entry)
    return drawn["scale"], [
        (cell.label, " ".join(f"{each.number} {each.result}" for each in cell.tallies))
        for cell in drawn["cells"]
        if cell.label
    ]


def test_the_calendar_counts_each_result_by_the_entrys_days(mixed, node, admin_client):
    node.run_for(11 * HOUR)
    days = [("4 Jan", "11 succeeded 1 failed 2 missed"), ("5", "2 succeeded")]
    assert cells(mixed) == ("days", days)
    page = admin_client.get(url("entry_change", mixed))
    assert "✓ succeeded ✕ failed ! missed" in text(page)
    assert "backfill/?start=2027-01-04&amp;end=2027-01-04" in page.text


@pytest.mark.parametrize(
    ("schedule", "seconds", "scale", "count", "first"),
    [
        ("every 100ms", DAY, "minutes", 5, ("23:56", "600 pending")),
        ("every 1s", DAY, "minutes", 24, ("23:37", "60 pending")),
        ("* * * * *", 2 * DAY, "hours", 24, ("Tue 01:00", "60 pending")),
        ("*/5 * * * *", 41 * DAY, "days", 9, ("6 Feb", "288 pending")),
        ("@daily", 400 * DAY, "days", 31, ("9 Jan", "1 pending")),
        ("@monthly", 400 * DAY, "months", 12, ("Mar 2027", "1 pending")),
    ],
)
def test_the_calendar_takes_the_scale_of_the_schedule(
    clock, schedule, seconds, scale, count, first
):
    entry = create(schedule=schedule)
    clock.advance(timedelta(seconds=seconds))
    chosen, drawn = cells(entry)
    assert (chosen, len(drawn)) == (scale, count)
    assert drawn[0] == first


def test_an_hour_that_comes_twice_has_two_cells(clock):
    entry = create(schedule="every 1m", timezone="Europe/Berlin")
    clock.advance(
        timedelta(seconds=300 * DAY + 3 * HOUR)
    )  # 04:00 on the day that the clocks go back
    assert cells(entry)[1][-4:-2] == [("Sun 02:00", "60 pending")] * 2


def test_an_entry_without_times_has_no_calendar_and_its_backfill_says_why(admin_client):
    create("first")
    entry = create(schedule="after first")
    assert "Recent occurrences" not in text(admin_client.get(url("entry_change", entry)))
    assert "Backfill 'first'" in text(admin_client.get(url("entry_backfill", entry)))


def test_a_range_is_counted_first_and_by_default_only_what_did_not_succeed_runs(
    mixed, admin_client
):
    day = {"start": "2027-01-04", "end": "2027-01-04"}
    page = admin_client.get(url("entry_backfill", mixed), day)
    assert "3 of 15 occurrences did not succeed Mon 4 Jan, 00:00 JST to Mon 4 Jan, 14:00" in text(
        page
    )
    assert not backfilled()
    assert "Queued 3 runs." in text(confirm(admin_client, page))
    assert "Nothing was queued" in text(confirm(admin_client, page))
    assert backfilled() == ["02:00", "03:00", "04:00"]
    assert LogEntry.objects.get().change_message == (
        "Backfilled 3 occurrences: Mon 4 Jan, 11:00 JST to Mon 4 Jan, 13:00 JST."
    )
    confirm(admin_client, page, result=["succeeded", "pending"])
    assert backfilled()[3:] == ["01:00", "05:00"]


def test_what_falls_due_after_the_count_is_not_backfilled(mixed, admin_client, outage):
    page = admin_client.get(url("entry_backfill", mixed))
    assert inputs(page)["start"].startswith("2027-01-04 10:00")  # its first occurrence
    outage(3 * HOUR)
    confirm(admin_client, page)
    assert len(backfilled()) == 3


@pytest.mark.parametrize(
    ("start", "end", "cause"),
    [
        ("", "", "This field is required."),
        ("soon", "", "'soon' is not a time"),
        ("2027-01-05", "", "That is in the future: it is now Mon 4 Jan, 09:00 JST."),
        ("2027-01-03", "2027-01-02", "That is before the start."),
        ("0001-01-02", "9999-12-30", "That is over 10,000 occurrences"),
    ],
)
def test_a_bad_range_is_refused(admin_client, start, end, cause):
    address = url("entry_backfill", create(schedule="every 1s", timezone="Asia/Tokyo"))
    data = {"start": start, "end": end, "result": "before_entry"}
    assert cause in text(admin_client.post(address, data))
    assert not backfilled()


def test_a_broken_entry_is_refused_with_the_cause(mixed, admin_client):
    page = admin_client.get(url("entry_backfill", update(mixed, job="gone")))
    assert "Nothing was done for “e”: job:" in text(confirm(admin_client, page))
    assert not LogEntry.objects.exists()


def test_backfilling_needs_the_right_to_run(mixed, staff):
    viewer = staff("view_entry", "change_entry")
    assert "Backfill" not in text(viewer.get(url("entry_change", mixed)))
    assert overview(viewer) == ("e 2 missed Mon 4 Jan, 12:00 JST to Mon 4 Jan, 13:00 JST", None)
    assert "Backfill" not in text(viewer.get(url("entry_missed")))
    for address in (url("entry_backfill", mixed), url("entry_missed")):
        assert viewer.post(address, {"start": "2027-01-04", "entries": mixed.pk}).status_code == 403
    assert staff().get(url("entry_missed")).status_code == 403
    runner = staff("view_entry", "run_entry")
    confirm(runner, runner.get(overview(runner)[1]))
    assert backfilled() == ["03:00", "04:00"]


def test_the_overview_names_what_was_missed_until_it_is_made_up_for(mixed, admin_client):
    periodic("backfill", "e", "--from", "2027-01-04 12:00", "--to", "2027-01-04 12:00")
    words, link = overview(admin_client)
    assert words == "e 1 missed Mon 4 Jan, 13:00 JST Backfill…"
    confirm(admin_client, admin_client.get(link))
    assert overview(admin_client) == ("", None)
    Run.objects.revoke()
    assert "2 missed" in overview(admin_client)[0]


@pytest.mark.parametrize("policy", [{"catch_up": "none"}, {"expires": "5m"}])
def test_a_missed_one_off_is_not_just_finished(admin_client, node, outage, policy):
    create("<b>launch</b>", "at 2027-01-04 01:00:00.250", **policy)
    outage(2 * HOUR)
    note = "Its last occurrence did not run."
    assert note in text(admin_client.get(url("entry_changelist")))
    words, link = overview(admin_client)
    assert words.startswith("<b>launch</b> 1 missed")
    confirm(admin_client, admin_client.get(link))
    node.run_for(1)
    assert node.slots() == ["01:00:00.25"]
    assert note not in text(admin_client.get(url("entry_changelist")))
    assert overview(admin_client) == ("", None)


def test_a_long_outage_of_a_frequent_entry_is_counted_only_so_far(admin_client, outage):
    create(schedule="every 1s")
    outage(HOUR)
    words, link = overview(admin_client)
    assert words.startswith("e 1,000+ missed Mon 4 Jan, 00:00:01 UTC to Mon 4 Jan, 00:59:59 UTC")
    assert "3,599 of 3,599 occurrences did not succeed" in text(admin_client.get(link))


def test_a_family_has_one_line_and_is_backfilled_a_page_at_a_time(
    admin_client, start_node, settings, clock, monkeypatch
):
    monkeypatch.setattr(backfilling, "MOST_ENTRIES", 2)
    digest = {"job": "note", "schedule": "@hourly", "for_each": lambda: [1, 2, 3]}
    settings.PERIODIC = {"SCHEDULE": {"digest": digest}}
    (node := start_node()).tick()
    clock.advance(timedelta(seconds=3 * HOUR))
    node.run_for(1)
    words, link = overview(admin_client)
    assert words == "digest family missed 3 members have missed occurrences. Backfill…"
    page = admin_client.get(link)
    assert "4 missed occurrences There are more." in text(page)
    following = confirm(admin_client, page)
    assert "Nothing was queued" in text(confirm(admin_client, page))
    assert "1 member has missed" in overview(admin_client)[0]
    assert "There are more" not in text(following)
    assert "No missed occurrence" in text(confirm(admin_client, following))
    assert (len(backfilled()), LogEntry.objects.count()) == (6, 3)


def test_more_outages_edits_and_entries_take_no_more_queries(mixed, admin_client, outage):
    def counts():
        for page in pages:
            with CaptureQueriesContext(connection) as queries:
                admin_client.get(page)
            yield len(queries)
        with CaptureQueriesContext(connection) as queries:
            cells(mixed)
        yield len(queries)

    pages = [url("entry_overview"), url("entry_missed"), url("entry_backfill", mixed)]
    list(counts())  # fills Django's caches
    few = list(counts())
    for number in range(10):
        create(f"more-{number}")
    for minute in range(3):
        Entry.objects.update(schedule=f"{minute} * * * *")
        outage(3 * HOUR + 120)
    assert list(counts()) == few
    assert "There are more." in overview(admin_client)[0]
