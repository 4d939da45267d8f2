"""Decides what follows an outcome. Local, remote and recovered outcomes all pass through here."""

from datetime import datetime
from typing import Any, NamedTuple

from django_periodic.core.policies import LARGEST_NUMBER
from django_periodic.core.statuses import FAILURES, UNCOUNTED, Status, Trigger
from django_periodic.engine.planning import TOLERATED_ROLLBACK
from django_periodic.engine.runs import (
    ENTRY_DELETED,
    REVOKED_WHILE_RUNNING,
    Outcome,
    RunRecord,
    Stage,
    may_become,
    new_run,
)

#: A run fails when it is suspended this many times in a row without moving its cursor.
MOST_IDLE_SUSPENSIONS = 5
_INHERITED = (
    *("entry_id", "entry_name", "job", "args", "kwargs", "policy", "trigger", "scheduled_for"),
    *("is_scheduled", "telemetry", "key", "task", "parent_run"),
)


class LastRun(NamedTuple):
    """An entry's last-run state. The fields are columns of `Entry`."""

    last_run_at: datetime | None = None
    last_status: str = ""
    run_count: int = 0
    failure_streak: int = 0
    failing_since: datetime | None = None
    last_success_at: datetime | None = None
    last_success_for: datetime | None = None
    noted_run_count: int = 0


class StoredRun(NamedTuple):
    """What the store says of a run when its outcome arrives. The fields are columns of `Run`."""

    status: str
    owner: int | None = None
    cancel_requested: bool = False
    is_counted: bool = False
    is_retried: bool = False


class FollowUp(NamedTuple):
    """All that the store must write for one outcome."""

    outcome: Outcome
    stored: StoredRun
    #: The entry's new state; None if the run has no entry, or has not ended.
    last_run: LastRun | None = None
    #: The run that tries it again, or that continues it if it was suspended.
    retry: RunRecord | None = None
    #: Whether to call off the retry that was made while this run counted as lost.
    cancels_retry: bool = False
    #: Set if the entry must pause itself.
    pause_reason: str = ""
    #: Whether the run had already been counted as lost.
    is_correction: bool = False

    @property
    def is_failed_call(self) -> bool:
        """Whether a one-off call has failed with no retry to come, which must be announced."""
        is_failure = self.outcome.status in FAILURES and not self.stored.is_retried
        return is_failure and not self.outcome.run.needs_entry and not self.is_correction

    @property
    def reaches_dependents(self) -> bool:
        """Whether it has succeeded, or is the first to tell that its occurrence has not."""
        if self.outcome.status == Status.SUCCEEDED:
            return self.last_run is not None
        return self.last_run is not None and not (self.stored.is_retried or self.is_correction)


def may_report(outcome: Outcome, stored: StoredRun) -> bool:
    """Whether the outcome still applies. This makes storing one twice harmless."""
    return stored.owner == outcome.run.owner and may_become(stored.status, outcome.status)


def follow_up(
    outcome: Outcome, stored: StoredRun, last_run: LastRun | None, now: datetime
) -> FollowUp | None:
    """Return what follows an outcome, or None if it no longer applies.

    `last_run` is None if the run has no entry, or its entry has been deleted.
    """
    if not may_report(outcome, stored):
        return None
    run = outcome.run
    if outcome.status == Status.PENDING and stored.cancel_requested:
        outcome = Outcome(run, Status.REVOKED, now, "Revoked.")
    elif outcome.status == Status.PENDING and stored.is_retried:
        outcome = Outcome(run, Status.SKIPPED, now, "It never began, and a retry took its place.")
    if not outcome.has_ended:
        return FollowUp(outcome, stored._replace(status=outcome.status, owner=None))

    is_wanted = not stored.cancel_requested and (last_run is not None or not run.needs_entry)
    if outcome.status == Status.SUSPENDED:
        outcome = _judge_suspension(outcome, stored, is_wanted)
    retry = _next_run(outcome, now) if is_wanted and not stored.is_retried else None
    is_retried = stored.is_retried or retry is not None
    pause_reason = ""
    if last_run is not None:
        last_run = _after(
            last_run, outcome, is_correction=stored.is_counted, counts_failure=not is_retried
        )
        limit = run.policy.pause_after_failures
        is_new_failure = outcome.status in FAILURES and not is_retried and not stored.is_counted
        # A multiple, so that an entry which is resumed gets as many chances again.
        if limit and is_new_failure and last_run.failure_streak % limit == 0:
            pause_reason = f"Paused itself after {limit} failed runs in a row."
    # A lost run stays its node's, in case that node was only frozen.
    owner = run.owner if outcome.status == Status.LOST else None
    new_state = StoredRun(outcome.status, owner, stored.cancel_requested, True, is_retried)
    cancels_retry = stored.is_retried and outcome.status == Status.SUCCEEDED
    return FollowUp(
        outcome, new_state, last_run, retry, cancels_retry, pause_reason, stored.is_counted
    )


