from datetime import UTC, datetime, timedelta

from django_periodic.core.policies import Policy
from django_periodic.engine.runs import RunRecord

NOW, SECOND = datetime(2027, 1, 4, tzinfo=UTC), timedelta(seconds=1)


def make_run(pk=1, job="a", due=0, *, policy=None, **fields):
    """A pending run that is due so many seconds from now. With an `entry_id` it is scheduled."""
    at, trigger = NOW + due * SECOND, "schedule" if "entry_id" in fields else "call"
    fields = {"trigger": trigger, "policy": Policy(**policy or {}), **fields}
    return RunRecord(job, [], {}, scheduled_for=at, due_at=at, id=pk, **fields)
