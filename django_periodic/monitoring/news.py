"""Keeps `Entry.alerted`, so that one node announces each change and one node mails it.

The column holds "failing", "overdue" or null once the mail has gone. Until then it holds a mark:
the news's initial, then the time from which any node may send the mail. So a mail outlives both a
mail server that is down and the node that meant to send it.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet
from django.db.models.functions import Length
from django.db.models.lookups import Exact

from django_periodic.models import Entry
from django_periodic.monitoring import troubles
from django_periodic.store.sessions import Among, lock_ids, rows, transaction

#: How long a node has to send a mail before another may.
LEASE = timedelta(minutes=10)
#: Nine digits of these fit the column.
_TIME_UNIT = 10
_MARK_LENGTH = 10
_BATCH = 500
#: For each lookup in one round. What is left waits for the next.
_MOST_BATCHES = 20


class News(StrEnum):
    FAILING = "failing"
    OVERDUE = "overdue"
    RECOVERED = "recovered"

    @property
    def is_on_record(self) -> Q:
        return Q(alerted__startswith=self[0])

    def mark(self, mail_from: datetime | None = None) -> str:
        return f"{self[0]}{int(mail_from.timestamp() // _TIME_UNIT) if mail_from else 0:09d}"


class Batch(NamedTuple):
    news: News
    mark: str
    entry_ids: list[int]


def record_changes(cutoff: datetime) -> Iterator[Batch]:
    """Mark entries whose standing is not the one on record, and yield those that this call won."""
    for lookup in troubles.failing_or_broken():
        yield from _take(lookup.exclude(News.FAILING.is_on_record), News.FAILING)
    for lookup in troubles.overdue(cutoff):
        sound = lookup.filter(failing_since=None, owed_from=None)
        yield from _take(sound.exclude(News.OVERDUE.is_on_record), News.OVERDUE)
    on_record = rows(Entry).filter(alerted__isnull=False)
    # An entry that was dropped from code has not recovered; it is only no longer of interest.
    list(_swap(on_record.filter(retired=True), None))
    in_trouble = on_record.filter(retired=False).exclude(News.RECOVERED.is_on_record)
    yield from _take(troubles.untroubled(in_trouble, cutoff), News.RECOVERED)


def lease_unmailed(now: datetime) -> list[Batch]:
    """Take the news that waits for a mail."""
    marked = rows(Entry).filter(Exact(Length("alerted"), _MARK_LENGTH), alerted__isnull=False)
    leased: list[Batch] = []
    for mark in sorted(marked.values_list("alerted", flat=True).distinct()):
        news = next(news for news in News if news[0] == mark[0])
        # A mark further off than any lease was made by a clock that has since been set back.
        if not news.mark(now) < mark <= news.mark(now + 2 * LEASE):
            leased += _take(rows(Entry).filter(alerted=mark), news, now + LEASE)
    return leased


def note_mailed(batches: Sequence[Batch]) -> None:
    for batch in batches:
        _release(batch, None if batch.news == News.RECOVERED else batch.news.value)


def put_off(batches: Sequence[Batch], until: datetime) -> None:
    for batch in batches:
        _release(batch, batch.news.mark(until))


def _take(lookup: QuerySet[Any], news: News, mail_from: datetime | None = None) -> Iterator[Batch]:
    mark = news.mark(mail_from)
    return (Batch(news, mark, ids) for ids in _swap(lookup, mark))


def _release(batch: Batch, value: str | None) -> None:
    ours = rows(Entry).filter(Among("id", batch.entry_ids), alerted=batch.mark)
    list(_swap(ours, value))
    # Somebody holds these. One at a time, so that the wait keeps no other row from the loop.
    for pk in ours.values_list("id", flat=True):
        rows(Entry).filter(id=pk, alerted=batch.mark).update(alerted=value)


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
