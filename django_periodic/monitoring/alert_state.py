"""Keeps `Entry.alerted`, so that one node announces each change and one node mails it.

The column holds "failing", "overdue" or null once the mail has been sent. Until then it holds a
mark: the first letter of the alert's kind, then the time from which any node may send the mail. The
mail is therefore still sent if the mail server is down for a while, or if the node that meant to
send it dies.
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
#: A mark counts time in units of this many seconds, so that it fits in nine digits.
_TIME_UNIT = 10
_MARK_LENGTH = 10
_BATCH_SIZE = 500
#: The limit for each lookup in one round. The remaining rows wait for the next round.
_MOST_BATCHES = 20


class AlertKind(StrEnum):
    """The change that an alert announces."""

    FAILING = "failing"
    OVERDUE = "overdue"
    RECOVERED = "recovered"

    @property
    def is_on_record(self) -> Q:
        """The condition that `Entry.alerted` holds this kind, whether mailed or not."""
        return Q(alerted__startswith=self[0])

    def mark(self, mail_from: datetime | None = None) -> str:
        """Return the value of `Entry.alerted` for an alert that may be mailed from `mail_from`."""
        return f"{self[0]}{int(mail_from.timestamp() // _TIME_UNIT) if mail_from else 0:09d}"


class AlertGroup(NamedTuple):
    """The entries that were given one mark together."""

    kind: AlertKind
    mark: str
    entry_ids: list[int]


def record_changes(cutoff: datetime) -> Iterator[AlertGroup]:
    """Mark the entries whose state differs from `Entry.alerted`, and yield them in groups.

    An entry that another node marks first is not yielded.
    """
    entries, is_failing = rows(Entry), states.FAILING | states.BROKEN
    for condition in (states.FAILING, states.BROKEN):
        yield from _claim(
            entries.filter(condition).exclude(AlertKind.FAILING.is_on_record), AlertKind.FAILING
        )
    for condition in states.overdue_by_index(cutoff):
        overdue = entries.filter(condition).exclude(is_failing)
        yield from _claim(overdue.exclude(AlertKind.OVERDUE.is_on_record), AlertKind.OVERDUE)
    on_record = entries.filter(alerted__isnull=False)
    # An entry that was dropped from code has not recovered; it is only no longer of interest.
    list(_update_matching(on_record.filter(retired=True), None))
    alerted = on_record.filter(retired=False).exclude(AlertKind.RECOVERED.is_on_record)
    yield from _claim(alerted.exclude(is_failing | states.overdue(cutoff)), AlertKind.RECOVERED)


def lease_unmailed(now: datetime) -> list[AlertGroup]:
    """Claim the alerts that wait for a mail, so that no other node mails them during `LEASE`."""
    marked = rows(Entry).filter(Exact(Length("alerted"), _MARK_LENGTH), alerted__isnull=False)
    leased: list[AlertGroup] = []
    for mark in sorted(map(str, marked.values_list("alerted", flat=True).distinct())):
        kind = next((kind for kind in AlertKind if kind[0] == mark[0]), None)
        # A mark further off than any lease was made by a clock that has since been set back.
        if kind and not kind.mark(now) < mark <= kind.mark(now + 2 * LEASE):
            leased += _claim(rows(Entry).filter(alerted=mark), kind, now + LEASE)
    return leased


def record_mailed(groups: Sequence[AlertGroup]) -> None:
    for group in groups:
        _release(group, None if group.kind == AlertKind.RECOVERED else group.kind.value)


def postpone_mail(groups: Sequence[AlertGroup], until: datetime) -> None:
    for group in groups:
        _release(group, group.kind.mark(until))


def _claim(
    lookup: QuerySet[Any], kind: AlertKind, mail_from: datetime | None = None
) -> Iterator[AlertGroup]:
    mark = kind.mark(mail_from)
    return (AlertGroup(kind, mark, ids) for ids in _update_matching(lookup, mark))


def _release(group: AlertGroup, value: str | None) -> None:
    """Replace the group's mark with `value` on the entries that still have it."""
    ours = rows(Entry).filter(Among("id", group.entry_ids), alerted=group.mark)
    list(_update_matching(ours, value))
    # The rest are locked. Update them one at a time, so that no other row is held while waiting.
    for pk in ours.values_list("id", flat=True):
        rows(Entry).filter(id=pk, alerted=group.mark).update(alerted=value)


def _update_matching(lookup: QuerySet[Any], value: str | None) -> Iterator[list[int]]:
    """Write `value` to the rows that still match once they are locked, and yield their keys."""
    for _ in range(_MOST_BATCHES):
        if not (found := list(lookup.values_list("id", flat=True)[:_BATCH_SIZE])):
            return
        with transaction():
            locked = lock_ids(lookup.filter(Among("id", found)))
            rows(Entry).filter(Among("id", locked)).update(alerted=value)
        if locked:
            yield locked
        if len(found) < _BATCH_SIZE or not locked:
            return
