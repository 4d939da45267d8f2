"""Finds the entry that a schedule such as "after extract" names, and says if it cannot be used."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from django.apps import apps
from django.db.models import Case, Q, QuerySet, Value, When

from django_periodic import clock
from django_periodic.core.tuning import BATCH_ROWS
from django_periodic.core.validation import cycle_problem
from django_periodic.core.wording import show
from django_periodic.models.routing import primary
from django_periodic.schedules import parent_in

logger = logging.getLogger("django_periodic")

#: How many entries may come before one in its chain.
LONGEST_CHAIN = 100


class Link(NamedTuple):
    """The id of a dependent's parent, or else what is wrong."""

    parent_id: int | None = None
    problem: str = ""


class _Ancestor(NamedTuple):
    id: int
    parent: str | None
    retired: bool


def _entries() -> QuerySet[Any]:
    return QuerySet(apps.get_model("django_periodic", "Entry"), using=primary())


def find_links(parents: Mapping[Any, str]) -> dict[Any, Link]:
    """Return the link of each entry, given by its id, to the parent that it names.

    It takes a query for each level of the chains.
    """
    known: dict[str, _Ancestor] = {}
    wanted = set(parents.values())
    for _ in range(LONGEST_CHAIN + 1):
        if not wanted:
            break
        rows = _entries().filter(name__in=wanted).values_list("name", "id", "schedule", "retired")
        # MariaDB also finds a name in another case.
        found = {n: _Ancestor(pk, parent_in(text), r) for n, pk, text, r in rows if n in wanted}
        known |= found
        wanted = {each.parent for each in found.values() if each.parent} - known.keys()
    return {pk: _link(pk, name, known) for pk, name in parents.items()}


def _link(own_id: int | None, name: str, known: Mapping[str, _Ancestor]) -> Link:
    if (parent := known.get(name)) is None:
        return Link(
            problem=f"No entry is named {show(name)}, so this one has nothing to run after. If "
            "that entry was renamed, give its new name."
        )
    if parent.retired:
        return Link(problem=f"{show(name)} is retired, so this entry has nothing to run after.")
    path: list[str] = []
    earlier: str | None = name
    while earlier and earlier in known and earlier not in path:
        path.append(earlier)
        if known[earlier].id == own_id:
            return Link(problem=cycle_problem([earlier, *path]))
        earlier = known[earlier].parent
    if len(path) > LONGEST_CHAIN:
        return Link(problem=f"Over {LONGEST_CHAIN} entries would come before it in its chain.")
    return Link(parent.id)


def ancestors_of(schedule: str) -> list[Any]:
    """Return the entries that come before one with this schedule, the nearest first.

    It takes one query, and one more for each link that no node has planned yet.
    """
    found: dict[str, Any] = {}
    known: dict[str, Any] = {}
    while (name := parent_in(schedule)) and name not in found and len(found) < LONGEST_CHAIN:
        if name not in known:
            known |= {entry.name: entry for entry in _with_linked_ancestors(name)}
        if (parent := known.get(name)) is None:
            break
        found[name], schedule = parent, parent.schedule
    return list(found.values())


def _with_linked_ancestors(name: str) -> Iterable[Any]:
    table = _entries().model._meta.db_table
    walk = f"""
        WITH RECURSIVE earlier (id, parent_id, depth) AS (
            SELECT id, parent_id, 0 FROM {table} WHERE name = %s
            UNION ALL SELECT e.id, e.parent_id, depth + 1
            FROM earlier JOIN {table} e ON e.id = earlier.parent_id WHERE depth < {LONGEST_CHAIN}
        )
        SELECT e.* FROM earlier JOIN {table} e ON e.id = earlier.id
    """
    return _entries().raw(walk, [name])


def parent_problem(schedule: str) -> str:
    """Say so if the schedule names a parent that is unknown or retired."""
    if (name := parent_in(schedule)) is None:
        return ""
    known = {each.name: _Ancestor(each.pk, None, each.retired) for each in ancestors_of(schedule)}
    return _link(None, name, known).problem


def dependents_of(parents: Collection[str]) -> list[Any]:
    """Return the `name` and `family` of each entry that names one of these and is not retired."""
    names, active = set(parents), _entries().filter(retired=False)
    # `parent_name` is out of date until a node has seen an edit.
    is_edited = Q(needs_planning__isnull=False, schedule__icontains="after")
    found = active.filter(Q(parent_name__in=names) | is_edited)
    rows = found.values_list("name", "family", "schedule", named=True)
    return [row for row in rows if parent_in(row.schedule) in names]


def follow_rename(old: str, new: str) -> None:
    """Have the entries that run after `old` run after `new`, and log which they are."""
    naming = _entries().filter(schedule__contains=old).values_list("id", "name", "schedule")
    found = {pk: name for pk, name, schedule in naming if parent_in(schedule) == old}
    _rename_parent(list(found), new)
    if names := sorted(found.values()):
        logger.info("Entry %r is renamed %r, which these now run after: %s", old, new, show(names))


def follow_renames(renamed: Mapping[int, tuple[str, str]]) -> None:
    """Do the same for many entries, given by id with the old and new name, on an index."""
    linked = _entries().filter(parent_id__in=list(renamed)).order_by("parent_id")
    found = defaultdict(list)
    for pk, parent_id, schedule in linked.values_list("id", "parent_id", "schedule"):
        old, new = renamed[parent_id]
        if parent_in(schedule) == old:
            found[new].append(pk)
    for new, ids in found.items():
        _rename_parent(ids, new)


def _rename_parent(ids: list[int], new: str) -> None:
    _update(ids, schedule=f"after {new}", parent_name=new, changed_at=clock.now())


def link_now(schedules: Mapping[int, str]) -> None:
    """Link entries whose schedules have just been written, given by id, to their parents.

    A node does so too, but a success that it stored before that would start no dependent.
    """
    named = {pk: parent for pk, schedule in schedules.items() if (parent := parent_in(schedule))}
    links = {pk: link.parent_id for pk, link in find_links(named).items() if link.parent_id}
    if links:
        _entries().filter(id__in=list(links)).update(
            parent_id=Case(*(When(id=pk, then=parent_id) for pk, parent_id in links.items())),
            parent_name=Case(*(When(id=pk, then=Value(named[pk])) for pk in links)),
        )


def replan_dependents(parents: Collection[int]) -> None:
    """Have the dependents of these entries planned again, since their parents are about to go."""
    _update(
        list(_entries().filter(parent_id__in=parents).values_list("id", flat=True)), planned_from=""
    )


def _update(ids: list[int], **values: Any) -> None:
    for start in range(0, len(ids), BATCH_ROWS):
        _entries().filter(id__in=ids[start : start + BATCH_ROWS]).update(**values)
