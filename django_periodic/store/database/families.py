"""Brings the members of families in line with the objects that `for_each` gives."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from django.db.models import Exists, OuterRef, Q, QuerySet

from django_periodic import clock
from django_periodic.core import tuning
from django_periodic.core.declarations import fields_to_json
from django_periodic.core.families import FamilyDeclaration, Key, key_of
from django_periodic.core.payloads import storable_text
from django_periodic.core.wording import counted, sentences, show
from django_periodic.engine.planning import stable_number
from django_periodic.models import Entry, Family, Run, chains
from django_periodic.models.routing import primary, wake_nodes
from django_periodic.schedules import parent_in
from django_periodic.store.database import reconciling, sql
from django_periodic.store.database.batches import isolate, outage_errors
from django_periodic.store.database.dialect import marks
from django_periodic.store.database.entries import ENTRY

#: How many of the objects that have no proper entry are named in the family's error.
_MOST_NAMED = 3


class _IdSet:
    """A set of ids that takes about one bit for each, so that a large family takes no memory."""

    def __init__(self) -> None:
        self._blocks: dict[int, int] = defaultdict(int)

    def add(self, pk: int) -> None:
        self._blocks[pk >> 10] |= 1 << (pk & 1023)

    def discard(self, pk: int) -> None:
        self._blocks[pk >> 10] &= ~(1 << (pk & 1023))

    def batches(self) -> Iterator[list[int]]:
        blocks = (item for item in self._blocks.items() if item[1])
        ids = (n << 10 | bit for n, bits in blocks for bit in range(1024) if bits >> bit & 1)
        while batch := list(islice(ids, tuning.MEMBERS_AT_ONCE)):
            yield batch


class _Change(NamedTuple):
    """A member that must be written. It has no id if it is new."""

    key: str
    id: int | None
    digest: int
    values: dict[str, Any]


def members(names: Iterable[str]) -> QuerySet[Any]:
    return sql.rows(Entry).filter(family__in=list(names))


def note_declared(family: FamilyDeclaration) -> QuerySet[Any]:
    """Give the family its row if it has none, and return a queryset of that row."""
    if not (row := sql.rows(Family).filter(name=family.name)).exists():
        new = Family(**{name: family.template[name] for name in ("name", "job", "schedule")})
        sql.rows(Family).bulk_create([new], ignore_conflicts=True)
    return row


class Departures:
    """The members that a family had before its objects were read, less those that are still there.

    One that somebody adds or brings back meanwhile is therefore not retired by mistake.
    """

    def __init__(self, names: Sequence[str], key: Key | None = None) -> None:
        self._names, self._active, self._retired = names, _IdSet(), _IdSet()
        own = Q() if key is None else Q(family_key=storable_text(str(key)))
        for name in names:
            page = every = members([name]).filter(own).order_by("family_key")
            while page is not None:
                with sql.on_indexes():
                    found = list(
                        page.values_list("id", "family_key", "retired")[: tuning.REVIEWED_AT_ONCE]
                    )
                for pk, _, is_retired in found:
                    (self._retired if is_retired else self._active).add(pk)
                is_full = len(found) == tuning.REVIEWED_AT_ONCE and found[-1][1] is not None
                page = every.filter(family_key__gt=found[-1][1]) if is_full else None  # type: ignore[assignment]

    def note_present(self, pk: int) -> None:
        self._active.discard(pk)
        self._retired.discard(pk)

    def retire(self, keep_alive: Callable[[], None] = lambda: None) -> int:
        """Retire the members that have gone, and return their number.

        Those that were retired already are deleted if they have no history.
        """
        count, has_history = 0, Exists(sql.rows(Run).filter(entry=OuterRef("pk")))
        for ids in self._retired.batches():
            with sql.transaction():
                if spent := sql.lock_ids(sql.rows(Entry, ids).filter(~has_history, retired=True)):
                    Entry.objects.using(primary()).filter(pk__in=spent).delete()
            keep_alive()
        for ids in self._active.batches():
            with sql.transaction():  # it waits for a claim, or that member would go on running
                gone = sql.rows(Entry, ids).filter(retired=False)
                count += gone.update(retired=True, changed_at=clock.now(), family=self._names[0])
                wake_nodes(primary())
            keep_alive()
        return count


class Refresh:
    """One refresh of one family, or of its member with one key.

    `plan` gets the ids of each full batch that has been written. If the loop had to plan a steady
    stream of batches, every run would be late.
    """

    def __init__(
        self,
        family: FamilyDeclaration,
        families: Collection[str],
        key: Key | None = None,
        *,
        plan: Callable[[list[int]], None] | None = None,
    ) -> None:
        self._family, self._families, self._key, self._plan = family, families, key, plan
        is_joined = parent_in(family.template["schedule"]) in families
        self._code = json.dumps([fields_to_json(family.template), is_joined], sort_keys=True)
        self.departures = Departures(family.names, key)
        #: The first few errors of single objects, each with its subject, and how many there were.
        self.errors: list[tuple[str, Exception]] = []
        self._error_count = 0

    @property
    def problem(self) -> str:
        """Says which objects were left without a proper entry, if any were."""
        if not self._error_count:
            return ""
        count = counted(self._error_count, "object", "objects")
        causes = (f"{subject}: {describe_error(error)}" for subject, error in self.errors)
        return sentences(f"The entries of {count} could not be made or updated", *causes)

    def follow_objects(self, keep_alive: Callable[[], None] = lambda: None) -> None:
        """Create and update members. It raises whatever `for_each` does."""
        family = self._family
        for objects in family.batches() if self._key is None else [family.find(self._key)]:
            changes = iter(self._changes(objects))
            while batch := list(islice(changes, tuning.MEMBERS_AT_ONCE)):
                isolate(batch, self._write, self._note_refusal)
                if self._plan and len(batch) == tuning.MEMBERS_AT_ONCE:
                    written = self._stored([change.key for change in batch]).values()
                    self._plan([pk for pk, _, _ in written])
                wake_nodes(primary())
            keep_alive()

    def _changes(self, objects: Sequence[Any]) -> Iterator[_Change]:
        keyed = {}
        for obj in objects:
            try:
                key = key_of(obj)
            except ValueError as error:
                self._note_error(self._family.name, error)
            else:
                keyed[storable_text(str(key))] = key, obj
        stored = self._stored(list(keyed))
        for text, (key, obj) in keyed.items():
            pk, known_digest, retired = stored.get(text, (None, None, False))
            if pk is not None:
                self.departures.note_present(pk)
            try:
                own = self._family.own_fields(obj)
                # Validating takes far longer than this, and most members have not changed.
                digest = stable_number(ascii([self._code, key, own]))
                if digest != known_digest or retired:
                    yield _Change(text, pk, digest, self._family.member(key, own, self._families))
            except Exception as error:  # the project's own function; it must harm no other member
                if isinstance(error, outage_errors()):
                    raise
                self._note_error(f"{self._family.name}:{text}", error)

    def _stored(self, keys: Sequence[str]) -> dict[str, tuple[int, int, bool]]:
        """Return each key's member. Of two, as a rename can leave, the older active one counts."""
        names, columns = self._family.names, ("family_key", "id", "family_digest", "retired")
        where = f"family IN ({marks(names)})"
        clause = sql.dialect().with_any_of(ENTRY, where, names, "family_key", keys)
        with sql.on_indexes():
            found = sql.select(Entry, columns, clause) if keys else []
        found.sort(key=lambda row: (row[3], row[1]), reverse=True)
        return {row[0]: row[1:] for row in found}

    def _write(self, batch: Sequence[_Change]) -> None:
        now, new = clock.now(), []
        names = [change.values["name"] for change in batch if change.id is None]
        # An entry that a program made under the member's name is taken over, as code would.
        is_namesake = Q(name__in=names, family=None, declared_name=None)
        ours = sql.rows(Entry).filter(Q(id__in=[c.id for c in batch if c.id]) | is_namesake)
        ids = list(ours.values_list("id", flat=True))
        rows = (
            list(sql.rows(Entry, ids).select_for_update().values(*reconciling.COLUMNS))
            if ids
            else []
        )
        by_id, by_name = ({row[column]: row for row in rows} for column in ("id", "name"))
        renamed: dict[int, tuple[str, str]] = {}
        for key, pk, digest, values in batch:
            origin = {"family": self._family.name, "family_key": key, "family_digest": digest}
            if row := by_id.get(pk) if pk else by_name.get(values["name"]):
                changes = reconciling.changes_to(row, values, now)
                sql.rows(Entry, [row["id"]]).update(**changes, **origin)
                renamed |= {row["id"]: (row["name"], changes["name"])} if "name" in changes else {}
            else:
                new.append(reconciling.new_entry(values, now, **origin))
        sql.rows(Entry).bulk_create(new)
        chains.follow_renames(renamed)
        if keys := [change.key for change in batch if parent_in(change.values["schedule"])]:
            dependents = sql.rows(Entry, (pk for pk, _, _ in self._stored(keys).values()))
            chains.link_now(dict(dependents.values_list("id", "schedule")))

    def _note_refusal(self, change: _Change, cause: str) -> None:
        name = change.values["name"]
        if change.id is None and self._stored([change.key]):
            return  # somebody else has just made it
        if other := sql.rows(Entry).filter(name=name).exclude(id=change.id).first():
            cause = f"Another entry is named {show(other.name)}."
        self._note_error(name, ValueError(cause))

    def _note_error(self, subject: str, error: Exception) -> None:
        self._error_count += 1
        if len(self.errors) < _MOST_NAMED:
            self.errors.append((subject, error))


def describe_error(error: BaseException) -> str:
    return (str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}")[
        :500
    ]
