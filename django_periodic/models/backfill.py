"""Runs for an entry's past occurrences."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from itertools import islice

from django.db import transaction

from django_periodic import clock, telemetry
from django_periodic.core.policies import Overlap
from django_periodic.core.schedulers import require_database_scheduler
from django_periodic.core.statuses import Trigger
from django_periodic.core.validation import InvalidFieldsError, to_instant
from django_periodic.core.wording import show
from django_periodic.engine.planning import JUST_BEFORE
from django_periodic.errors import PeriodicError
from django_periodic.models.calendar import schedule_of_entry
from django_periodic.models.chains import ancestors_of
from django_periodic.models.entry import Entry
from django_periodic.models.records import columns_of
from django_periodic.models.routing import primary, wake_nodes
from django_periodic.models.run import Run
from django_periodic.schedules import Manual, parent_in

MOST_OCCURRENCES = 100_000
_BATCH = 100


def past_occurrences(entry: Entry, start: datetime, end: datetime) -> list[datetime]:
    """Return the entry's occurrences from `start` to `end` inclusive, and no later than now."""
    start, end = to_instant(start), to_instant(end)
    if end < start:
        raise InvalidFieldsError({"end": f"{end} is before the start, {start}."})
    end = min(end, clock.now(), entry.ends_at or end)
    schedule = schedule_of_entry(entry)
    if isinstance(schedule, Manual):
        raise PeriodicError(why_no_occurrences(entry))
    found: list[datetime] = []
    instant = start - JUST_BEFORE
    while (following := schedule.next_after(instant)) and following <= end:
        if len(found) == MOST_OCCURRENCES:
            raise InvalidFieldsError({"end": too_many_occurrences(MOST_OCCURRENCES)})
        found.append(instant := following)
    return found


def too_many_occurrences(most: int) -> str:
    return f"That is over {most:,} occurrences; take a shorter range."


def why_no_occurrences(entry: Entry) -> str:
    if (parent := parent_in(entry.schedule)) is None:
        return f"{show(entry.name)} runs only by hand, so it has no occurrences to backfill."
    reason = f"{show(entry.name)} runs after {show(parent)}, so it has no occurrences of its own."
    first = next(reversed(ancestors_of(entry.schedule)), None)
    if first and not parent_in(first.schedule) and isinstance(schedule_of_entry(first), Manual):
        return f"{reason} Nor has {show(first.name)}, which begins its chain and runs only by hand."
    name = show(first.name if first else parent)
    return f"{reason} Backfill {name}, and each success there starts the rest of its chain."


def backfill(entry: Entry, occurrences: Iterable[datetime]) -> Iterator[list[Run]]:
    """Store a run for each, all or none, yielding them batch by batch. Exhaust it to commit."""
    require_database_scheduler()
    template, remaining = entry._new_run(Trigger.BACKFILL, clock.now()), iter(occurrences)
    # They wait their turn for as long as it takes, so they do not expire.
    policy = replace(template.policy, expires=None)
    template = template.but(policy=policy, expires_at=None, waits_on_overlap=True)
    template = template.but(telemetry=telemetry.of_caller())
    with transaction.atomic(primary()):
        while batch := list(islice(remaining, _BATCH)):
            runs = []
            for occurrence in batch:
                runs.append(Run(**columns_of(template.but(scheduled_for=occurrence))))
                if template.policy.overlap != Overlap.ALLOW:
                    template = template.blocked()
            yield Run.objects.using(primary()).bulk_create(runs)
        wake_nodes(primary())
