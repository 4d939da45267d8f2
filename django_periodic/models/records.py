"""Translates between the engine's `RunRecord` and a row of `Run`.

A row's `lane` encodes the record's stage, in a way that nodes of every release read. Pending runs
with the same job, backend, priority and queue wait for the same things, and share an even number,
so a poll need only look at the first of them. New runs are in the odd lane above it, and blocked
runs are in lane 0, from which nothing starts.

The lanes of runs with a concurrency key are negative, so the first release leaves them alone, and
an ended run in such a lane shows that a slot has come free. Those that wait in line for their key
are below `LIMITED_BELOW`, where no poll looks, in one lane for each priority, the highest first.
"""

import functools
from collections.abc import Sequence
from typing import Any

from django_periodic.core.policies import Policy
from django_periodic.core.queues import DEFAULT_QUEUE
from django_periodic.engine.planning import stable_number
from django_periodic.engine.runs import RunRecord, Stage
from django_periodic.models.edits import LATER_FIELDS

BLOCKED_LANE = 0
LIMITED_BELOW = -(2**62)
#: Where an ended run goes once its key's slot has been passed on.
RELEASED_LANE = 1

_RENAMED = {"is_scheduled": "is_claim", "waits_on_overlap": "is_patient", "stage": "lane"}
#: The columns from which `record_of` reads a record.
RECORD_COLUMNS = tuple(_RENAMED.get(name, name) for name in RunRecord._fields[:-1])
#: The columns that `row_of` gives.
ROW_COLUMNS = (
    *RECORD_COLUMNS,
    "backend",
    "priority",
    "queue",
    "output",
    "error",
    "cancel_requested",
)


@functools.lru_cache(maxsize=4096)
def plain_lane(job: str, backend: str, priority: int, later_policies: str = "") -> int:
    later = "".join(f" {name}" for name in sorted(later_policies.split()))
    return (stable_number(f"{backend} {priority} {job}{later}") | 3) - 1


def lane_of(job: str, policy: Policy, stage: Stage = Stage.READY) -> int:
    """Return a run's lane. Later policies get lanes of their own, which older nodes pass over."""
    if stage == Stage.BLOCKED:
        return BLOCKED_LANE
    if stage == Stage.LIMITED:
        return LIMITED_BELOW - 2**31 - policy.priority
    later = "" if policy.queue == DEFAULT_QUEUE else f"queue={stable_number(policy.queue)}"
    for name in policy.as_json:
        later += f" {name}" if name in LATER_FIELDS or name in policy.unknown else ""
    lane = plain_lane(job, policy.backend, policy.priority, later)
    return (-(lane >> 2 | 3) - 1 if policy.limit else lane) + (stage == Stage.NEW)


def stage_of(lane: int, job: str, policy: Policy) -> Stage:
    """Return a run's stage. One that raw SQL has left in a wrong lane is new, and so is moved."""
    if lane == BLOCKED_LANE:
        return Stage.BLOCKED
    if policy.limit and lane == lane_of(job, policy, Stage.LIMITED):
        return Stage.LIMITED
    return Stage.READY if lane == lane_of(job, policy) else Stage.NEW


def is_from_later_release(lane: int, job: str, policy: Policy) -> bool:
    """Whether a lane was made for policies that this release does not know."""
    shared = plain_lane(job, policy.backend, policy.priority)
    return bool(policy.unknown) and lane not in (shared, shared + 1)


def record_of(row: Sequence[Any], policy: Policy) -> RunRecord:
    """Return the record for a row of `RECORD_COLUMNS`, whose policy the caller has parsed."""
    return RunRecord._make((*row[:-2], policy, stage_of(row[-1], row[0], policy), None))


def row_of(run: RunRecord) -> tuple[Any, ...]:
    """Return the values of `ROW_COLUMNS` for a run that has not been carried out."""
    policy, lane = run.policy, lane_of(run.job, run.policy, run.stage)
    return (
        *run[:-3],
        policy.as_json,
        lane,
        policy.backend,
        policy.priority,
        policy.queue,
        "",
        "",
        False,
    )


def columns_of(run: RunRecord) -> dict[str, Any]:
    """Return the keyword arguments for a new `Run`."""
    return dict(zip(ROW_COLUMNS, row_of(run), strict=True)) | {"id": None}
