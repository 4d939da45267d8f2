"""What a remote worker writes when it starts a run."""

from datetime import datetime, timedelta

from django.db.models import Q

from django_periodic.core.statuses import UNDER_WAY, Status
from django_periodic.engine.limits import key_of
from django_periodic.engine.runs import RunRecord, may_become
from django_periodic.models import Run
from django_periodic.models.guards import unindexed
from django_periodic.models.records import lane_of
from django_periodic.store.database import runs
from django_periodic.store.database.sql import rows

#: How long past its timeout a worker has to say so.
_TIME_TO_REPORT = timedelta(minutes=1)

#: A message that comes after we gave up on it is still good, unless a retry took its place.
_STILL_WANTED = Q(status=Status.QUEUED) | Q(status=Status.LOST, started_at=None, is_retried=False)
_NOT_STARTED = Q(
    status__in=[status for status in Status if may_become(status, Status.RUNNING)], started_at=None
)


def claim(run_id: int, worker: str, now: datetime, patience: timedelta) -> RunRecord | None:
    """Start one of our jobs. Of any number of deliveries of its message, one gets the run."""
    is_fresh = Q(expires_at=None) | Q(expires_at__gte=now)
    return _start(Q(id=run_id), _STILL_WANTED & is_fresh, worker, now, patience)


def note_start(
    run: Q, remote_id: str, worker: str, now: datetime, patience: timedelta
) -> RunRecord | None:
    """Record that a worker has started its own task, which it does not ask us about.

    It may start a lost one again, if its broker gives the message to another worker.
    """
    is_lost = Q(status=Status.LOST, remote_id=remote_id)
    return _start(run, _NOT_STARTED | is_lost, worker, now, patience)


def _start(run: Q, guard: Q, worker: str, now: datetime, patience: timedelta) -> RunRecord | None:
    if (found := _first(run & guard)) is None:
        return None
    timeout = found.policy.timeout
    started = {"started_at": now, "finished_at": None, "reason": "", "node": worker, "owner": None}
    report_by = now + (timeout + _TIME_TO_REPORT if timeout else patience)
    # One that had been given up on takes a slot of its key again, even if there is none free.
    key = (
        {"concurrency_key": key_of(found), "lane": lane_of(found.job, found.policy)}
        if found.policy.limit
        else {}
    )
    unchanged = rows(Run).filter(unindexed(guard), id=found.id)
    is_ours = unchanged.update(
        status=Status.RUNNING, report_by=report_by, progressed_at=None, **started, **key
    )
    return found.with_status(Status.RUNNING, **started) if is_ours else None


def extend_deadline(run: RunRecord, until: datetime) -> None:
    """Give a worker more time to report, since its run is making progress."""
    if not run.policy.timeout:
        rows(Run, [run.id]).filter(unindexed(status=Status.RUNNING)).update(report_by=until)


def _first(run: Q) -> RunRecord | None:
    return next(iter(runs.load(rows(Run).filter(run).values_list("id", flat=True)[:1])), None)


def find_open(run: Q) -> RunRecord | None:
    """Return this run if a remote worker has it, or is yet to get it."""
    return _first(run & Q(status__in=UNDER_WAY))


def set_remote_id(run_id: int, remote_id: str) -> None:
    rows(Run).filter(id=run_id).update(remote_id=remote_id)


def is_being_sent(names: tuple[str, ...]) -> bool:
    """Whether a node has sent a run of this job, or is about to, and not yet said so."""
    return rows(Run).filter(owner__isnull=False, status=Status.QUEUED, job__in=names).exists()


def is_called_off(remote_id: str) -> bool:
    unwanted = Q(status__in=(Status.REVOKED, Status.EXPIRED), started_at=None)
    return rows(Run).filter(unwanted, remote_id=remote_id).exists()


def is_cancelled(run_id: int) -> bool:
    return rows(Run).filter(id=run_id, cancel_requested=True).exists()
