"""Sorts the lanes of pending runs into those that can start something now, and the rest."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

from django_periodic.core.conf import get_settings
from django_periodic.core.discovery import all_jobs
from django_periodic.core.tickets import is_arrivals_lane
from django_periodic.core.wording import show
from django_periodic.store import outlook, runs, tokens
from django_periodic.store.outlook import Lane
from django_periodic.worker.gate import Moment, token_time
from django_periodic.worker.worker import Worker

_ARRIVALS_AT_ONCE = 500


@dataclass
class Survey:
    #: Most urgent first, each with how many of its runs could start.
    open: list[tuple[Lane, int]] = field(default_factory=list)
    #: When the others open, for those that wait for a time.
    instants: list[datetime] = field(default_factory=list)
    #: Whether any due run waits for something that will come by itself.
    has_due_runs: bool = False


def survey_lanes(moment: Moment, worker: Worker, foreign_jobs: Collection[str]) -> Survey:
    jobs, rooms, survey = all_jobs(), worker.rooms(), Survey()
    lanes = []
    for lane in outlook.lanes():
        if lane.job in jobs:
            lanes.append(lane)
        elif lane.job not in foreign_jobs and lane.due_at <= moment.now:
            _deal_with_unknown_job(lane, moment.now)
    ready_at = tokens.peek({lane.job for lane in lanes if jobs[lane.job].spacing})
    for lane in sorted(lanes, key=lambda lane: (-lane.priority, lane.due_at)):
        job = jobs[lane.job]
        if lane.due_at > moment.horizon:
            survey.instants.append(lane.due_at)
            worker.warm_up(job, lane.backend)
            continue
        room = rooms.get(job, lane.backend)
        survey.has_due_runs |= not room.problem
        if is_arrivals_lane(lane.lane):
            survey.open.append((lane, _ARRIVALS_AT_ONCE))
            continue
        capacity = room.capacity_when_drained(job.name) + room.growth
        if job.spacing:
            if (token_at := token_time(ready_at.get(job.name), job.spacing, moment.now)) > max(
                moment
            ):
                survey.instants.append(token_at)
                continue
            capacity = min(capacity, (max(moment) - token_at) // job.spacing + 1)
        if capacity:
            survey.open.append((lane, capacity))
        elif room.problem:
            runs.explain_wait(lane.lane, moment.now, room.problem)
        elif lane.due_at <= moment.now:
            worker.note_waiting({(lane.job, lane.backend): 1})
    return survey


def _deal_with_unknown_job(lane: Lane, now: datetime) -> None:
    """A call waits for code that knows its job. An entry's run would hold up the later ones."""
    reason = f"No live node knows the job {show(lane.job)}."
    runs.explain_wait(lane.lane, now, reason)
    if lane.due_at < (cutoff := now - get_settings().overdue_after):
        runs.skip_those_of_entries(lane.lane, cutoff, now, reason)
