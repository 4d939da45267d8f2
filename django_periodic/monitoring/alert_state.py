"""Keeps `Entry.alerted`, so that one node announces each change and one node mails it.

The column holds "failing", "overdue" or null once the mail has gone. Until then it holds a mark:
the alert's initial, then the time from which any node may send the mail. So a mail outlives both a
mail server that is down and the node that meant to send it.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet
from django.db.models.functions import Length
from django.db.models.lookups import Exact

from django_periodic.models import Entry, states
from django_periodic.store.database.sql import Among, lock_ids, rows, transaction

#: How long a node has to send a mail before another may.
LEASE = timedelta(minutes=10)
#: Nine digits of these fit the column.
_TIME_UNIT = 10
_MARK_LENGTH = 10
_BATCH = 500
#: For each lookup in one round. What is left waits for the next.
_MOST_BATCHES = 20


class AlertKind(StrEnum):
    FAILING = "failing"
    OVERDUE = "overdue"
    RECOVERED = "recovered"

    @property
    def is_on_record(self) -> Q:
        return Q(alerted__startswith=self[0])

    def mark(self, mail_from: datetime | None = None) -> str:
        return f"{self[0]}{int(mail_from.timestamp() // _TIME_UNIT) if mail_from else 0:09d}"


class AlertGroup(NamedTuple):
    """The entries that were given one mark together."""

    kind: AlertKind
    mark: str
    entry_ids: list[int]


def record_changes(cutoff: datetime) -> Iterator[AlertGroup]:
    """Mark the entries whose state is not the one on record, and yield those that this call won."""
    entries, is_failing = rows(Entry), states.FAILING | states.BROKEN
    for condition in (states.FAILING, states.BROKEN):
        yield from _take(
            entries.filter(condition).exclude(AlertKind.FAILING.is_on_record), AlertKind.FAILING
        )
    for condition in states.overdue_by_index(cutoff):
        overdue = entries.filter(condition).exclude(is_failing)
        yield from _take(overdue.exclude(AlertKind.OVERDUE.is_on_record), AlertKind.OVERDUE)
    on_record = entries.filter(alerted__isnull=False)
    # An entry that was dropped from code has not recovered; it is only no longer of interest.
    list(_swap(on_record.filter(retired=True), None))
    alerted = on_record.filter(retired=False).exclude(AlertKind.RECOVERED.is_on_record)
    yield from _take(alerted.exclude(is_failing | states.overdue(cutoff)), AlertKind.RECOVERED)


def lease_unmailed(now: datetime) -> list[AlertGroup]:
    """Take the alerts that wait for a mail."""
    marked = rows(Entry).filter(Exact(Length("alerted"), _MARK_LENGTH), alerted__isnull=False)
    leased: list[AlertGroup] = []
    for mark in sorted(map(str, marked.values_list("alerted", flat=True).distinct())):
        kind = next((kind for kind in AlertKind if kind[0] == mark[0]), None)
        # A mark further off than any lease was made by a clock that has since been set back.
        if kind and not kind.mark(now) < mark <= kind.mark(now + 2 * LEASE):
            leased += _take(rows(Entry).filter(alerted=mark), kind, now + LEASE)
    return leased


def note_mailed(groups: Sequence[AlertGroup]) -> None:
    for group in groups:
        _release(group, None if group.kind == AlertKind.RECOVERED else group.kind.value)


def put_off(groups: Sequence[AlertGroup], until: datetime) -> None:
    for group in groups:
        _release(group, group.kind.mark(until))


def _take(
    lookup: QuerySet[Any], kind: AlertKind, mail_from: datetime | None = None
) -> Iterator[AlertGroup]:
    mark = kind.mark(mail_from)
    return (AlertGroup(kind, mark, ids) for ids in _swap(lookup, mark))


def _release(group: AlertGroup, value: str | None) -> None:
    ours = rows(Entry).filter(Among("id", group.entry_ids), alerted=group.mark)
    list(_swap(ours, value))
    # Somebody holds these. One at a time, so that the wait keeps no other row from the loop.
    for pk in ours.values_list("id", flat=True):
        rows(Entry).filter(id=pk, alerted=group.mark).update(alerted=value)


def _swap(lookup: QuerySet[Any], value: str | None) -> Iterator[list[int]]:
    """Write `value` to the rows that still match once they are locked, and yield their keys."""
    for _ in range(_MOST_BATCHES):
        if not (found := list(lookup.values_list("id", flat=True)[:_BATCH])):
            return
        with transaction():
            won = lock_ids(lookup.filter(Among("id", found)))
            rows(Entry).filter(Among("id", won)).update(alerted=value)
        if won:
            yield won
        if len(found) < _BATCH or not won:
            return
