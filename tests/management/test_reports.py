"""list, next, history and health."""

from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_periodic.models import Entry, Run
from tests.management.conftest import periodic
from tests.project import jobs

pytestmark = pytest.mark.usefixtures("db", "clock")


def create(name, job="note", schedule="every 1m", **fields):
    return Entry.objects.create(name=name, job=job, schedule=schedule, **fields)


def names(*arguments):
    return [entry["name"] for entry in periodic("list", "--json", *arguments).json]


def test_list_shows_each_entrys_state_next_run_and_outcome(node):
    create("good")
    create("bad", job="fail")
    create("resting").pause(reason="stocktaking")
    Entry.objects.bulk_create([Entry(name="raw", job="note", schedule="0 0 31 2 *")])
    node.run_for(60)

    _, bad, good, raw, resting = periodic("list").out.splitlines()
    assert " ".join(good.split()) == (
        "good active every 1m 2027-01-04 00:02:00 UTC 2027-01-04 00:01:00 UTC succeeded"
    )
    assert "Failed 1 in a row" in bad
    assert "broken" in raw
    assert "stocktaking" in resting
    assert names("--failing") == ["bad"]
    assert names("--state", "broken") == ["raw"]
    assert names("--state", "paused") == ["resting"]
    assert names("--state", "active") == ["bad", "good"]
    assert names("--state", "running") == names("--state", "overdue") == []
    assert names("EST") == ["resting"]


def test_list_ends_an_error_with_a_full_stop_before_the_reason_for_a_pause(node):
    create("both").pause(reason="stocktaking")
    node.tick()
    Entry.objects.update(error="it is spoiled")
    assert periodic("list").out.rstrip().endswith("it is spoiled. stocktaking")


def test_list_works_out_what_no_node_has_planned_yet():
    create("new", schedule="0 9 * * *", timezone="Asia/Tokyo")
    Entry.objects.bulk_create([Entry(name="raw", job="gone", schedule="@daily")])
    new, raw = periodic("list", "--json").json
    assert new["next_run_at"] == "2027-01-05T00:00:00Z"
    assert raw["state"] == "broken"


def test_list_is_one_query_for_one_page_and_says_how_to_go_on():
    Entry.objects.bulk_create(Entry(name=f"e{n}", job="note", schedule="@daily") for n in range(9))
    with CaptureQueriesContext(connection) as queries:
        periodic("list", "--limit", 3, "--json")
    assert len(queries) == 1
    with CaptureQueriesContext(connection) as queries:  # the table also looks for halts and hangs
        outcome = periodic("list", "--limit", 3)
    assert sum("django_periodic_entry" in query["sql"] for query in queries) == 1
    assert len(outcome.out.splitlines()) == 4
    assert '--after "e2"' in outcome.err
    assert names("--after", "e2", "-n", 2) == ["e3", "e4"]


def test_control_characters_never_reach_the_terminal(node):
    name = "a\x1b[2J\x9b\u202eb"
    create(name, job="fail", args=["\x1b]0;x\x07"])
    node.run_for(60)
    for arguments in (
        ["list"],
        ["list", "--json"],
        ["history"],
        ["history", "--run", Run.objects.get().pk],
        ["run", name],
        ["pause", name[:-1]],
        ["backfill", name, "--from", "2027-01-04", "--dry-run"],
    ):
        _, out, err = periodic(*arguments)
        assert "[2J" in out + err
        assert (out + err).replace("\n", "").isprintable(), arguments


@pytest.mark.parametrize("subcommand", ["next", "run", "pause", "resume", "history"])
def test_a_misspelt_name_gets_a_suggestion(subcommand):
    create("nightly")
    outcome = periodic(subcommand, "nigthly")
    assert outcome.status == 1
    assert 'Did you mean "nightly"?' in outcome.err


def test_next_takes_a_schedule_text_and_notes_a_clock_change():
    flags = ["--timezone", "Europe/Berlin", "--after", "2027-03-27", "-n", 2]
    _, first, second = periodic("next", "30 2 * * *", *flags).out.splitlines()
    assert first == "  Sat 2027-03-27 02:30:00 CET"
    assert second.startswith("  Sun 2027-03-28 03:00:00 CEST  The clocks go forward")


def test_next_follows_an_entrys_zone_and_end_and_says_that_it_is_paused():
    create("tokyo", schedule="0 10 * * *", timezone="Asia/Tokyo", ends_at="2027-01-06").pause()
    report = periodic("next", "tokyo", "--json").json
    assert report["next_runs"] == ["2027-01-04T01:00:00Z", "2027-01-05T01:00:00Z"]
    assert "paused" in report["warnings"][0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["next", "*/90 * * * *"], "every 90m"),
        (["next", "@daily", "--timezone", "Europe/Berlni"], "Europe/Berlin"),
        (["next", "@daily", "--after", "soon"], "--after is 'soon'"),
        (["next", "@daily", "-n", "0"], "from 1 to 1,000"),
        (["list", "--limit", "9999999"], "from 1 to 100,000"),
        (["history", "--run", "9" * 30], "whole number"),
        (["history", "--run", "77"], "no run 77"),
        (["history", "a\0\udc80"], "No entry or job"),
        (["health", "--timeout", "0"], "longer than zero"),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, cause):
    outcome = periodic(*arguments)
    assert outcome.status == 1
    assert cause in outcome.err


