"""Keeps one bad row, or one batch that is too large, from stopping the others."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from django.db import DataError, Error, IntegrityError, NotSupportedError

from django_periodic.core import tuning
from django_periodic.core.payloads import tail
from django_periodic.store.database.sql import dialect, transaction

logger = logging.getLogger("django_periodic")
T = TypeVar("T")
#: What a row counts for at least, so that one budget in bytes bounds the rows as well.
LEAST_ROW_BYTES = tuning.BATCH_BYTES // (2 * tuning.BATCH_ROWS)


def outage_errors() -> tuple[type[Exception], ...]:
    """Return Django's database errors and the driver's, which Django sometimes lets through."""
    return Error, dialect().connection.Database.Error


def is_row_error(error: Exception) -> bool:
    """Whether an error comes from the values in a batch, so that a retry would only repeat it."""
    is_refusal = isinstance(error, DataError | IntegrityError | NotSupportedError)
    return is_refusal or not isinstance(error, outage_errors()) or dialect().is_about_a_value(error)


def isolate(
    batch: Sequence[T],
    write: Callable[[Sequence[T]], object],
    set_aside: Callable[[T, str], object],
) -> None:
    """Write a batch in a transaction. If a row spoils it, write each half in the same way."""
    dialect().flush()  # an earlier statement's error must not be blamed on this batch
    try:
        with transaction():
            write(batch)
    except Exception as error:
        if not (batch and is_row_error(error)):
            raise
        if len(batch) > 1:
            isolate(batch[: len(batch) // 2], write, set_aside)
            isolate(batch[len(batch) // 2 :], write, set_aside)
            return
        logger.debug("A row is set aside.", exc_info=True)
        set_aside(batch[0], in_ascii(tail(f"{type(error).__name__}: {error}".strip()[:500])))


def in_ascii(text: str) -> str:
    """Return text that a database in any encoding can store."""
    return text.encode("ascii", "backslashreplace").decode()


class BatchSize:
    """The size of the next batch. It shrinks when one fails, as on a statement timeout."""

    def __init__(self) -> None:
        self._share = 1.0

    @property
    def rows(self) -> int:
        return max(round(tuning.BATCH_ROWS * self._share), 1)

    @property
    def bytes(self) -> int:
        return round(tuning.BATCH_BYTES * self._share)

    @contextmanager
    def adapting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not is_row_error(error):
                self._share = max(self._share / 2, 1 / tuning.BATCH_ROWS)
            raise
        self._share = min(self._share * tuning.BATCH_GROWTH, 1)


def within_time(items: Iterable[T]) -> Iterator[T]:
    """Yield items until a batch's time is up, so that its locks are soon released."""
    deadline = time.monotonic() + tuning.BATCH_SECONDS
    for item in items:
        yield item
        if time.monotonic() > deadline:
            return
