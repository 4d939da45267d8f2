"""The one definition of each trouble that is no state of an entry, and the counts of them all.

Alerts, `periodic health`, the metrics and the overview all ask here. Each query uses an index.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.db.models import (
    BooleanField,
    Case,
    Count,
    Exists,
    Min,
    OuterRef,
    Q,
    QuerySet,
    Subquery,
    When,
)
from django.db.models.functions import Coalesce

from django_periodic.core.backends import BACKENDS
from django_periodic.core.conf import Settings
from django_periodic.core.discovery import all_jobs
from django_periodic.core.policies import Policy
from django_periodic.core.statuses import FAILURES, UNDER_WAY, Status, Trigger
from django_periodic.models import Entry, Family, Incident, Node, Run, states
from django_periodic.models.alerts import AlertKind, FamilyIncident
from django_periodic.models.cut_off import is_cut_off
from django_periodic.models.node import names_in, queues_in
from django_periodic.models.records import LIMITED_BELOW
from django_periodic.models.run import LAST_TO_RUN_FIRST
from django_periodic.store.database import polling, runs
from django_periodic.store.database.sql import on_indexes, rows

#: A count stops here, so that it is as quick on a million rows.
MOST_COUNTED = 10_000
#: By default a run is stuck once it has blocked this many occurrences, or one for this long.
_BLOCKED_OCCURRENCES, _BLOCKED_FOR = 3, timedelta(hours=1)


class StuckRun(NamedTuple):
    id: int
    entry_id: int | None
    job: str
    owner: int | None
    #: When it started. For one that a remote worker has not started, when it was due.
    since: datetime


def runs_under_way() -> QuerySet[Any]:
    return rows(Run).filter(status__in=UNDER_WAY)


def stuck_runs(
    now: datetime, overdue_after: timedelta, entry_ids: Collection[int] | None = None
) -> list[StuckRun]:
    """Return the runs that are stuck as of `now`, the oldest first."""
    blocked = rows(Run).filter(
        entry=OuterRef("entry"),
        blocked_by=OuterRef("pk"),
        trigger=Trigger.SCHEDULE,
        due_at__gte=OuterRef("since"),
        due_at__lte=now,
    )
    has_blocked = Exists(blocked[_BLOCKED_OCCURRENCES - 1 :]) | Exists(
        blocked.filter(due_at__lte=now - _BLOCKED_FOR)
    )
    # It stays stuck once that has been announced, since the runs that it blocked may be pruned.
    announced = rows(Incident).filter(
        kind__in=[AlertKind.STUCK, FamilyIncident.STUCK], run_id=OuterRef("pk")
    )
    is_announced = Exists(announced.filter(occurred_at__gte=OuterRef("since")))
    # One that holds a concurrency key blocks the runs of other entries, and calls, too.
    in_line = runs.pending().filter(
        concurrency_key=OuterRef("concurrency_key"),
        lane__lt=LIMITED_BELOW,
        due_at__lte=now - _BLOCKED_FOR,
    )
    has_held_key = Q(concurrency_key__isnull=False, since__lte=now - _BLOCKED_FOR)
    is_blocking = Case(
        When(since__gt=now - overdue_after, then=False),
        When(has_held_key & Exists(in_line), then=True),
        When(entry=None, then=False),
        default=has_blocked | is_announced,
        output_field=BooleanField(),
    )
    candidates = runs_under_way().alias(since=Coalesce("progressed_at", "started_at", "due_at"))
    candidates = candidates.annotate(is_blocking=is_blocking)
    if entry_ids is not None:
        candidates = candidates.filter(entry__in=[-1, *entry_ids])
    columns = (
        "id",
        "entry",
        "job",
        "owner",
        "started_at",
        "due_at",
        "progressed_at",
        "policy",
        "is_blocking",
    )
    with on_indexes():
        found = list(
            candidates.filter(Q(status=Status.RUNNING) | Q(is_blocking=True)).values_list(*columns)
        )
    stuck = []
    for pk, entry_id, job, owner, started_at, due_at, progressed_at, policy, blocks in found:
        limit = Policy.from_json(policy).stuck_after
        if now - (progressed_at or started_at) >= limit if limit and started_at else blocks:
            stuck.append(StuckRun(pk, entry_id, job, owner, started_at or due_at))
    return sorted(stuck, key=lambda run: run.since)


def families_of(stuck: Iterable[StuckRun]) -> dict[int | None, str]:
    """Return the family of each of these runs' entries that has one, by the entry's primary key."""
    entries = rows(Entry, (run.entry_id for run in stuck))
    return dict(entries.exclude(family=None).values_list("id", "family"))


class Calls(NamedTuple):
    """The one-off calls of one job that are in the same trouble."""

    job: str
    number: int
    #: One of them.
    run_id: int | None
    #: Set if they are stranded because no node serves this queue.
    queue: str = ""


def stranded_calls(cutoff: datetime, own: Settings | None = None) -> list[Calls]:
    """Return the calls that were due before the cutoff, and that no live node can start.

    A node passes its `own` settings. With no node at all, no call counts as stranded.
    """
    known = list(Node.objects.alive().values_list("jobs", "backends", "queues"))
    known += [(list(all_jobs()), [], own.queues)] if own else []
    backends = names_in(backends for _, backends, _ in known) | BACKENDS.keys()
    nodes = [(names_in([jobs]), queues_in([queues])) for jobs, _, queues in known]
    lanes: dict[str, list[int]] = {}
    unserved = {}
    for head in polling.lane_heads(cutoff) if known else ():
        serving = [jobs for jobs, queues in nodes if queues.has(head.policy.queue)]
        if not any(head.job in jobs for jobs in serving) or head.policy.backend not in backends:
            lanes.setdefault(head.job, []).append(head.lane)
            unserved[head.job] = "" if serving else head.policy.queue
    found = []
    for job, numbers in sorted(lanes.items()):
        calls = runs.pending().filter(lane__in=numbers, due_at__lt=cutoff, trigger=Trigger.CALL)
        if ids := list(calls.values_list("id", flat=True)[:MOST_COUNTED]):
            found.append(Calls(job, len(ids), min(ids), unserved[job]))
    return found


def cut_off_calls() -> list[Calls]:
    """Return the calls of each job that were running on a node which has died."""
    calls = rows(Run).filter(is_cut_off(), entry=None).order_by("job")
    return [Calls(*row) for row in calls.values_list("job").annotate(Count("id"), Min("id"))]


def failed_calls() -> list[Calls]:
    """Return the calls that have failed for good, of each job whose calls have yet to recover."""
    counts: Counter[str] = Counter()
    latest = {}
    incidents = rows(Incident).filter(kind=AlertKind.CALL_FAILED).order_by("id")
    for job, count, run_id in incidents.values_list("job", "count", "run_id")[:MOST_COUNTED]:
        counts[job] += max(count, 1)
        latest[job] = run_id
    return [Calls(job, count, latest[job]) for job, count in sorted(counts.items())]


def lately_retired() -> QuerySet[Any]:
    """Return the incidents of the entries that were retired within KEEP_RUNS, and still are."""
    is_retired = Exists(rows(Entry).filter(pk=OuterRef("entry_id"), retired=True))
    return rows(Incident).filter(is_retired, kind=AlertKind.RETIRED)


def latest_failures(entry_ids: Collection[int]) -> dict[int | None, Run]:
    """Return each of these entries' failure that ran last, by the entry's primary key."""
    failures = Run.objects.filter(entry=OuterRef("pk"), status__in=FAILURES)
    newest = Subquery(failures.order_by(*LAST_TO_RUN_FIRST).values("pk")[:1])
    found = rows(Entry).filter(pk__in=entry_ids).values_list(newest, flat=True)
    # As a list: MySQL takes no LIMIT inside IN. The -1 keeps the number of queries fixed.
    latest = rows(Run).filter(pk__in=[-1, *filter(None, found)])
    return {run.entry_id: run for run in latest.defer("output", "result")}


@dataclass(frozen=True)
class ProblemCounts:
    """The numbers of entries and runs that need attention, each capped at `MOST_COUNTED`."""

    failing: int
    broken: int
    overdue: int
    retired: int
    #: Runs that are stuck, and runs that are due and have not started.
    stuck: int
    waiting: int
    calls_failed: int
    calls_stranded: int
    #: Families whose last refresh failed.
    refreshes_failed: int


def count_problems(now: datetime, overdue_after: timedelta) -> ProblemCounts:
    cutoff = now - overdue_after
    return ProblemCounts(
        failing=_count(rows(Entry).filter(states.FAILING)),
        broken=_count(rows(Entry).filter(states.BROKEN)),
        overdue=_count(*map(rows(Entry).filter, states.overdue_by_index(cutoff))),
        retired=_count(lately_retired(), rows(Family).filter(retired=True)),
        stuck=min(len(stuck_runs(now, overdue_after)), MOST_COUNTED),
        waiting=_count(runs.pending().filter(due_at__lte=now)),
        calls_failed=min(sum(calls.number for calls in failed_calls()), MOST_COUNTED),
        calls_stranded=min(sum(calls.number for calls in stranded_calls(cutoff)), MOST_COUNTED),
        refreshes_failed=_count(rows(Family).exclude(error="")),
    )


def _count(*lookups: QuerySet[Any]) -> int:
    return min(sum(lookup.values("id")[:MOST_COUNTED].count() for lookup in lookups), MOST_COUNTED)
