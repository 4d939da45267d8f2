"""The one definition of what became of each of an entry's past occurrences.

The admin's calendar, its overview and every backfill of what did not succeed all ask here.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.db.models import Count, Max, Min, OuterRef, Q, QuerySet, Subquery, TextChoices
from django.utils.translation import gettext_lazy as _

from django_periodic import clock
from django_periodic.core.conf import get_settings
from django_periodic.core.statuses import FAILURES, UNFINISHED, Status, Trigger
from django_periodic.engine.planning import JUST_BEFORE
from django_periodic.explaining.past import LONG_AGO, present_timing, timing_at
from django_periodic.models import Entry, Period, Run
from django_periodic.models.calendar import Calendars, find_calendars
from django_periodic.models.readable import Readable
from django_periodic.models.states import State
from django_periodic.models.timing import Timing
from django_periodic.store.database.sql import Among, rows

#: How many changes of timing are read at once. The time before them counts as unknown.
_MOST_PERIODS = 2000
#: Pruning by count takes all the runs of an occurrence, so it may leave this many under the limit.
_MOST_RUNS_OF_AN_OCCURRENCE = 20
_LONGEST_JITTER_MS = 2**39


class Result(TextChoices):
    """What became of an occurrence. It has the first of these that applies."""

    SUCCEEDED = "succeeded", _("succeeded")
    #: A run of it is unfinished, or a node has yet to get to it.
    PENDING = "pending", _("waiting or running")
    FAILED = "failed", _("failed")
    #: No node got to it in time, so that `catch_up` left it out or its run expired.
    MISSED = "missed", _("missed")
    SKIPPED = "skipped", _("skipped or revoked")
    PAUSED = "paused", _("paused or retired")
    BEFORE_ENTRY = "before_entry", _("before the entry existed")
    #: Its history has been pruned.
    UNKNOWN = "unknown", _("unknown")


DID_NOT_SUCCEED = (Result.FAILED, Result.MISSED, Result.SKIPPED)
_RANKS = {result: rank for rank, result in enumerate(Result)}
#: Each occurrence with its result, oldest first.
Results = dict[datetime, Result]


class RunFacts(NamedTuple):
    """The columns of a run that tell what became of its occurrence."""

    id: int
    entry: int
    trigger: str
    status: str
    scheduled_for: datetime
    covers_until: datetime | None
    started_at: datetime | None
    is_claim: bool | None
    retry_of: int | None
    parent_run: int | None

    @classmethod
    def read(cls, runs: QuerySet[Any]) -> list["RunFacts"]:
        return list(map(cls._make, runs.values_list(*cls._fields)))

    @property
    def is_scheduled(self) -> bool:
        return self.trigger == Trigger.SCHEDULE and not self.parent_run

    @property
    def result(self) -> Result:
        is_skipped_by_job = self.status == Status.SKIPPED and self.started_at
        if self.status in (Status.SUCCEEDED, Status.SENT) or is_skipped_by_job:
            return Result.SUCCEEDED
        if self.status in UNFINISHED:
            return Result.PENDING
        if self.status in FAILURES or self.started_at:
            return Result.FAILED
        if not self.is_scheduled or self.retry_of:
            return Result.UNKNOWN  # a repeat that never began says nothing of the runs before it
        is_record = self.status == Status.SKIPPED and not self.is_claim
        return Result.MISSED if is_record or self.status == Status.EXPIRED else Result.SKIPPED


class History:
    """An entry with its log of changes, from which its past occurrences are worked out."""

    def __init__(self, entry: Entry, log: Sequence[Period], calendars: Calendars) -> None:
        self.entry, self._log, self._calendars = entry, log, calendars

    @classmethod
    def of_each(cls, entries: Sequence[Entry]) -> list["History"]:
        """Read the logs of any number of entries in one query, and their calendars in another."""
        logs, names = defaultdict(list), {entry.calendar for entry in entries}
        periods = rows(Period).filter(Among("entry_id", (entry.pk for entry in entries)))
        for period in periods.order_by("-id")[:_MOST_PERIODS]:
            logs[period.entry_id].append(period)
            names.add(Timing.from_json(period.details).calendar)
        names.update(Timing.from_json(entry.logged_timing).calendar for entry in entries)
        calendars = find_calendars(names)
        return [cls(entry, logs[entry.pk], calendars) for entry in entries]

    @classmethod
    def of(cls, entry: Entry) -> "History":
        return cls.of_each([entry])[0]

    def occurrences(self, start: datetime, end: datetime, most: int) -> Results:
        """Return the newest `most` occurrences of a range, by the schedule that each time had.

        Their results are those that hold if no run says otherwise. It makes no query.
        """
        newest_first: list[tuple[datetime, Result]] = []
        for timing, first, last, result in self._stretches(start, min(end, clock.now())):
            if parsed := timing.parsed(self._calendars):
                schedule, ends_at = parsed
                found = schedule.latest(first, min(last, ends_at or last), most - len(newest_first))
                newest_first += ((at, result) for at in reversed(found))
            if len(newest_first) >= most:
                break
        results, owed_from = dict(reversed(newest_first)), self._owed_from()
        owed = [at for at in results if at >= owed_from and results[at] == Result.UNKNOWN]
        results |= dict.fromkeys(owed, Result.PENDING)
        if (at := self.entry.last_success_for) in results:  # which outlives pruning
            results[at] = Result.SUCCEEDED
        return results

    def last_occurrence(self) -> datetime | None:
        return max(self.occurrences(LONG_AGO, clock.now(), 1), default=None)

    def results(self, occurrences: Results, start: datetime, end: datetime) -> Results:
        """Return what became of the `occurrences` of this range. It makes three queries."""
        own, end = rows(Run).filter(entry=self.entry.pk), min(end, clock.now())
        doubtful = self._doubtful_failure()
        overlaps = Q(scheduled_for__gte=start) | Q(covers_until__gte=start)
        runs = RunFacts.read(own.filter(overlaps, scheduled_for__lte=end))
        surplus = self._surplus_failures(runs)
        found = with_runs(
            occurrences, (r for r in runs if r.id != doubtful and r.id not in surplus)
        )
        return {at: result for at, result in found.items() if at >= start}

    def _stretches(
        self, start: datetime, end: datetime
    ) -> Iterator[tuple[Timing, datetime, datetime, Result]]:
        """Yield each timing with its first and last instant in the range, the newest first."""
        present, start = present_timing(self.entry), max(start, LONG_AGO)
        while end >= start:
            if (stretch := timing_at(self.entry, end, self._log)) is None:
                yield present, start, end, Result.BEFORE_ENTRY
                return
            timing, since = stretch.timing, stretch.since
            is_paused = timing.state in (State.PAUSED, State.RETIRED)
            first = max(start, since + JUST_BEFORE) if since else start
            result = Result.PAUSED if is_paused else Result.UNKNOWN
            yield timing if timing.schedule else present, first, end, result
            end = first - JUST_BEFORE

    def _owed_from(self) -> datetime:
        """Return the time from which a node will still run the occurrences, or record them."""
        entry = self.entry
        times = [entry.owed_from, entry.changed_at]
        if entry.next_run_at and entry.next_run_at > LONG_AGO:
            jitter = timedelta(milliseconds=min(max(entry.delay_ms, 0), _LONGEST_JITTER_MS))
            times.append(entry.next_run_at - min(jitter, entry.next_run_at - LONG_AGO))
        return min(filter(None, times), default=clock.now() + JUST_BEFORE)

    def _surplus_failures(self, runs: Sequence[RunFacts]) -> set[int]:
        """Return the ids of the failures that are kept only for the timeline.

        They lie beyond the entry's limit, so a run that made up for one may be gone.
        """
        keep = get_settings().keep_runs_per_entry
        full = max(keep - _MOST_RUNS_OF_AN_OCCURRENCE, keep // 2)
        history = rows(Run).filter(entry=OuterRef("pk")).values("scheduled_for")
        others = history.exclude(status__in=FAILURES).order_by("scheduled_for")
        times = (history.order_by("-scheduled_for")[full : full + 1], others[:1])
        found = rows(Entry, [self.entry.pk]).values_list(*(Readable(Subquery(t)) for t in times))
        limit, first_other = next(iter(found), (None, None))
        if not (limit and first_other and (succeeded_at := self.entry.last_success_at)):
            return set()
        end = min(first_other, succeeded_at)
        return {
            run.id
            for run in runs
            if run.status in FAILURES and run.scheduled_for <= limit and run.scheduled_for < end
        }

    def _doubtful_failure(self) -> int | None:
        """Return the id of the latest failure, if the run that made up for it may be gone.

        Pruning keeps that failure however old it is, but not its retry or its backfill.
        """
        finished = rows(Run).filter(entry=self.entry.pk).exclude(finished_at=None)
        latest_id = finished.filter(status__in=FAILURES).values("entry").annotate(last=Max("id"))
        is_latest = Q(id__in=latest_id.values("last"))
        count, oldest, first_ended, pk, scheduled_for, ended = finished.aggregate(
            count=Count("id"),
            oldest=Readable(Min("scheduled_for")),
            first_ended=Readable(Min("finished_at")),
            failure=Max("id", filter=is_latest),
            failed_for=Readable(Max("scheduled_for", filter=is_latest)),
            ended=Readable(Max("finished_at", filter=is_latest)),
        ).values()
        succeeded_at, settings = self.entry.last_success_at, get_settings()
        if not (pk and succeeded_at and succeeded_at >= ended):
            return None
        is_past_age = ended == first_ended and ended < clock.now() - settings.keep_runs
        # Pruning by count takes all the runs of an occurrence, so it may leave under the limit.
        is_past_count = scheduled_for == oldest and count > settings.keep_runs_per_entry // 2
        return int(pk) if is_past_age or is_past_count else None


def with_runs(occurrences: Results, runs: Iterable[RunFacts]) -> Results:
    """Return the occurrences with the results that these runs give them.

    A scheduled run is an occurrence even if the log does not say so, as after a calendar's edit.
    """
    runs = list(runs)
    unlogged = {run.scheduled_for: Result.UNKNOWN for run in runs if run.is_scheduled}
    results = unlogged | occurrences
    times = sorted(results)
    for run in runs:
        first, last = run.scheduled_for, run.covers_until or run.scheduled_for
        for at in times[bisect_left(times, first) : bisect_right(times, last)]:
            results[at] = min(results[at], run.result, key=_RANKS.__getitem__)
    return {at: results[at] for at in times}
