"""Finds, among any number of entries, the missed occurrences that nobody has made up for."""

import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import reduce
from typing import Any, NamedTuple

from django.db.models import Count, Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Coalesce

from django_periodic import clock
from django_periodic.core.statuses import Status, Trigger
from django_periodic.explaining.occurrences import History, Result, Results, RunFacts, with_runs
from django_periodic.explaining.past import LONG_AGO
from django_periodic.explaining.without_run import IS_MISSED
from django_periodic.models import Entry, Run
from django_periodic.store.database.sql import Among, rows

#: The most occurrences that are looked at for one entry, and for all of them together.
MOST_OF_EACH, MOST_IN_ALL = 1000, 10_000
_MOST_RECORDS = 5000
_HAS_EXPIRED = Q(trigger=Trigger.SCHEDULE, status=Status.EXPIRED, retry_of=None, parent_run=None)
_NEVER_BEGAN = Q(status__in=(Status.REVOKED, Status.EXPIRED, Status.SKIPPED), started_at=None)


class Missed(NamedTuple):
    entry: Entry
    #: Oldest first.
    occurrences: list[datetime]
    #: If there were too many to look at, the time of the first that may have been missed.
    earlier_from: datetime | None


def find_missed(entries: QuerySet[Any], most: int) -> tuple[list[Missed], bool]:
    """Return what up to `most` of these entries have missed, and whether others may have too.

    Those that no backfill has touched come first, and of them the ones that missed last.
    """
    newest = _records(entries).order_by("-id").values_list("entry", flat=True)
    halves = (newest.filter(~_is_touched()), newest.filter(_is_touched()))
    sample = [pk for half in halves for pk in half[:_MOST_RECORDS]]
    ids = list(dict.fromkeys(sample))
    stored = {entry.pk: entry for entry in rows(Entry, ids[:most])}
    histories = History.of_each([stored[pk] for pk in ids[:most] if pk in stored])
    own = rows(Run).filter(_is_record(), Among("entry", stored))
    by_entry = _by_entry(own.order_by("-id")[: _MOST_RECORDS + MOST_IN_ALL])
    covered = dict(_covered(histories, by_entry))
    repeats = _by_entry(_repeats(covered))
    found = []
    for entry, occurrences in covered.items():
        results = with_runs(occurrences, [*by_entry[entry.pk], *repeats[entry.pk]])
        if missed := [at for at in occurrences if results[at] == Result.MISSED]:
            first = min(record.scheduled_for for record in by_entry[entry.pk])
            found.append(Missed(entry, missed, first if first < min(occurrences) else None))
    # If the last one that was looked at has been made up for, those after it have had a backfill.
    is_cut = len(covered) < len(ids) or len(sample) >= _MOST_RECORDS
    return found, is_cut and bool(found) and found[-1].entry == next(reversed(covered))


def count_missed_members(entries: QuerySet[Any]) -> dict[str, int]:
    """Count each family's members among `entries` with a gap that no backfill has touched."""
    records = _records(entries).filter(~_is_touched(), entry__family__isnull=False)
    counts = records.values_list("entry__family").annotate(members=Count("entry", distinct=True))
    return dict(counts.order_by("entry__family"))


def _is_record() -> Q:
    """Match the runs whose result is MISSED."""
    return (IS_MISSED | _HAS_EXPIRED) & Q(scheduled_for__range=(LONG_AGO, clock.now()))


def _records(entries: QuerySet[Any]) -> QuerySet[Any]:
    records = rows(Run).filter(_is_record(), status__in=(Status.SKIPPED, Status.EXPIRED))
    if entries.query.has_filters():
        records = records.filter(entry__in=entries.order_by().values("pk"))
    return records.filter(entry__retired=False)


def _is_touched() -> Exists:
    """Match the records with a backfill, or a run again, somewhere in the time that they cover."""
    repeats = rows(Run).filter(
        ~_NEVER_BEGAN,
        Q(trigger=Trigger.BACKFILL) | Q(scheduled_for=OuterRef("scheduled_for")),
        trigger__in=(Trigger.BACKFILL, Trigger.MANUAL),
        entry=OuterRef("entry"),
        scheduled_for__gte=OuterRef("scheduled_for"),
        scheduled_for__lte=Coalesce(OuterRef("covers_until"), OuterRef("scheduled_for")),
    )
    return Exists(repeats)


def _by_entry(runs: QuerySet[Any]) -> dict[int, list[RunFacts]]:
    found = defaultdict(list)
    for run in RunFacts.read(runs):
        found[run.entry].append(run)
    return found


def _covered(
    histories: Sequence[History], records: dict[int, list[RunFacts]]
) -> Iterator[tuple[Entry, Results]]:
    """Yield the newest occurrences that each entry's records cover, until there are enough."""
    left = MOST_IN_ALL
    for history in histories:
        found: Results = {}
        for record in records[history.entry.pk]:
            if (most := MOST_OF_EACH - len(found)) <= 0:
                break
            first, last = record.scheduled_for, record.covers_until
            own = history.occurrences(first, last, most) if last else {}
            found |= own if len(own) == most else {first: Result.UNKNOWN} | own
        if (left := left - len(found)) < 0:
            return
        if found:
            yield history.entry, dict(sorted(found.items()))


def _repeats(covered: dict[Entry, Results]) -> QuerySet[Any]:
    """Return the runs that people have added within the time that each entry's records cover."""
    spans = defaultdict(list)
    for entry, occurrences in covered.items():
        spans[min(occurrences), max(occurrences)].append(entry.pk)
    ranges = (Q(entry__in=ids, scheduled_for__range=span) for span, ids in spans.items())
    # The -1 keeps the number of queries fixed.
    runs = rows(Run).filter(reduce(operator.or_, ranges, Q(entry=-1)))
    return runs.exclude(trigger=Trigger.SCHEDULE)
