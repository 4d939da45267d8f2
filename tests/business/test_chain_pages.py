"""What the admin and the commands say of chains."""

import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_periodic.explaining import explain
from django_periodic.models import Entry, Run
from tests.admin.pages import act, edit, make_entry, text, url
from tests.business.conftest import create
from tests.management.conftest import periodic


@pytest.fixture
def chain(node, bad):
    """extract, load and report, which have succeeded at 00:10. At 00:20, load has failed."""
    entries = [
        create("extract", "every 10m"),
        create("<i>load", "after extract", "fail_for", args=[1]),
        create("report", "after <i>load"),
    ]
    node.run_for(600)
    bad.add(1)
    node.run_for(600)
    return entries


def drawing(response):
    markup = re.search(r'id="periodic-chain">(.*?)</section>', response.content.decode(), re.S)[1]
    assert not re.search("<[ib]>", markup)
    response.content = markup.replace("<ul>", "[").replace("</ul>", "]")
    return text(response)


def link(response, label):
    return re.search(rf'href="([^"#]*)[^"]*">{label}<', response.content.decode())[1]


def test_an_entrys_page_draws_its_chain_with_one_occurrences_outcomes(admin_client, chain):
    create("audit", "after extract")  # no node has linked it yet
    page = url("entry_change", chain[1])
    earlier = link(response := admin_client.get(page), "Earlier")
    latest = drawing(response)
    assert re.search(
        r"00:20.* extract succeeded \[ <i>load failed .*no 1.* \[ report skipped", latest
    )
    assert "Later" not in latest
    first = drawing(admin_client.get(page + earlier))
    assert re.search(r"00:10.* Later extract succeeded \[ <i>load succeeded \[ report succ", first)
    for nonsense in ("yesterday", "0001-01-01T00:00+23:00", "\0"):
        assert drawing(admin_client.get(page, {"occurrence": nonsense})) == latest
    assert "Its chain" not in text(admin_client.get(url("entry_change", create("alone"))))


def test_the_drawing_hides_runs_from_those_who_may_not_see_them(staff, chain):
    response = staff("view_entry").get(url("entry_change", chain[0]))
    assert b"/run/" not in response.content
    assert "no 1" not in drawing(response)


def test_a_wide_chain_is_cut_short_and_says_so(admin_client, chain, monkeypatch):
    monkeypatch.setattr("django_periodic.admin.chain.MOST_DRAWN", 1)
    shown = drawing(admin_client.get(url("entry_change", chain[0])))
    assert ("load" in shown, "report" in shown, "More entries" in shown) == (True, False, True)


def test_a_family_after_an_entry_is_one_step_with_counts(admin_client, start_family, bad):
    first = {"extract": {"job": "note", "schedule": "every 10m"}}
    bad.add(2)
    start_family(first, schedule="after extract").run_for(600)
    pages = (url("entry_change", Entry.objects.get(name=n)) for n in ("extract", "digest:2"))
    of_parent, of_member = (drawing(admin_client.get(page)) for page in pages)
    assert "[ digest family of 3 1 failed 2 succeeded ]" in of_parent
    assert "extract succeeded [ digest:2 failed" in of_member


def test_a_longer_chain_takes_no_more_queries(admin_client, node):
    def queries(length):
        last = create(f"{length}-0", "every 10m")
        for step in range(1, length):
            last = create(f"{length}-{step}", f"after {last.name}")
        node.run_for(600)
        admin_client.get(url("entry_change", last))  # fills Django's caches
        with CaptureQueriesContext(connection) as made:
            assert f"{length}-0 succeeded" in drawing(admin_client.get(url("entry_change", last)))
        return len(made)

    assert queries(2) == queries(6)


def test_a_run_links_to_the_runs_before_and_after_it(admin_client, chain):
    before, own, after = (entry.runs.earliest("pk") for entry in chain)
    markup = admin_client.get(url("run_change", own)).content.decode()
    linked = re.findall(r'periodic-run-link"><a href="([^"]*)"', markup)
    assert linked == [url("run_change", before), url("run_change", after)]
    Run.objects.filter(pk=before.pk).delete()
    assert f"#{before.pk} (no longer kept)" in text(admin_client.get(url("run_change", own)))


