"""Checks the parents of the entries that an import writes, and puts parents first."""

from collections.abc import Mapping

from django_periodic.core.wording import show, suggest
from django_periodic.models import Entry
from django_periodic.models.routing import primary
from django_periodic.schedules import parent_in

_NAMES_SHOWN = 6
_MOST_SUGGESTIONS = 20


def order_chains(schedules: Mapping[str, str]) -> tuple[dict[str, int], dict[str, str]]:
    """Take the schedules to be written, by name. Return their depths, and those refused and why.

    An entry with no parent has depth 0, and may be missing from the depths.
    """
    written = {name: parent_in(text) for name, text in schedules.items()}
    if not any(written.values()):
        return {}, {}
    rows = Entry.objects.using(primary()).filter(retired=False).values_list("name", "schedule")
    stored = {name: parent_in(text) for name, text in rows}
    refused: dict[str, str] = {}
    while True:
        # A refused entry stays as it is stored, which may mend or break the entries after it.
        depths, causes = _walk(stored | written, written)
        if not causes:
            return depths, refused
        refused |= causes
        written = {name: parent for name, parent in written.items() if name not in causes}
        # Those after an entry that will not exist go in the same round, parents first.
        for name in sorted(written, key=depths.__getitem__):
            if (parent := written[name]) in refused and parent not in stored:
                refused[name] = f"It runs after {show(parent)}, which cannot be imported."
                del written[name]


def _walk(
    parents: Mapping[str, str | None], written: Mapping[str, object]
) -> tuple[dict[str, int], dict[str, str]]:
    """Follow each written entry up its chain. Return the depths, and the problems on the way."""
    depths: dict[str, int] = {}
    causes: dict[str, str] = {}
    for start in written:
        path: dict[str, None] = {}
        name: str | None = start
        while name in parents and name is not None and name not in depths and name not in path:
            path[name] = None
            name = parents[name]
        names = list(path)
        if name in path and name is not None:
            cycle = names[names.index(name) :]
            shown = ", ".join(map(show, cycle[:_NAMES_SHOWN]))
            shown += ", ..." if len(cycle) > _NAMES_SHOWN else ""
            cause = f"These would run after each other in a cycle: {shown}. Give one a time."
            causes |= {member: cause for member in cycle if member in written}
        elif name is not None and name not in parents and names[-1] in written:
            hint = suggest(name, parents.keys() - path) if len(causes) < _MOST_SUGGESTIONS else ""
            causes[names[-1]] = (
                f"No entry named {show(name)} is imported, or stored and not retired.{hint}"
            )
        first = depths.get(name or "", -1) + 1
        depths |= {member: depth for depth, member in enumerate(reversed(names), first)}
    return depths, causes
