"""Chooses the occurrences of a range for a backfill that goes by what became of them."""

from datetime import datetime

from django_periodic.core.validation import InvalidFieldsError
from django_periodic.errors import PeriodicError
from django_periodic.explaining.occurrences import History, Results
from django_periodic.explaining.past import present_timing
from django_periodic.explaining.triggered import has_no_times
from django_periodic.models import Entry
from django_periodic.models.backfill import too_many_occurrences, why_no_occurrences
from django_periodic.store.database.calls import hold_key

#: No call can have this key, since it holds a NUL.
_LOCK = "\0backfill"


def results_between(entry: Entry, start: datetime, end: datetime, most: int) -> Results:
    """Return what became of each occurrence from `start` to `end`, or refuse over `most`."""
    history = History.of(entry)
    if len(occurrences := history.occurrences(start, end, most + 1)) > most:
        raise InvalidFieldsError({"end": too_many_occurrences(most)})
    results = history.results(occurrences, start, end)
    if not results and has_no_times(present_timing(entry)):
        raise PeriodicError(why_no_occurrences(entry))
    return results


def wait_for_other_backfills() -> None:
    """Take a lock until the transaction ends. Results that are read afterwards include their runs.

    It is not the entry's own lock, which would keep nodes from running the entry meanwhile.
    """
    hold_key(_LOCK)