def test_deleting_a_parent_names_what_breaks(admin_client, chain):
    extract, load, report = chain
    create("unplanned", "after extract")
    warning = "run after what you delete: “<i>load”, “unplanned”."
    assert warning in text(admin_client.get(url("entry_delete", extract)))
    assert "you delete: “report”, “unplanned”." in text(
        act(admin_client, "delete_selected", extract, load)
    )
    assert "you delete" not in text(admin_client.get(url("entry_delete", report)))


def test_renaming_a_parent_names_what_was_rewritten(admin_client, chain):
    moved = edit(admin_client, chain[0], name="pull")
    message = "These now run after “pull”, and their schedules say so: “<i>load”."
    assert message in text(admin_client.get(moved.url))
    moved = edit(admin_client, chain[0], description="no new name")
    assert "now run after" not in text(admin_client.get(moved.url))


def test_entries_without_times_read_sensibly(admin_client, node):
    create("start"), create("next", "after start")
    node.tick()
    listed = text(admin_client.get(url("entry_changelist")))
    assert re.search("next note active .* after “start” .*start note active .* by hand", listed)
    assert "Nothing is failing" in text(admin_client.get(url("entry_overview")))
    for schedule in ("manual", "after start", "after nobody"):
        shown = text(admin_client.get(url("entry_preview"), {"schedule": schedule}))
        assert "will not run" not in shown
        assert ("No entry is named 'nobody'" in shown) == (schedule == "after nobody")
    assert periodic("next", "next").out.splitlines()[1:] == [
        "  It has no times of its own.",
        'Its chain begins with "start".',
    ]
    assert "only by hand" in explain(Entry.objects.get(name="start")).text


def test_an_edit_that_names_no_parent_shows_as_broken_before_a_node_sees_it(admin_client, clock):
    make_entry(), Entry.objects.update(schedule="after nobody")
    assert "broken schedule: No entry is named 'nobody'" in text(
        admin_client.get(url("entry_changelist"))
    )
    assert [each["name"] for each in periodic("list", "--state=broken", "--json").json] == [
        "nightly"
    ]


def test_a_backfill_of_a_dependent_points_to_the_first_entry(chain):
    refused = periodic("backfill", "report", "--from", "2027-01-01")
    assert (refused.status, "Backfill 'extract'" in refused.err) == (1, True)
    Entry.objects.filter(name="extract").update(schedule="manual")
    for name in ("extract", "report"):
        assert "runs only by hand" in periodic("backfill", name, "--from", "2027-01-01").err


def test_explain_follows_the_chain_back_to_what_stopped_it(node, chain):
    def answer(*at):
        found = periodic("explain", "report", *at, "--json").json
        return found["verdict"], found["text"]

    assert answer("--at", "2027-01-04 00:10")[0] == "ran"
    verdict, why = answer()
    assert (verdict, "<i>load" in why) == ("skipped", True)
    chain[0].pause(reason="stocktaking")
    node.run_for(700)
    verdict, why = answer("--at", "2027-01-04 00:30")
    assert verdict == "paused"
    assert re.search('As for "extract": .*stocktaking', why)
    Entry.objects.filter(name="extract").update(job="sleep", args=[300], enabled=True)
    node.run_for(600)
    assert answer()[0] == "waiting"
    chain[0].delete()
    node.tick()
    assert answer("--at", "2027-01-04 00:40")[0] == "broken"


def test_only_the_single_entry_that_begins_a_chain_checks_in_with_sentry(start_family):
    others = {
        "extract": {"job": "note", "schedule": "every 10m"},
        "load": {"job": "note", "schedule": "after extract"},
    }
    start_family(others, {"sentry_monitors": True}).run_for(600)
    monitored = {run.entry_name: "monitor" in (run.telemetry or {}) for run in Run.objects.all()}
    assert (len(monitored), [name for name in monitored if monitored[name]]) == (5, ["extract"])
