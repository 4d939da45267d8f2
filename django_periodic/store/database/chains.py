"""Links dependents to their parents, and stores the runs that follow a parent's outcome."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet

from django_periodic.core import tuning
from django_periodic.core.statuses import Status
from django_periodic.core.validation import MAX_NAME_LENGTH
from django_periodic.engine.chains import Dependent, cause_of_stop, run_after
from django_periodic.engine.planning import EntryState
from django_periodic.engine.runs import Outcome, RunRecord
from django_periodic.models import Entry
from django_periodic.models.chains import LONGEST_CHAIN, Link, find_links
from django_periodic.models.edits import IS_PLANNED
from django_periodic.schedules import parent_in
from django_periodic.store.database import entries, runs, sql
from django_periodic.store.database.pipeline import Later

_COLUMNS = (*entries.FIELDS, *Dependent._fields[1:], "parent_name")


def with_dependents_later(entry_ids: Collection[Any]) -> Later[set[int]]:
    """Find those of these entries that some entry names as its parent. Most have none."""
    clauses = sql.where_in("parent_id", entry_ids, "ORDER BY parent_id")
    rows = sql.select_later(Entry, ("parent_id",), *clauses)
    return lambda: {parent_id for (parent_id,) in rows()}


def start_dependents(outcomes: Sequence[Outcome], now: datetime) -> bool:
    """Store the runs that follow these outcomes, and return whether any of them is pending.

    Call it in the transaction that stores the outcomes, so that none can repeat or vanish.
    """
    found = _dependents({outcome.run.entry_id for outcome in outcomes})
    level = [(o.run, cause_of_stop(o)) for o in outcomes if o.run.entry_id in found]
    has_started = False
    for _ in range(LONGEST_CHAIN):
        following = (
            run_after(parent, cause, entry, now)
            for parent, cause in level
            for entry in found.get(parent.entry_id, ())
        )
        stored = runs.insert_all(filter(None, following))
        skipped: list[RunRecord] = []
        for run in stored:
            has_started |= run.status == Status.PENDING
            skipped += [run] if run.status == Status.SKIPPED else []
        if not skipped:
            break
        found = _dependents({run.entry_id for run in skipped})
        level = [(run, run.reason) for run in skipped]
    return has_started


def _dependents(parent_ids: Collection[Any]) -> dict[int | None, list[Dependent]]:
    clauses = sql.where_in("parent_id", parent_ids, "AND NOT retired ORDER BY parent_id")
    found: dict[int | None, list[Dependent]] = defaultdict(list)
    for *row, parent_name in sql.select(Entry, _COLUMNS, *clauses):
        fields = dict(zip(entries.FIELDS, row, strict=False))
        if parent_in(fields["schedule"]) == parent_name:  # or else it has just been edited
            entry = Dependent(fields, *row[len(fields) :])
            is_sound = type(entry.delay_ms) is int and 0 <= entry.delay_ms < 2**39
            found[entry.parent_id].append(entry if is_sound else entry._replace(delay_ms=0))
    return dict(found)


def links_of(batch: Sequence[EntryState]) -> dict[int, Link]:
    """Return the link of each of these entries that names a parent."""
    named = ((entry.id, parent_in(entry.fields["schedule"])) for entry in batch)
    return find_links({pk: parent for pk, parent in named if parent})


def save_links(planned: Sequence[EntryState], links: dict[int, Link]) -> None:
    """Write the links of locked entries, and have those planned whose parent is among them."""
    changes = (
        (e.id, links[e.id].parent_id, _parent_name(e), e.policy.as_json)
        for e in planned
        if e.id in links
    )
    sql.update_each(Entry, ("id", "parent_id", "parent_name", "planned_policy"), changes)
    usable = [str(entry.fields["name"]) for entry in planned if not entry.retired]
    has_lost = sql.Among("parent_id", (entry.id for entry in planned))
    # Joined by OR, these could use neither index.
    _replan_mislinked(sql.rows(Entry).filter(has_lost).exclude(parent_name__in=usable))
    _replan_mislinked(sql.rows(Entry).filter(parent_id=None, parent_name__in=usable))


def review() -> Iterator[None]:
    """Find the links that no edit has told of, as when raw SQL deletes a parent.

    It yields after each range of dependents.
    """
    parents = sql.rows(Entry).filter(id=OuterRef("parent_id"), name=OuterRef("parent_name"))
    is_mislinked = ~Exists(parents.filter(retired=False))
    start: str | None = ""
    while start is not None:
        rest = sql.rows(Entry).filter(parent_name__gt=start).order_by("parent_name")
        with sql.on_indexes():
            if not (
                names := list(rest.values_list("parent_name", flat=True)[: tuning.REVIEWED_AT_ONCE])
            ):
                return
        while _replan_mislinked(rest.filter(is_mislinked, parent_name__lte=names[-1])):
            yield
        start = names[-1] if len(names) == tuning.REVIEWED_AT_ONCE else None
        yield


def _parent_name(entry: EntryState) -> str:
    return str(parent_in(entry.fields["schedule"]))[:MAX_NAME_LENGTH]


def _replan_mislinked(suspects: QuerySet[Any]) -> bool:
    """Have a batch of these dependents planned again, if their parent is no longer as stored."""
    with sql.on_indexes():
        active = suspects.filter(IS_PLANNED, retired=False)
        found = list(active.values_list("id", "parent_name", "parent_id")[: tuning.BATCH_ROWS])
        links = find_links({pk: name for pk, name, _ in found if isinstance(name, str)})
    ids = [pk for pk, _, parent_id in found if links.get(pk, Link()).parent_id != parent_id]
    return bool(ids and sql.update_free_rows(sql.rows(Entry, ids), planned_from=""))
