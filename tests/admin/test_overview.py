"""The overview's tiles and its timeline."""

import html
import re
from datetime import timedelta

import pytest
from django.test import override_settings

from django_periodic.explaining.occurrences import History
from django_periodic.models import Entry, Run
from django_periodic.store.database import pruning
from tests.admin.pages import as_planned, make_entry, make_run, text, update, url

pytestmark = pytest.mark.usefixtures("clock", "db")
HOUR = timedelta(hours=1)


def lanes(client):
    return {
        lane["name"]: lane
        for lane in client.get(url("entry_overview")).context["timeline"]["lanes"]
    }


def kinds(lane):
    return [kind for _x, kind, _query in lane["marks"]]


def busy_day(entry, now, failed_minutes_ago):
    """Store a run for every five minutes of the past day."""
    times = {minutes: now - timedelta(minutes=minutes) for minutes in range(1440, 0, -5)}
    Run.objects.bulk_create(
        Run(
            entry=entry,
            entry_name=entry.name,
            status="failed" if minutes in failed_minutes_ago else "succeeded",
            **dict.fromkeys(("scheduled_for", "started_at", "finished_at"), at),
        )
        for minutes, at in times.items()
    )


def test_each_tile_counts_the_list_that_it_opens(admin_client, clock):
    make_run(as_planned(make_entry("broken"), error="It is bad."), "pending", 60)
    as_planned(make_entry("late"), next_run_at=clock.now() - HOUR, failing_since=clock.now())
    for _label, query, count, _shown in admin_client.get(url("entry_overview")).context["tiles"]:
        assert (
            count
            == admin_client.get(f"{url('entry_changelist')}?{query}").context["cl"].result_count
        )
    assert Entry.objects.overdue().get().name == "late"


def test_pruned_hours_are_shaded_and_keep_their_failures(admin_client, clock, settings):
    settings.PERIODIC = {"KEEP_RUNS_PER_ENTRY": 72}
    entry = make_entry("busy", enabled=False)
    busy_day(entry, clock.now(), failed_minutes_ago=[1200, 1195, 900, 600])
    make_run(make_entry("rare", enabled=False))
    before = lanes(admin_client)["busy"]
    assert (len(kinds(before)), kinds(before).count("failed"), before["shade"]) == (96, 3, "")

    list(pruning.by_count([entry.pk], 72, clock.now()))
    after = lanes(admin_client)
    assert entry.runs.count() == 72 + 3
    assert kinds(after["busy"]).count("failed") == 3
    assert (after["busy"]["shade"], after["rare"]["shade"]) == (f"{72 / 193:.3%}", "")
    assert "no longer kept" in text(admin_client.get(url("entry_overview")))
    list(pruning.by_count([entry.pk], 72, clock.now() + 24 * HOUR))
    assert entry.runs.count() == 72 + 1


def test_hours_older_than_keep_runs_are_shaded(admin_client, settings):
    settings.PERIODIC = {"KEEP_RUNS": "6h"}
    make_entry()
    assert lanes(admin_client)["nightly"]["shade"] == f"{72 / 193:.3%}"


def test_a_day_with_too_many_runs_still_shows_every_failure(admin_client, clock, monkeypatch):
    monkeypatch.setattr("django_periodic.admin.past_starts.MOST_RUNS", 10)
    busy_day(make_entry(enabled=False), clock.now(), failed_minutes_ago=[1200, 600])
    lane = lanes(admin_client)["nightly"]
    assert (kinds(lane).count("failed"), bool(lane["shade"])) == (2, True)


def test_each_red_mark_links_to_its_runs(admin_client, staff):
    entry, member = make_entry("a&b"), update(make_entry("digest:1"), family="digest")
    own, of_family = make_run(entry, "failed", 50), make_run(member, "running", 55, owner=5)
    call = make_run(entry, "lost", 46, entry_name="", job="add", trigger="call")
    Run.objects.filter(pk=call.pk).update(entry=None)
    make_run(entry, "succeeded", 51)
    earlier = make_run(entry, "timed_out", 61)
    page = admin_client.get(url("entry_overview")).text
    found = [
        sorted(run.pk for run in admin_client.get(html.unescape(link)).context["cl"].result_list)
        for link in re.findall(r'href="([^"]*quarter=[^"]*)"', page)
    ]
    together = [own.pk, of_family.pk, call.pk]
    assert sorted(found) == sorted(
        [together, *([pk] for pk in (*together, earlier.pk, earlier.pk))]
    )
    assert "quarter=" not in staff("view_entry").get(url("entry_overview")).text
    assert admin_client.get(url("run_changelist"), {"quarter": "9" * 20}).status_code == 302


@pytest.mark.parametrize("family", [None, "digest"])
def test_an_entry_is_drawn_from_the_end_of_its_pause(admin_client, clock, family):
    update(make_entry(schedule="@hourly"), family=family).pause(until=clock.now() + 20 * HOUR)
    make_entry("for good", schedule="@hourly").pause()
    assert [kinds(lane) for lane in lanes(admin_client).values()] == [["planned"] * 5]


@pytest.mark.parametrize("is_seen", [True, False])
def test_the_end_of_a_timed_pause_is_in_the_history(admin_client, node, clock, is_seen):
    entry = make_entry()
    node.run_for(1)
    entry.pause(until=clock.now() + HOUR / 2)
    node.run_for(1)
    entry.resume()  # this one is ended by hand
    node.run_for(58)
    admin_client.post(url("entry_pause", entry), {"until": "1h"})
    if is_seen:
        node.run_for(1)
    clock.advance(2 * HOUR)
    node.run_for(1)
    page = text(admin_client.get(url("entry_history", entry)))
    assert "Jan. 4, 2027, 1:01 a.m. the scheduler Resumed at the end of its pause." in page
    assert (page.count("Resumed"), "Paused until" in page) == (1, True)


def test_a_failure_that_is_kept_for_the_timeline_is_not_taken_for_unmended(node, clock):
    start = clock.now()
    entry = make_entry(job="fail_until", args=[2], schedule="every 15m")
    node.run_for(3601)
    update(entry, job="note", args=[])
    node.run_for(3600)
    with override_settings(PERIODIC={"KEEP_RUNS_PER_ENTRY": 4}):
        list(pruning.by_count([entry.pk], 4, clock.now()))
        history = History.of(Entry.objects.get())
        results = history.results(history.occurrences(start, clock.now(), 99), start, clock.now())
    assert entry.runs.filter(status="failed").count() == 4
    assert "failed" not in results.values()
