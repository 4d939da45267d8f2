"""What became of each occurrence, and `periodic backfill --missing`."""

import threading
from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection

from django_periodic import clock as clocks
from django_periodic import halt, unhalt
from django_periodic.explaining.ranges import results_between
from django_periodic.management.subcommands import backfilling
from django_periodic.models import Calendar, Entry, Run
from django_periodic.store.database import pruning
from tests.management.conftest import periodic
from tests.missed.conftest import DAY, HOUR, create, missing

pytestmark = pytest.mark.usefixtures("db", "clock")
START = datetime(2027, 1, 4, 0, 1, tzinfo=UTC)


def results(start=START, form="%H:%M"):
    found = results_between(Entry.objects.get(name="e"), start, clocks.now(), 1000)
    return {at.strftime(form): result for at, result in found.items()}


def listed(start=START):
    return " ".join(results(start, "%c").values())


def test_missing_queues_what_did_not_succeed_and_only_once(mixed, node):
    assert listed() == "succeeded failed missed missed succeeded"
    dry = missing("--dry-run", start="2027-01-04 09:01").out
    assert dry.startswith("5 occurrences: 2 succeeded, 1 failed, 2 missed.\n  2027-01-04 11:00")
    assert "Queued 3 runs" in missing(start="2027-01-04 09:01").out
    assert listed() == "succeeded pending pending pending succeeded"
    assert missing().out.endswith("Nothing was queued.\n")
    node.run_for(1)
    assert node.slots()[3:] == ["02:00:00", "03:00:00", "04:00:00"]
    assert set(results().values()) == {"succeeded"}


def test_a_range_that_begins_inside_an_outage_finds_its_record(mixed):
    assert results(START + timedelta(hours=3)) == {"04:00": "missed", "05:00": "succeeded"}


def test_a_revoked_backfill_changes_no_result(mixed):
    before = results(START - timedelta(hours=2))
    periodic("backfill", "e", "--from", "2027-01-04 07:01")
    Run.objects.revoke()
    assert results(START - timedelta(hours=2)) == before


