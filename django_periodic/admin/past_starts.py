"""Reads which entries started runs in each quarter of an hour, and what has been pruned."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Case, Count, Min, OuterRef, Q, QuerySet, Subquery, Value, When

from django_periodic import clock
from django_periodic.core.conf import get_settings
from django_periodic.core.statuses import FAILURES, Status
from django_periodic.models import Entry, Run
from django_periodic.models.cut_off import is_cut_off
from django_periodic.models.readable import Readable
from django_periodic.models.run import RAN_AT
from django_periodic.store.database.quarters import QuarterOf, quarter_of, start_of
from django_periodic.store.database.sql import rows

#: The most runs that the database groups. Beyond them only the failures are read.
MOST_RUNS = 200_000
#: The most groups that one query returns.
MOST_MARKS = 30_000
_NEVER_STARTED = (Status.SKIPPED, Status.EXPIRED, Status.REVOKED)


class Starts(NamedTuple):
    """The runs of one entry, one family or one job's calls in one quarter of an hour."""

    quarter: int
    family: str | None
    entry_name: str
    job: str
    #: One of their entries.
    entry_id: int | None
    runs: int
    started: int
    failed: int

    @property
    def name(self) -> str:
        return self.family or self.entry_name or self.job


@dataclass(frozen=True, kw_only=True)
class PastStarts:
    starts: list[Starts]
    #: Set if there were too many runs to read them all. Before this time only failures were read.
    sampled_from: datetime | None
    #: By name, the time before which runs have been pruned, or may have been.
    kept_from: dict[str, datetime]


def past_starts(since: datetime) -> PastStarts:
    """Return the starts from this time on. The database groups them, so a busy day costs little."""
    ended = rows(Run).filter(finished_at__gte=since)
    times = ended.order_by("-finished_at").values_list(Readable("finished_at"), flat=True)
    sampled_from = next(iter(times[MOST_RUNS : MOST_RUNS + 1]), None)
    found = _grouped(rows(Run).filter(finished_at__gte=sampled_from or since), since)
    if len(found) == MOST_MARKS:
        sampled_from = start_of(found[-1].quarter + 1)
    kept_from = _kept_from(found, since)
    found += _grouped(rows(Run).filter(status=Status.RUNNING), since, is_failure=is_cut_off())
    if sampled_from:
        found += _grouped(ended.filter(status__in=FAILURES), since)
    return PastStarts(starts=found, sampled_from=sampled_from, kept_from=kept_from)


def _grouped(runs: QuerySet[Any], since: datetime, is_failure: Q | None = None) -> list[Starts]:
    runs = runs.alias(at=RAN_AT).filter(at__range=(since, start_of(quarter_of(clock.now()) + 2)))
    is_single = Q(entry__family=None)
    groups = runs.annotate(
        quarter=QuarterOf("at"),
        single=Case(When(is_single, then="entry_name"), default=Value("")),
    ).values_list("quarter", "entry__family", "single", "job")
    totals = groups.annotate(
        Min("entry"),
        runs=Count("id"),
        started=Count("id", filter=Q(started_at__isnull=False) | ~Q(status__in=_NEVER_STARTED)),
        failed=Count("id", filter=is_failure or Q(status__in=FAILURES)),
    )
    names = ("quarter", "entry__family", "single", "job", "entry__min", "runs", "started", "failed")
    found = totals.values_list(*names).order_by("-quarter")[:MOST_MARKS]
    return [Starts(*row) for row in found if row[0]]  # a time that raw SQL has spoiled has none


def _kept_from(found: list[Starts], since: datetime) -> dict[str, datetime]:
    """Find the entries whose history is full, and ends within the timeline.

    One member stands for a family. A history that is yet to be pruned reaches further back.
    """
    keep, counts = get_settings().keep_runs_per_entry, Counter[str]()
    keys: dict[str, int | None] = {}
    first_success: dict[str, int] = {}
    for each in found:  # the newest come first
        counts[each.name] += each.runs
        keys.setdefault(each.name, each.entry_id)
        if each.started > each.failed:
            first_success[each.name] = each.quarter
    busy = {keys[name]: name for name, count in counts.items() if 2 * count >= keep}
    history = Run.objects.filter(entry=OuterRef("pk"), scheduled_for__range=(since, clock.now()))
    oldest = Subquery(history.order_by("-scheduled_for").values("scheduled_for")[keep - 1 : keep])
    kept_from = {}
    for key, quarter in rows(Entry, busy).values_list("pk", QuarterOf(oldest)):
        if quarter:
            kept_from[busy[key]] = start_of(min(quarter, first_success.get(busy[key], quarter)))
    return {name: at for name, at in kept_from.items() if at > since}