def is_final(outcome: Outcome) -> bool:
    """Whether the run has ended, and nothing will try it again or continue it."""
    return outcome.has_ended and outcome.status != Status.SUSPENDED and not _earns_retry(outcome)


def _judge_suspension(outcome: Outcome, stored: StoredRun, is_wanted: bool) -> Outcome:
    """Return the outcome as it is, or with the reason why no run will continue it."""
    if not is_wanted:
        reason = REVOKED_WHILE_RUNNING if stored.cancel_requested else ENTRY_DELETED
        return outcome._replace(status=Status.REVOKED, reason=reason)
    if (count := _idle_suspensions(outcome)) >= MOST_IDLE_SUSPENSIONS:
        reason = f"It was suspended {count} times in a row without moving its cursor."
        return outcome._replace(status=Status.FAILED, reason=reason)
    return outcome


def _idle_suspensions(outcome: Outcome) -> int:
    run = outcome.run
    return (run.idle_suspensions or 0) + 1 if outcome.cursor == run.cursor else 0


def _next_run(outcome: Outcome, now: datetime) -> RunRecord | None:
    if outcome.status == Status.SUSPENDED:
        return _successor(outcome, now)
    return _retry(outcome, now) if _earns_retry(outcome) else None


def _earns_retry(outcome: Outcome) -> bool:
    """Whether the run failed, and its policy grants another attempt."""
    return outcome.status in FAILURES and outcome.run.attempt <= outcome.run.policy.retries


def _retry(outcome: Outcome, now: datetime) -> RunRecord:
    run, policy = outcome.run, outcome.run.policy
    return _same_work(
        outcome,
        due_at=now + policy.delay_before(run.attempt + 1),
        expires_at=_deadline(run),
        attempt=run.attempt + 1,
    )


def _successor(outcome: Outcome, now: datetime) -> RunRecord:
    """Return the rest of a suspended attempt. Only a deadline makes it expire."""
    run = outcome.run
    # A call keeps its place in its lane. An entry's run would look overdue with its old time.
    due_at = now if run.needs_entry else min(run.due_at, now)
    successor = _same_work(outcome, due_at=due_at, attempt=run.attempt)
    return successor.but(
        expires_at=_deadline(run),
        idle_suspensions=_idle_suspensions(outcome),
        concurrency_key=run.concurrency_key,  # it keeps its turn
        stage=Stage.READY,
    )


def _deadline(run: RunRecord) -> datetime | None:
    """Return the time that a call was given to expire at, which holds for all its attempts."""
    is_relative = run.expires_at and run.expires_at - run.due_at == run.policy.expires
    return None if is_relative else run.expires_at


def _same_work(outcome: Outcome, **fields: Any) -> RunRecord:
    run = outcome.run
    return new_run(
        **{name: getattr(run, name) for name in _INHERITED},
        cursor=outcome.cursor,
        retry_of=run.id,
        waits_on_overlap=True,
        **fields,
    )


def _after(
    state: LastRun, outcome: Outcome, *, is_correction: bool, counts_failure: bool
) -> LastRun:
    """Return the state after a run has ended. A failure counts once no retry is to come."""
    if outcome.status in UNCOUNTED:
        return state
    at, status, count, streak, failing_since, succeeded_at, succeeded_for, noted = state
    began, ended = outcome.started_at or outcome.run.due_at, outcome.finished_at
    if outcome.status == Status.SUCCEEDED:
        succeeded_at, succeeded_for = ended, _latest_success(succeeded_for, outcome)
    # A start time from a clock that has since been set back must not win for ever.
    if at is None or began >= at or (ended and at - ended > TOLERATED_ROLLBACK):
        at, status = began, str(outcome.status)
    elif is_correction:
        return state._replace(last_success_at=succeeded_at, last_success_for=succeeded_for)
    if outcome.status in (Status.SUCCEEDED, Status.SENT):
        streak, failing_since = 0, None
    elif outcome.status in FAILURES and counts_failure:
        streak = min(max(streak + (not is_correction), 1), LARGEST_NUMBER)
        failing_since = failing_since or ended
    count, noted = count + (not is_correction), noted + (not is_correction)
    return LastRun(at, status, count, streak, failing_since, succeeded_at, succeeded_for, noted)


def _latest_success(known: datetime | None, outcome: Outcome) -> datetime | None:
    run, ended = outcome.run, outcome.finished_at
    if run.trigger == Trigger.BACKFILL:
        return known
    if known is None or (ended and known - ended > TOLERATED_ROLLBACK):
        return run.scheduled_for
    return max(known, run.scheduled_for)
