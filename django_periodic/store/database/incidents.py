"""Notes what must be announced, in the transaction in which it happens."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from django_periodic.core.wording import show
from django_periodic.engine.runs import RunRecord
from django_periodic.models import Entry, Incident
from django_periodic.models.alerts import AlertKind, FamilyIncident
from django_periodic.store.database.sql import rows

Fields = Mapping[str, Any]
#: Members leave all the time, so it is news only if this many, and this share, leave together.
_MANY_DEPARTURES, _LARGE_SHARE = 10, 0.1


def note_failed_calls(calls: Sequence[RunRecord], now: datetime) -> None:
    """Add one row for each job. Nothing is updated, so no node waits for another."""
    counts, last = Counter(call.job for call in calls), {call.job: call.id for call in calls}
    if calls:
        rows(Incident).bulk_create(
            Incident(
                kind=AlertKind.CALL_FAILED, job=job, run_id=last[job], count=count, occurred_at=now
            )
            for job, count in counts.items()
        )


def note_retired(
    retired: Sequence[Fields], created: Sequence[Fields], is_disputed: bool, now: datetime
) -> None:
    """Add a row for each retired entry. `is_disputed` if a live node still declares them."""
    rows(Incident).bulk_create(
        [
            Incident(
                kind=AlertKind.RETIRED,
                entry_id=row["id"],
                summary=_advice(row, _likely_successor(row, created), is_disputed),
                occurred_at=now,
            )
            for row in retired
        ],
        batch_size=100,
    )


def note_departures(family: str, count: int, now: datetime) -> None:
    """Add a row if one refresh has retired all of a family's members, or many of them."""
    left = rows(Entry).filter(family=family, retired=False).count()
    if not left or count >= max(_MANY_DEPARTURES, _LARGE_SHARE * (count + left)):
        kind = FamilyIncident.DEPARTURES
        rows(Incident).create(kind=kind, job=family, count=count, occurred_at=now)


def _advice(row: Fields, successor: Fields | None, is_disputed: bool) -> str:
    advice = ["The most recently deployed code does not declare it, so it will not run."]
    if successor:
        name, lost = successor["name"], "history" if row["enabled"] else "pause and history"
        advice.append(
            f'Its likely successor is "{name}", which lacks its {lost}. To carry that over, delete '
            f'"{name}" in the admin, and deploy it again with aliases=[{show(row["name"])}].'
        )
    if is_disputed:
        advice.append(
            "A live node still declares it. Unless that node is about to be replaced, declare it "
            "on every node, and use queues to choose where it runs."
        )
    return " ".join(advice)


def _likely_successor(row: Fields, created: Sequence[Fields]) -> Fields | None:
    """Return the new entry that is most like a retired one, if any is alike enough."""
    from difflib import SequenceMatcher

    def likeness(other: Fields) -> float:
        has_same_job, has_same_schedule = (row[key] == other[key] for key in ("job", "schedule"))
        has_same_arguments = (row["args"], row["kwargs"]) == (other["args"], other["kwargs"])
        old, new = (str(each["name"]).rpartition(".")[2] for each in (row, other))
        # Comparing names is slow, and this runs with the declared entries locked.
        of_names = SequenceMatcher(None, old, new).ratio() if len(created) <= 50 else 0
        return float(2 * has_same_job + has_same_schedule + of_names + has_same_arguments / 4)

    best = max(created, key=likeness, default=None)
    return best if best and likeness(best) >= 1 else None
