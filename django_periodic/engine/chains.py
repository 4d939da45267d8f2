"""Decides what the end of a run means for the entries that run after its entry."""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django_periodic.core.discovery import all_jobs
from django_periodic.core.policies import Overlap, Policy
from django_periodic.core.statuses import Status, Trigger
from django_periodic.core.validation import validate_entry
from django_periodic.core.wording import sentences, show
from django_periodic.engine.runs import Outcome, RunRecord, Stage, new_run


class Dependent(NamedTuple):
    """An entry whose schedule is "after" another. All but `fields` are columns of `Entry`."""

    fields: dict[str, Any]
    id: int
    parent_id: int
    error: str
    delay_ms: int
    planned_policy: Any


def cause_of_stop(outcome: Outcome) -> str:
    """Say why a chain stops at this run. It is empty if the run has succeeded."""
    if outcome.status == Status.SUCCEEDED:
        return ""
    run = outcome.run
    ending = f"Run {run.id} of {show(run.name)}, earlier in its chain, ended {outcome.status}"
    return sentences(ending, outcome.cause)


def run_after(parent: RunRecord, cause: str, entry: Dependent, now: datetime) -> RunRecord | None:
    """Return the dependent's run, which is `skipped` if there is a cause for the chain to stop.

    There is none for an occurrence outside the dependent's own start and end.
    """
    values, problems = validate_entry(entry.fields)
    at, name = parent.scheduled_for, values["name"]
    if not (values["starts_at"] or at) <= at <= (values["ends_at"] or at):
        return None
    # The planner would have marked it broken if no node knew its job.
    if (job := all_jobs().get(values["job"])) is None:
        problems.pop("job", None)
    if not values["enabled"]:
        cause = cause or f"The entry {show(name)} was paused."
    if problem := entry.error or " ".join(problems.values()):
        cause = cause or sentences(f"The entry {show(name)} was broken", problem)
    policy = job.policy(values) if job else Policy.from_json(entry.planned_policy)
    # Each success is owed a run, so it waits its turn unless an overlap policy says otherwise.
    has_overlap = values["overlap"] or (job and "overlap" in job.defaults)
    run = new_run(
        entry_id=entry.id,
        entry_name=name,
        job=values["job"],
        args=values["args"],
        kwargs=values["kwargs"],
        policy=policy,
        trigger=parent.trigger,
        scheduled_for=at,
        due_at=now + timedelta(milliseconds=0 if cause else entry.delay_ms),
        parent_run=parent.id,
        waits_on_overlap=parent.trigger == Trigger.BACKFILL
        or (policy.overlap == Overlap.SKIP and not has_overlap),
        stage=Stage.NEW,
    )
    return run.with_status(Status.SKIPPED, finished_at=now, reason=cause) if cause else run
