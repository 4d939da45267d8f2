"""Explains an occurrence that has a run of its own."""

from collections.abc import Sequence
from datetime import timedelta

from django_periodic import clock
from django_periodic.core.conf import get_settings
from django_periodic.core.policies import Policy
from django_periodic.core.statuses import FAILURES, UNFINISHED, UNSTARTED, Status
from django_periodic.core.times import local_time
from django_periodic.core.wording import sentences
from django_periodic.engine.runs import Wait, cause_of
from django_periodic.explaining.answers import Answer, Verdict
from django_periodic.explaining.past import Nodes, timing_at
from django_periodic.models import Entry, Run
from django_periodic.models.cut_off import is_cut_off
from django_periodic.models.node import Coverage
from django_periodic.models.records import BLOCKED_LANE
from django_periodic.models.states import State
from django_periodic.monitoring.health_queries import stuck_runs
from django_periodic.store.database.sql import rows

#: A run that starts later than this is said to have waited.
_ON_TIME = timedelta(seconds=1)
_ENDINGS: dict[str, str] = {
    Status.SUCCEEDED: "succeeded",
    Status.RUNNING: "is still running",
    Status.SENT: "was sent to a worker that does not report",
}


def explain_attempts(entry: Entry, attempts: Sequence[Run]) -> Answer:
    """Answer from the last attempt that began, or from the first if none did."""
    # A lost attempt may turn out to have succeeded, and its retry is then called off.
    ranked = sorted(attempts, key=lambda run: (run.status == Status.SUCCEEDED, run.attempt, run.pk))
    if begun := [run for run in ranked if run.attempt == 1 or run.started_at or _is_resumed(run)]:
        verdict, text = _describe(entry, run := begun[-1])
    else:  # pruning has taken the attempt before it
        run, verdict, text = ranked[-1], Verdict.FAILED, "It failed, and its retry has not run."
    if _is_resumed(run):
        text = sentences(text, f"It continues run {run.retry_of}, which a shutdown suspended")
    if (retry := ranked[-1]) is not run:
        text = sentences(text, f"Its retry, run {retry.pk}, is {retry.status}")
    return Answer(run.scheduled_for, verdict, text, run.pk, run.blocked_by)


def _is_resumed(run: Run) -> bool:
    return run.idle_suspensions is not None


def _describe(entry: Entry, run: Run) -> tuple[Verdict, str]:
    name = f"run {run.pk} (attempt {run.attempt})" if run.attempt > 1 else f"run {run.pk}"
    if run.status in FAILURES:
        cause = cause_of(run.reason, run.error)
        return Verdict.FAILED, sentences(f"It failed: {name} ended {run.status}", cause)
    if run.status == Status.RUNNING and rows(Run, [run.pk]).filter(is_cut_off()).exists():
        return Verdict.RAN, f"It began, but {name} was cut off: its node stopped answering."
    if run.status in UNSTARTED:
        return Verdict.WAITING, sentences(f"It is waiting, as {name}", _waits_for(entry, run))
    if run.status == Status.SKIPPED and run.started_at:
        return Verdict.RAN, sentences(f"It ran, and the job skipped {name}", run.reason)
    has_waited = run.is_patient or run.lane == BLOCKED_LANE
    if run.status == Status.SKIPPED and run.parent_run and not run.blocked_by:
        return Verdict.SKIPPED, sentences(f"It was skipped, as {name}", run.reason)
    if run.status == Status.SKIPPED and run.blocked_by and not has_waited:
        text = f"It was skipped behind run {run.blocked_by}"
        return Verdict.SKIPPED, sentences(text, run.reason, _if_stuck(entry, run.blocked_by))
    if not run.started_at and run.status != Status.SENT:
        ending = f"It did not start: {name} ended {run.status}"
        return Verdict.SKIPPED, sentences(ending, run.reason, _waited_for(entry, run))
    ending = _ENDINGS.get(run.status, f"was {run.status} before it ended")
    text = f"It ran: {name} {ending}."
    if not run.retry_of and run.lateness and run.lateness > _ON_TIME:
        key = ", its concurrency key" if Policy.from_json(run.policy).limit else ""
        usual = f"It waited for a free slot{key}, a worker or its rate limit"
        cause = _waited_for(entry, run) or usual
        text = sentences(text, f"It started late, at {local_time(run.started_at)}", cause)
    return Verdict.RAN, text


def _if_stuck(entry: Entry, run_id: int) -> str:
    stuck = stuck_runs(clock.now(), get_settings().overdue_after, [entry.pk])
    since = next((run.since for run in stuck if run.id == run_id), None)
    return f"That run is stuck, and has been under way since {local_time(since)}." if since else ""


def _waits_for(entry: Entry, run: Run) -> str:
    """Say what a run is waiting for just now."""
    if run.status == Status.QUEUED:
        return f"It has been sent, and no {run.backend} worker has started it."
    if run.due_at > (now := clock.now()):
        return f"It is due at {local_time(run.due_at)}."
    if stoppage := Nodes(now).stoppage_until(now, run.queue):
        return str(stoppage)
    ahead = rows(Run).filter(entry=entry.pk, status__in=UNFINISHED).exclude(lane=BLOCKED_LANE)
    if run.lane == BLOCKED_LANE and (first := ahead.values_list("id", flat=True).first()):
        return sentences(f"It waits for run {first} of this entry to end", _if_stuck(entry, first))
    if not (nodes := Coverage.read()):
        return "No node is alive."
    return nodes.queue_problem(run.job, run.queue) or run.reason or Wait.SLOT


def _waited_for(entry: Entry, run: Run) -> str:
    """Say what kept a run from starting when it was due, if the log tells."""
    nodes, stretch = Nodes(run.due_at), timing_at(entry, run.scheduled_for)
    if stretch and stretch.timing.state == State.BROKEN:
        return "The entry was broken when it fell due."
    causes = [nodes.absence(stretch, run.queue) if stretch else ""]
    if run.blocked_by:
        causes.append(f"It waited for run {run.blocked_by} of this entry")
    stoppage = nodes.stoppage_until(run.started_at or run.finished_at or run.due_at, run.queue)
    is_caught_up = run.is_patient and not run.parent_run
    in_turn = "It was caught up, in turn, after a delay." if is_caught_up else ""
    return sentences(*causes, stoppage) or in_turn
