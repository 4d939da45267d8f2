"""Finds the unfinished runs of entries, at a cost that a long line of them does not raise."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from django_periodic.core.statuses import UNDER_WAY
from django_periodic.engine.admission import LONGEST_LINE, UnfinishedRun
from django_periodic.engine.runs import Stage
from django_periodic.models import Run
from django_periodic.models.records import BLOCKED_LANE
from django_periodic.store.database import sql
from django_periodic.store.database.dialect import IS_BLOCKED
from django_periodic.store.database.pipeline import Later

Unfinished = dict[int, list[UnfinishedRun]]
_COLUMNS = ("entry", "lane", "id", "status", "retry_of", "is_patient", "is_claim")
#: Each is a range of the index on entry, status and lane, and together they leave out the blocked.
_NOT_BLOCKED = (
    *(f"status = '{status}'" for status in UNDER_WAY),
    f"status = 'pending' AND lane > {BLOCKED_LANE}",
    f"status = 'pending' AND lane < {BLOCKED_LANE}",
)


def unfinished_later(entry_ids: Collection[Any], but: Collection[int] = ()) -> Later[Unfinished]:
    """Find these entries' unfinished runs. Of the blocked ones, only the oldest of each kind."""
    # The order keeps the planner off the index of lanes, where a million calls may be pending.
    own = sql.where_in("entry_id", entry_ids)
    clauses = [
        (f"{where} AND {kind} ORDER BY entry_id", ()) for where, _ in own for kind in _NOT_BLOCKED
    ]
    oldest = _first_blocked(entry_ids, "AND is_patient < TRUE", "AND is_patient > FALSE")
    rows = sql.select_later(Run, _COLUMNS, *clauses, *oldest)

    def result() -> Unfinished:
        found = defaultdict(list)
        for entry_id, lane, pk, status, retry_of, waits, is_scheduled in rows():
            stage = Stage.READY
            if lane == BLOCKED_LANE:  # a line is released by age, so a retry has no right of way
                stage, retry_of, is_scheduled = Stage.BLOCKED, None, is_scheduled and not retry_of
            if pk not in but:
                run = UnfinishedRun(pk, status, retry_of, waits, stage, is_scheduled)
                found[entry_id].append(run)
        return found

    return result


def with_blocked_runs_later(entry_ids: Collection[Any]) -> Later[set[int]]:
    """Find those of these entries that have a blocked run."""
    rows = sql.select_later(Run, ("entry",), *_first_blocked(entry_ids, ""))
    return lambda: {entry_id for (entry_id,) in rows()}


def next_in_line(entry_ids: Collection[Any]) -> dict[int, int]:
    """Return the oldest blocked run of each of these entries that has no other unfinished ones."""
    return {
        entry_id: min(run.id for run in unfinished)
        for entry_id, unfinished in unfinished_later(entry_ids)().items()
        if all(run.stage == Stage.BLOCKED for run in unfinished)
    }


def with_full_lines(entry_ids: Collection[Any]) -> set[int]:
    """Return those of these entries that have as many blocked runs as may join a catch-up."""
    last = f"AND {IS_BLOCKED} ORDER BY is_patient, id LIMIT 1 OFFSET {LONGEST_LINE - 1}"
    found = [sql.select_later(Run, ("entry",), (f"entry_id = %s {last}", [pk])) for pk in entry_ids]
    return {entry_id for rows in found for (entry_id,) in rows()}


def all_with_blocked_runs_later() -> Later[set[int]]:
    """Find the entries that have a blocked run, by hopping along the index."""
    dialect = sql.dialect()
    rows = dialect.query_later(dialect.entries_with_blocked_runs())
    return lambda: {entry_id for (entry_id,) in rows() if type(entry_id) is int}


def _first_blocked(entry_ids: Collection[Any], *kinds: str) -> list[sql.Clause]:
    """Return clauses for each entry's first blocked run of each kind, in the order of the index."""
    return [(sql.dialect().first_blocked_runs(entry_ids, kind), ()) for kind in kinds if entry_ids]
