"""run, pause, resume, revoke and backfill."""

import pytest

from django_periodic.models import Entry, Run
from tests.management.conftest import periodic
from tests.project import jobs

pytestmark = pytest.mark.usefixtures("db", "clock")


def create(name, job="note", schedule="@hourly", **fields):
    return Entry.objects.create(name=name, job=job, schedule=schedule, **fields)


@pytest.fixture
def ticking(node, clock, monkeypatch):
    """The node works whenever the command sleeps."""
    node.tick()
    monkeypatch.setattr(
        clock, "sleep_until", lambda at: node.run_for((at - clock.now()).total_seconds())
    )
    return node


def test_run_queues_and_warns_that_no_node_is_alive():
    create("e")
    outcome = periodic("run", "e", "--json")
    assert (outcome.status, outcome.json["id"]) == (0, Run.objects.get(trigger="manual").pk)
    assert "No node is alive" in outcome.err


def test_wait_prints_the_output_and_exits_zero(ticking):
    create("e", job="add", args=[2, 3])
    outcome = periodic("run", "e", "--wait")
    assert (outcome.status, outcome.err) == (0, "")
    assert "Result: 5" in outcome.out


def test_wait_follows_retries_to_a_success(ticking):
    create("e", job="fail_until", args=[3])
    outcome = periodic("run", "e", "--wait", "--json")
    assert (outcome.status, outcome.json["attempt"], outcome.json["status"]) == (0, 3, "succeeded")


def test_wait_follows_retries_to_a_failure_and_prints_each_traceback(ticking):
    create("e", job="fail", retries=1, retry_delay="1s")
    outcome = periodic("run", "e", "--wait")
    assert outcome.status == 1
    assert outcome.out.count("RuntimeError: boom") == 2


def test_wait_stops_at_its_timeout_and_leaves_the_run_alone(ticking):
    create("e", job="sleep", args=[60])
    outcome = periodic("run", "e", "--wait", "--timeout", "2s")
    assert (outcome.status, Run.objects.get().status) == (3, "running")


def test_wait_says_that_no_node_is_alive_and_gives_up(clock):
    create("e")
    outcome = periodic("run", "e", "--wait")
    assert (outcome.status, Run.objects.get().status) == (3, "pending")
    assert outcome.err.startswith("Waiting. No node is alive")
    assert 30 <= clock.monotonic() < 31


def test_run_refuses_a_broken_entry_with_the_cause():
    Entry.objects.bulk_create([Entry(name="e", job="nowhere", schedule="@daily")])
    outcome = periodic("run", "e")
    assert outcome.status == 1
    assert "nowhere" in outcome.err


def test_a_pause_with_an_end_ends_by_itself(node):
    create("e")
    assert "until 2027-01-04 01:30" in periodic("pause", "e", "--for", "90m").out
    node.run_for(6000)
    node.run_for(1200)
    assert node.slots() == ["02:00:00"]


@pytest.mark.parametrize("more", [["typo"], ["--until", "2020-01-01"], ["--until", "noon"]])
def test_a_refused_pause_changes_nothing(more):
    create("e")
    assert periodic("pause", "e", *more).status == 1
    assert Entry.objects.get().enabled


def test_resume_takes_names_or_a_reason_but_not_nothing():
    for name in "abc":
        create(name)
    periodic("pause", "a", "b", "--reason", "imported")
    periodic("pause", "c")
    assert periodic("resume").status == periodic("resume", "--reason", "").status == 1
    assert periodic("resume", "--reason", "imported").out == "Resumed 2 entries.\n"
    assert Entry.objects.get(enabled=False).name == "c"
    assert periodic("resume", "c", "--json").json == {"resumed": 1}


def test_revoke_stops_a_started_run_only_when_told_to(node):
    started, waiting = jobs.sleep.enqueue(60), jobs.note.using(countdown=30).enqueue()
    node.run_for(1)
    assert "no run 999999" in periodic("revoke", waiting.pk, 999999).err
    assert periodic("revoke", waiting.pk).out == "Revoked 1 run.\n"
    assert "--terminate" in periodic("revoke", started.pk).err
    assert periodic("revoke", started.pk, "--terminate").status == 0
    node.run_for(1)
    assert set(Run.objects.values_list("status", flat=True)) == {"revoked"}


def test_revoke_fails_for_a_run_that_has_ended(node):
    run = jobs.note.enqueue()
    node.run_for(1)
    assert "too late" in periodic("revoke", run.pk).err


def test_backfill_reads_its_range_in_the_entrys_zone_and_runs_oldest_first(node):
    create("e", timezone="Asia/Tokyo")
    span = ["--from", "2027-01-03 09:00", "--to", "2027-01-03 11:00"]
    assert "would queue 3 runs" in periodic("backfill", "e", *span, "--dry-run").out
    assert not Run.objects.exists()
    assert periodic("backfill", "e", *span, "--json").json["queued"] == 3
    node.run_for(1)
    assert node.slots() == ["00:00:00", "01:00:00", "02:00:00"]


def test_a_long_backfill_shows_progress_and_can_be_revoked_whole():
    create("e", schedule="every 1m")
    assert "Stored 1,000 of 1,441" in periodic("backfill", "e", "--from", "2027-01-03").err
    assert periodic("revoke", "--entry", "e", "--json").json["revoked"] == 1441


@pytest.mark.parametrize(
    ("span", "cause"),
    [
        (["--from", "2027-01-03", "--to", "2027-01-02"], "before"),
        (["--from", "2000-01-01"], "over"),
    ],
)
def test_backfill_refuses_a_backward_or_endless_range(span, cause):
    create("e", schedule="every 1s")
    assert cause in periodic("backfill", "e", *span).err
    assert not Run.objects.exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("pause e --until 2020-01-01", "--until is '2020-01-01', which is in the past"),
        ("backfill e --from 2030-01-01", "--from is '2030-01-01', which is in the future"),
        (
            "backfill e --from 2027-01-03 --to 2027-01-02",
            "--to is '2027-01-02', which is before --from, '2027-01-03'.",
        ),
    ],
)
def test_a_refused_time_is_named_by_its_flag_and_as_it_was_typed(command, message):
    create("e", timezone="Asia/Tokyo")
    assert periodic(*command.split()).err.startswith(message)


def test_backfill_leaves_out_the_future():
    create("e")
    span = ["--from", "2027-01-03 23:00", "--to", "2027-02-01"]
    assert periodic("backfill", "e", *span, "--json").json["queued"] == 2
