"""Admission is a function of values, so none of this needs a database, a clock or a job."""

import pytest

from django_periodic.engine.admission import Capacity, Conditions, TickTime, UnfinishedRun, admit
from django_periodic.engine.runs import Stage, Wait
from tests.engine.conftest import NOW, SECOND, make_run

RUNNING = UnfinishedRun(0, "running")


def decide(*runs, free=8, capacity=None, others=(), **conditions):
    """Admit runs of the jobs "a" and "b", which share a pool, and of entry 1."""
    shared = Capacity("pool", free, **capacity or {})
    usual = {
        "time": TickTime(NOW, NOW + SECOND / 20),
        "is_active": {1: True},
        "unfinished": {1: others},
        "capacities": {("a", "thread"): shared, ("b", "thread"): shared},
    }
    return admit(runs, Conditions(**usual | conditions))


def order_of_starts(admission):
    return [admission.runs[position].id for position in admission.starts]


def test_a_run_within_the_horizon_is_started_for_its_own_instant():
    late, early, far = runs = make_run(1, due=-5), make_run(2, due=0.04), make_run(3, due=0.06)
    admission = decide(*runs, owner=7)
    assert admission.starts == {0: NOW, 1: early.due_at}
    assert [(run.status, run.owner) for run in admission.runs[:2]] == [("running", 7)] * 2
    assert admission.runs[2] is far
    assert late.status == "pending"


def test_a_remote_run_is_queued_and_has_not_started():
    [run] = decide(make_run(), capacity={"is_remote": True, "is_resendable": True}).runs
    assert (run.status, run.started_at, run.is_resendable) == ("queued", None, True)


@pytest.mark.parametrize(
    ("fields", "is_active", "status"),
    [
        ({"entry_id": 1}, {}, "revoked"),
        ({"entry_id": 1, "trigger": "manual"}, {}, "revoked"),
        ({"entry_id": 1}, {1: False}, "skipped"),
        ({"entry_id": 1, "trigger": "manual"}, {1: False}, "running"),
        ({"expires_at": NOW - SECOND}, {}, "expired"),
        ({"expires_at": NOW}, {}, "running"),
        ({"due": 60, "expires_at": NOW + SECOND}, {}, "expired"),
    ],
)
def test_a_run_that_is_no_longer_wanted_ends(fields, is_active, status):
    [run] = decide(make_run(**fields), is_active=is_active).runs
    assert run.status == status
    assert bool(run.reason) == bool(run.finished_at) == (status != "running")


@pytest.mark.parametrize(
    ("overlap", "waits", "others", "expected", "replaced"),
    [
        ("allow", False, [RUNNING], ("running", Stage.READY), set()),
        ("skip", False, [RUNNING], ("skipped", Stage.NEW), set()),
        ("skip", True, [RUNNING], ("pending", Stage.BLOCKED), set()),
        ("queue", False, [RUNNING], ("pending", Stage.BLOCKED), set()),
        ("replace", False, [RUNNING], ("pending", Stage.BLOCKED), {0}),
        (
            "queue",
            False,
            [RUNNING, UnfinishedRun(2, "pending", None, True, Stage.BLOCKED)],
            ("skipped", Stage.NEW),
            set(),
        ),
        ("skip", False, [UnfinishedRun(9, "pending")], ("running", Stage.READY), set()),
        ("skip", False, [UnfinishedRun(9, "pending", retry_of=8)], ("skipped", Stage.NEW), set()),
    ],
)
def test_overlap_is_judged_against_started_runs_retries_and_older_runs(
    overlap, waits, others, expected, replaced
):
    fields = {"policy": {"overlap": overlap}, "waits_on_overlap": waits, "stage": Stage.NEW}
    admission = decide(make_run(5, entry_id=1, **fields), others=others)
    assert [(run.status, run.stage) for run in admission.runs] == [expected]
    assert admission.replaced == replaced


@pytest.mark.parametrize("overlap", ["skip", "queue", "replace"])
def test_overlap_is_not_judged_before_the_due_instant(overlap):
    run = make_run(entry_id=1, due=0.01, policy={"overlap": overlap}, stage=Stage.NEW)
    admission = decide(run, others=[RUNNING])
    assert admission.runs[0] is run
    assert not admission.replaced


def test_overlap_is_judged_even_while_no_slot_is_free():
    first, second = (make_run(0, entry_id=1, due=due, stage=Stage.NEW) for due in (-2, -1))
    waiting, skipped = decide(first, second, free=0).runs
    assert (waiting.stage, waiting.reason, skipped.status) == (Stage.READY, Wait.SLOT, "skipped")


def test_priority_comes_first_then_jobs_take_turns_and_each_goes_oldest_first():
    backlog = [make_run(pk, "a", due=-100 - pk) for pk in (1, 2, 3)]
    urgent = make_run(6, "a", policy={"priority": 1})
    admission = decide(*backlog, make_run(4, "b", due=-1), make_run(5, "b"), urgent)
    assert order_of_starts(admission) == [6, 3, 4, 2, 5, 1]


def test_the_only_slot_goes_to_the_job_that_has_waited_longest_for_a_turn():
    runs = make_run(1, "a", due=-100), make_run(2, "b")
    assert order_of_starts(decide(*runs, free=1, last_starts={"a": 2, "b": 1})) == [2]
    assert order_of_starts(decide(*runs, free=1, last_starts={"a": 2, "b": 3})) == [1]


def test_brief_jobs_share_a_slot_and_the_rest_are_counted_as_crowded():
    admission = decide(*map(make_run, range(1, 8)), free=1, capacity={"slot_cost": 0.25})
    assert (order_of_starts(admission), admission.crowded) == ([1, 2, 3, 4], {("a", "thread"): 3})


def test_a_rate_limit_spaces_the_starts_and_takes_no_slot_for_a_run_that_waits():
    limited, tokens = {"min_start_interval": SECOND / 25}, {"a": NOW - 60 * SECOND}
    admission = decide(*map(make_run, (1, 2, 3, 4)), free=3, capacity=limited, tokens=tokens)
    assert admission.starts == {0: NOW, 1: NOW + SECOND / 25}
    assert [run.reason for run in admission.runs[2:]] == [Wait.TOKEN] * 2
    assert (admission.tokens, tokens) == ({"a": NOW + 2 * SECOND / 25}, {"a": NOW - 60 * SECOND})


@pytest.mark.parametrize(
    ("fields", "options", "reason"),
    [
        ({}, {"free": 0}, Wait.SLOT),
        ({}, {"free": 0, "capacity": {"problem": "No broker."}}, "No broker."),
        ({}, {"capacity": {"min_start_interval": SECOND}}, Wait.TOKEN),  # another node holds it
        ({"job": "unknown"}, {}, Wait.NODE),
        ({"policy": {"backend": "later"}}, {}, Wait.NODE),
        ({"policy": {"unknown": {"queue": "big"}}}, {}, Wait.NODE),
    ],
)
def test_a_run_that_waits_says_why_and_is_not_changed_a_second_time(fields, options, reason):
    [run] = decide(make_run(**fields), **options).runs
    assert (run.status, run.reason) == ("pending", reason)
    assert decide(run, **options).runs[0] is run