def test_history_is_newest_first_and_leads_to_the_traceback(node):
    create("bad", job="fail", args=["no stock"])
    create("good")
    node.run_for(180)
    runs = periodic("history", "bad", "--json", "-n", 2).json
    assert [run["scheduled_for"][11:16] for run in runs] == ["00:03", "00:02"]
    assert periodic("history", "--status", "failed").out.count("RuntimeError: no stock") == 3
    assert "good" not in periodic("history", "--status", "failed").out
    assert "Traceback" in periodic("history", "--run", runs[0]["id"]).out


def test_history_finds_one_off_calls_and_deleted_entries(node):
    entry = create("gone")
    jobs.add.enqueue(1, 2)
    node.run_for(60)
    entry.delete()
    assert [run["job"] for run in periodic("history", "gone", "--json").json] == ["note"]
    assert [run["trigger"] for run in periodic("history", "add", "--json").json] == ["call"]


def test_health_fails_unless_a_node_is_ticking(start_node, clock):
    assert periodic("health").status == 1
    create("bad", job="fail")
    node = start_node(heartbeat=timedelta(seconds=5), dead_after=timedelta(seconds=30))
    node.run_for(60)
    assert "1 failing, 0 broken, 0 overdue" in periodic("health").out
    assert periodic("health", "--json").json["healthy"] is True
    assert periodic("health", "--host", "elsewhere").status == 1

    clock.advance(timedelta(seconds=121))
    frozen = periodic("health", "--json")
    assert (frozen.status, frozen.json["healthy"], frozen.json["overdue"]) == (1, False, 1)
    assert "No node is ticking" in frozen.err


def test_health_passes_while_a_two_hour_job_runs(start_node):
    node = start_node(heartbeat=timedelta(minutes=5), dead_after=timedelta(minutes=15))
    jobs.sleep.enqueue(7200)
    node.run_for(7000)
    report = periodic("health", "--json").json
    assert (report["healthy"], report["nodes"][0]["load"]) == (True, 1)


def test_a_state_filter_agrees_with_the_list_before_any_node_has_seen_an_edit(node):
    Entry.objects.bulk_create(Entry(name=name, job="gone", schedule="@daily") for name in "bc")
    node.tick()
    Entry.objects.filter(name="c").update(job="note")
    Entry.objects.bulk_create(Entry(name=name, job="gone", schedule="@daily") for name in "ad")
    assert names("--state", "broken") == ["a", "b", "d"]
    assert names("--state", "broken", "--after", "a", "-n", 1) == ["b"]
    assert names("--state", "active") == ["c"]


def test_a_state_filter_says_where_it_stopped_among_unplanned_entries(monkeypatch):
    monkeypatch.setattr("django_periodic.management.subcommands.listing._MOST_UNPLANNED", 2)
    Entry.objects.bulk_create(Entry(name=name, job="gone", schedule="@daily") for name in "abc")
    assert names("--state", "broken") == ["a", "b"]
    assert '--after "b"' in periodic("list", "--state", "broken").err
    assert names("--state", "broken", "--after", "b") == ["c"]


def test_a_one_off_that_a_node_still_owes_is_not_listed_as_finished(clock):
    create("once", schedule="at 2027-01-04 00:01")
    clock.sleep_until(clock.now() + timedelta(seconds=90))
    assert names("--state", "active") == ["once"]
    clock.sleep_until(clock.now() + timedelta(minutes=5))
    assert names("--state", "overdue") == ["once"]


def test_an_empty_list_tells_no_match_from_no_entries():
    assert periodic("list").out == "No entries.\n"
    create("nightly")
    expected = """No entry matches 'nighlty'. Did you mean "nightly"?\n"""
    assert periodic("list", "nighlty").out == expected
    assert periodic("list", "--state", "paused").out == "No entry matches.\n"


@pytest.mark.parametrize("subcommand", ["run", "export", "next"])
def test_a_missing_entry_is_explained(settings, subcommand):
    settings.PERIODIC = {"SCHEDULE": {"nightly": {"job": "fail", "schedule": "@daily"}}}
    create("report")
    assert "when runbeat first starts" in periodic(subcommand, "nightly").err
    assert 'the entry "report" uses it' in periodic(subcommand, "note").err
    assert 'the entry "nightly" uses it' in periodic(subcommand, "fail").err
    assert 'Did you mean "report"' in periodic(subcommand, "REPROT").err


def test_a_retired_entry_has_no_error_until_it_is_declared_again(node, caplog):
    create("old")
    node.tick()
    Entry.objects.update(job="gone", retired=True)
    node.run_for(2)
    assert Entry.objects.values_list("error", "owed_from").get() == ("", None)
    assert "gone" not in caplog.text
    Entry.objects.update(retired=False)
    node.run_for(2)
    assert "No job is named 'gone'" in Entry.objects.get().error
