"""What follows an outcome is a function of values too."""

import pytest

from django_periodic.engine.followups import LastRun, StoredRun, follow_up
from tests.engine.conftest import NOW, SECOND, make_run

OURS = StoredRun("running", owner=7)


def started(**fields):
    return make_run(**{"entry_id": 1, "status": "running", "owner": 7, "started_at": NOW, **fields})


def after(status, stored=OURS, last_run=LastRun(), **fields):  # noqa: B008
    return follow_up(started(**fields).ended(status, NOW + SECOND), stored, last_run, NOW + SECOND)


def test_a_success_counts_ends_a_streak_and_lets_go_of_the_run():
    result = after("succeeded", last_run=LastRun(NOW - SECOND, "failed", 4, 2, NOW - SECOND))
    assert result.last_run == LastRun(NOW, "succeeded", 5, 0, None, NOW + SECOND, NOW, 1)
    assert (result.stored.owner, result.retry, result.pause_reason) == (None, None, "")


@pytest.mark.parametrize("status", ["succeeded", "failed", "timed_out", "skipped"])
def test_an_outcome_cannot_replace_a_known_result(status):
    assert after("lost", StoredRun(status, owner=7)) is None


def test_an_outcome_that_was_stored_already_or_is_another_nodes_changes_nothing():
    assert after("succeeded", after("succeeded").stored) is None
    assert after("succeeded", StoredRun("running", owner=8)) is None


def test_a_failure_is_retried_and_counts_against_the_entry_only_when_it_is_final():
    first = after("failed", policy={"retries": 1})
    assert (first.retry.attempt, first.retry.retry_of, first.retry.status) == (2, 1, "pending")
    assert first.retry.due_at == NOW + 11 * SECOND
    assert first.last_run.failing_since is None
    last = after("failed", policy={"retries": 1}, attempt=2)
    assert (last.retry, last.last_run.failing_since) == (None, NOW + SECOND)


def test_no_retry_follows_a_cancelled_run_or_one_whose_entry_is_gone():
    policy = {"retries": 1}
    assert not after("failed", OURS._replace(cancel_requested=True), policy=policy).retry
    assert not after("failed", last_run=None, policy=policy).retry
    assert after("failed", last_run=None, policy=policy, trigger="call").retry


def test_a_retry_gets_a_fresh_expiry_but_keeps_a_deadline():
    relative = {"policy": {"retries": 1, "expires": 5 * SECOND}, "expires_at": NOW + 5 * SECOND}
    assert after("failed", **relative).retry.expires_at == NOW + 16 * SECOND
    assert after("failed", policy={"retries": 1}, expires_at=NOW).retry.expires_at == NOW


def test_a_lost_run_stays_its_nodes_and_its_correction_is_not_counted_or_retried_again():
    lost = after("lost", policy={"retries": 3})
    assert (lost.stored.owner, lost.retry.attempt) == (7, 2)
    for status in ("succeeded", "failed"):
        fixed = after(status, lost.stored, lost.last_run, policy={"retries": 3})
        assert (fixed.last_run.run_count, fixed.last_run.last_status) == (1, status)
        assert (fixed.retry, fixed.cancels_retry) == (None, status == "succeeded")


@pytest.mark.parametrize(("streak", "pauses"), [(1, False), (2, True), (3, False), (5, True)])
def test_an_entry_pauses_itself_at_each_multiple_of_its_limit(streak, pauses):
    last_run = LastRun(failure_streak=streak)
    result = after("failed", last_run=last_run, policy={"pause_after_failures": 3})
    assert bool(result.pause_reason) == pauses


@pytest.mark.parametrize(
    ("stored", "status"),
    [
        (OURS, "pending"),
        (OURS._replace(cancel_requested=True), "revoked"),
        (StoredRun("lost", 7, is_counted=True, is_retried=True), "skipped"),
    ],
)
def test_a_run_that_never_began_goes_back_unless_it_is_no_longer_wanted(stored, status):
    result = follow_up(started().handed_back(), stored, LastRun(), NOW)
    assert (result.outcome.status, result.outcome.started_at) == (status, None)


def test_an_older_run_that_ends_late_does_not_become_the_last_run():
    newer = LastRun(NOW + SECOND / 2, "succeeded", 1)
    assert after("failed", last_run=newer).last_run[:3] == (newer.last_run_at, "succeeded", 2)


def test_a_change_of_status_outside_the_table_is_refused():
    with pytest.raises(ValueError, match="A succeeded run cannot become running"):
        make_run(status="succeeded").with_status("running")