def test_a_failure_that_waits_for_its_retry_is_not_doubled(node):
    create(job="fail", retries=1, retry_delay="10m")
    node.run_for(HOUR + 1)
    assert listed() == "pending"
    node.run_for(HOUR // 2)
    assert listed() == "failed"


def test_what_a_node_still_owes_is_not_doubled(node, clock):
    create(jitter="50m", catch_up="all")
    clock.advance(timedelta(seconds=HOUR))
    assert listed() == "pending"  # no node has seen the entry
    node.tick()
    assert listed() == "pending"  # it waits for its jitter
    halt()
    node.run_for(2 * HOUR)
    assert listed() == "pending pending pending"
    unhalt()
    node.run_for(HOUR - 1)
    assert listed() == "succeeded succeeded succeeded"


def test_a_halt_leaves_missed_occurrences(node):
    create(catch_up="none")
    halt()
    node.run_for(2.5 * HOUR)
    unhalt()
    node.run_for(1)
    assert listed() == "missed missed"


def test_an_overlap_is_skipped_and_a_job_that_skips_itself_has_succeeded(node):
    create(job="sleep", args=[1.5 * HOUR])
    node.run_for(2.75 * HOUR)
    assert listed() == "succeeded skipped"
    Run.objects.filter(status="succeeded").update(status="skipped")
    assert missing("--json").json["occurrences"] == ["2027-01-04T02:00:00Z"]


def test_each_time_is_judged_by_the_schedule_and_state_that_it_had(node):
    entry = create()
    node.run_for(1.25 * HOUR)
    entry.pause()
    node.run_for(HOUR)
    entry.resume()
    entry.schedule = "30 * * * *"
    entry.save()
    node.run_for(HOUR)
    assert results(START - timedelta(hours=1)) == {
        "23:30": "before_entry",
        "01:00": "succeeded",
        "02:00": "paused",
        "02:30": "succeeded",
    }
    assert missing("--json", start="2027-01-01").json["queued"] == 0


def test_a_day_off_is_not_missed_nor_is_one_that_an_edit_has_freed(node, outage):
    Calendar.objects.create(name="shop", days_off="2027-01-05\n2027-01-07")
    create(schedule="0 9 * * *", calendar="shop", catch_up="none")
    node.run_for(2 * DAY)
    Calendar.objects.update(days_off="2027-01-04\n2027-01-07")
    outage(3 * DAY)
    expected = {"04": "succeeded", "05": "unknown", "06": "missed", "08": "missed"}
    assert results(form="%d") == expected


def test_pruned_history_is_unknown_and_the_command_says_where(mixed, clock):
    list(pruning.by_age(clock.now() + timedelta(seconds=1)))
    clock.advance(timedelta(seconds=8 * DAY))
    # The failure is kept, but a backfill that made up for it would have been pruned.
    assert listed().startswith("unknown unknown unknown unknown succeeded pending")
    outcome = missing("--json")
    assert outcome.json["queued"] == 0
    assert outcome.json["results"]["unknown"] == 4
    assert outcome.json["unknown"]["to"] == "2027-01-04T04:00:00Z"
    assert "4 occurrences (2027-01-04 10:00:00 JST to 2027-01-04 13:00:00 JST)" in outcome.err


def test_a_kept_failure_whose_retry_was_pruned_by_count_is_unknown(node, clock, settings):
    settings.PERIODIC = {"KEEP_RUNS_PER_ENTRY": 2}
    entry = create(job="fail_until", args=[2])
    node.run_for(HOUR + 10)
    Entry.objects.update(args=[1])
    node.run_for(2 * HOUR)
    list(pruning.by_count([entry.pk], 2, clock.now()))
    assert Run.objects.filter(status="failed").exists()
    assert listed() == "unknown succeeded succeeded"


def test_an_old_failure_with_no_success_since_is_still_a_failure(node, clock):
    create(job="fail", schedule="at 2027-01-04 01:00")
    node.run_for(HOUR + 1)
    clock.advance(timedelta(seconds=30 * DAY))
    assert listed() == "failed"


@pytest.mark.parametrize(
    ("schedule", "cause"),
    [
        ("every 1s", "--from '2000-01-01': That is over 100,000 occurrences"),
        ("manual", "runs only by hand"),
        ("after first", "Backfill 'first'"),
    ],
)
def test_missing_refuses_what_a_backfill_does(schedule, cause):
    create("first")
    create(schedule=schedule)
    assert cause in missing(start="2000-01-01").err


def test_a_day_alone_as_the_end_keeps_its_meaning_and_says_what_it_left_out():
    create(schedule="30 7,19 * * *", timezone="Asia/Tokyo")
    span = ["backfill", "e", "--dry-run", "--from", "2027-01-01", "--to"]
    outcome = periodic(*span, "2027-01-02")
    assert "would queue 2 runs" in outcome.out
    assert "leaves out 2 later occurrences" in outcome.err
    assert '--to "2027-01-02 23:59:59"' in outcome.err
    assert periodic(*span, "2027-01-02 00:00").err == periodic(*span, "2027-01-05").err == ""


@pytest.mark.django_db(transaction=True)
def test_two_backfills_at_once_queue_each_occurrence_once(mixed, monkeypatch):
    def second():
        try:
            outcomes.append(missing("--json"))
        finally:
            connection.close()

    def note_waiting(execute, sql, *rest):
        if threading.current_thread() is rival and not sql.startswith(("SELECT", "SET", "BEGIN")):
            is_waiting.set()
        return execute(sql, *rest)

    def backfill(*arguments):
        if threading.current_thread() is not rival:  # it has chosen, and has stored nothing yet
            rival.start()
            assert is_waiting.wait(30)
        return original(*arguments)

    def watched():
        with connection.execute_wrapper(note_waiting):
            second()

    outcomes, is_waiting, original = [], threading.Event(), backfilling.backfill
    rival = threading.Thread(target=watched)
    monkeypatch.setattr(backfilling, "backfill", backfill)
    outcomes.append(missing("--json"))
    rival.join()
    assert sorted(outcome.json["queued"] for outcome in outcomes) == [0, 3]
