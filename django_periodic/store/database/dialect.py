"""The SQL that differs between databases. Each vendor's file overrides what it must."""

import functools
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from django.db.models import Model
from django.db.transaction import atomic

from django_periodic.core.tags import tag
from django_periodic.models import Entry, KeyLock, Run
from django_periodic.models.columns import TaggedField
from django_periodic.models.readable import instant_sql
from django_periodic.models.records import BLOCKED_LANE, LIMITED_BELOW
from django_periodic.schedules.timeline import EPOCH
from django_periodic.store.database.pipeline import Later, Pipeline

RUN = Run._meta.db_table
#: The runs in the index `periodic_run_blocked`.
IS_BLOCKED = f"status = 'pending' AND lane = {BLOCKED_LANE}"
#: The columns that hold a status, which is an enum that not every driver takes.
_ENUMS = ("status", "trigger")
_NAIVE_EPOCH = EPOCH.replace(tzinfo=None)


@functools.cache
def field_of(model: type[Model], name: str) -> Any:
    return model._meta.get_field(name)


def is_json(field: Any) -> bool:
    return bool(field.get_internal_type() == "JSONField")


def is_tagged(field: Any) -> bool:
    return isinstance(field, TaggedField)


class Columns:
    """Rows to be written, by column. In a burst most columns hold one value, which is sent once."""

    def __init__(
        self, model: type[Model], names: Sequence[str], rows: Iterable[Sequence[Any]]
    ) -> None:
        self.table = model._meta.db_table
        self.shared: dict[Any, Any] = {}
        self.varying: dict[Any, Sequence[Any]] = {}
        self.ids: Sequence[Any] = ()
        for name, values in zip(names, zip(*rows, strict=True), strict=False):
            field = field_of(model, name)
            convert = str if name in _ENUMS else tag if is_tagged(field) else None
            if name == "id":
                self.ids = values
            elif _are_all_the_same(field, values):
                self.shared[field] = convert(values[0]) if convert else values[0]
            else:
                self.varying[field] = list(map(convert, values)) if convert else values


def _are_all_the_same(field: Any, values: Sequence[Any]) -> bool:
    first = values[0]
    if values[-1] != first or values.count(first) < len(values):
        return False
    # To Python, `[1]`, `[1.0]` and `[True]` are equal.
    return not is_json(field) or first in (None, [], {}) or all(v is first for v in values)


def marks(values: Sequence[Any]) -> str:
    return ", ".join(["%s"] * len(values))


def listed(values: Iterable[Any]) -> str:
    """Return the whole numbers among these values with commas between, or NULL if there is none."""
    return ",".join([str(value) for value in values if type(value) is int]) or "NULL"


class Dialect:
    """SQL that most databases take."""

    text_type, no_instant = "text", "NULL"
    needs_planner_settings = False
    #: FROM clauses that between them find the runs in the index `periodic_run_due`.
    startable_runs: Sequence[str] = (
        f"{RUN} WHERE status = 'pending' AND id > 0"
        f" AND lane > {LIMITED_BELOW} AND NOT lane = {BLOCKED_LANE}",
    )
    #: Whether the driver takes several statements at once, and whether it then gives each result.
    joins_statements = has_next_set = False

    def __init__(self, connection: Any) -> None:
        self.connection = connection

    def query(self, sql: str, params: Any = None) -> list[Any]:
        with self.connection.cursor() as cursor:
            cursor.execute(sql, params)
            return list(cursor.fetchall()) if cursor.description else []

    def query_on_indexes(self, sql: str, params: Sequence[Any]) -> list[Any]:
        """Make a query on its indexes, whatever the statistics say."""
        return self.query(sql, params)

    def query_later(self, sql: str, params: Sequence[Any] = ()) -> Later[list[Any]]:
        """Make a query that, in a transaction, may share a round trip with those that follow."""
        if pipeline := Pipeline.of(self.connection):
            return pipeline.select(sql, params)
        rows = self.query(sql, params)
        return lambda: rows

    def execute_later(self, sql: str, params: Sequence[Any] = ()) -> None:
        """Do the same for a statement whose result is of no interest."""
        if pipeline := Pipeline.of(self.connection):
            pipeline.execute(sql, params)
        else:
            self.query(sql, params)

    def flush(self) -> None:
        """Send the statements that are held back, so that any error in them is raised now."""
        if pipeline := Pipeline.of(self.connection):
            pipeline.send()

    @contextmanager
    def pipelined(self) -> Iterator[None]:
        """Hold statements back within this block, if the driver can send several at once."""
        pipeline = Pipeline(self.connection, has_next_set=self.has_next_set)
        with pipeline.installed() if self.joins_statements else nullcontext():
            yield
            pipeline.send()

    @contextmanager
    def transaction(self, most_idle: float) -> Iterator[None]:
        """Open a transaction that can neither wait long for locks nor hold its own for long."""
        with atomic(self.connection.alias):
            yield

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        with atomic(self.connection.alias), self.pipelined():
            yield

    def tolerating_bad_text(self) -> AbstractContextManager[None]:
        """Have queries replace bytes that are no text, on a database that can store those."""
        return nullcontext()

    def listening(self, wake: Any) -> AbstractContextManager[None]:
        """Call `wake` whenever the ORM changes an entry or a run, if the database can tell."""
        return nullcontext()

    def prepare_lock(self, lock: KeyLock) -> None:
        """Do what must come before a transaction inserts or locks this row."""

    def uptime(self) -> float:
        """Return the seconds since the server started."""
        return float("inf")

    def is_about_a_value(self, error: Exception) -> bool:
        """Whether an error that the driver files with outages would in truth recur for one row."""
        return False

    def lane_heads(self, table: str, index: str, due: str, above: int, status: str = "") -> str:
        """Return a FROM clause for the first row of each lane, which hops along the index.

        The index is on the lane and the `due` column, after the status if one is given.
        """
        condition = f"status = '{status}'" if status else f"{due} IS NOT NULL"

        def first_after(lane: object) -> str:
            where = f"{condition} AND lane > {lane}"
            return f"(SELECT id FROM {table} WHERE {where} ORDER BY lane, {due} LIMIT 1)"

        following = first_after(f"(SELECT lane FROM {table} WHERE id = head)")
        heads = (
            f"WITH RECURSIVE heads(head) AS (SELECT {first_after(above)} UNION ALL"
            f" SELECT {following} FROM heads WHERE head IS NOT NULL) SELECT head FROM heads"
        )
        return f"{table} WHERE id {self._is_among(heads)}"

    def entries_with_blocked_runs(self) -> str:
        """Return a select of their ids, which hops along the index of blocked runs."""

        def first_after(entry_id: object) -> str:
            where = f"{IS_BLOCKED} AND entry_id > {entry_id}"
            return f"(SELECT entry_id FROM {RUN} WHERE {where} ORDER BY entry_id LIMIT 1)"

        return (
            f"WITH RECURSIVE found(number) AS (SELECT {first_after(0)} UNION ALL SELECT"
            f" {first_after('number')} FROM found WHERE number IS NOT NULL) SELECT * FROM found"
        )

    def first_blocked_runs(self, entry_ids: Iterable[Any], condition: str) -> str:
        """Return a clause for the first blocked run of each entry that meets this condition."""
        own = f"{RUN} own WHERE entry_id = wanted.id AND {IS_BLOCKED} {condition}"
        first = f"SELECT own.id FROM {own} ORDER BY is_patient, id LIMIT 1"
        return f"id {self._is_among(f'SELECT ({first}) FROM {self._entry_ids(entry_ids)}')}"

    def among(self, ids: Iterable[Any]) -> str:
        """Return the test that a column has one of these numbers."""
        return f"IN ({listed(ids)})"

    def with_any_of(
        self, table: str, where: str, params: Sequence[Any], column: str, texts: Sequence[str]
    ) -> tuple[str, Sequence[Any]]:
        """Return a clause that looks up each text in an index that begins as `where` does."""
        return f"{where} AND {column} IN ({marks(texts)})", [*params, *texts]

    def union(self, selects: Sequence[str]) -> str:
        """Join selects, each with its own order, limit and locks, into one statement."""
        parts = (f"SELECT * FROM ({select}) part" for select in selects)
        return selects[0] if len(selects) == 1 else " UNION ALL ".join(parts)

    def insert(self, batch: Columns) -> list[int]:
        """Insert the rows, and return their new ids in order."""
        names, rows = self._as_rows(batch)
        sql, ids = f"INSERT INTO {batch.table} ({', '.join(names)}) VALUES ({marks(names)})", []
        with self.connection.cursor() as cursor:
            for row in rows:
                cursor.execute(sql, row)
                ids.append(cursor.lastrowid)
        return ids

    def update(self, batch: Columns) -> None:
        names, rows = self._as_rows(batch)
        assignments = ", ".join(f"{name} = %s" for name in names)
        with self.connection.cursor() as cursor:
            cursor.executemany(
                f"UPDATE {batch.table} SET {assignments} WHERE id = %s",
                [(*row, pk) for row, pk in zip(rows, batch.ids, strict=True)],
            )

    def instant(self, column: str) -> str:
        """Return SQL that selects a time for `stored_instant` to read."""
        return instant_sql(column, self.connection.vendor)

    def name(self, field: Any) -> str:
        return str(self.connection.ops.quote_name(field.column))

    def _entry_ids(self, ids: Iterable[Any]) -> str:
        return f"{Entry._meta.db_table} wanted WHERE wanted.id {self.among(ids)}"

    def _is_among(self, select: str) -> str:
        return f"IN ({select})"

    def _prepared(self, field: Any, values: Sequence[Any]) -> Sequence[Any]:
        """Return the values as the driver takes them. Numbers, text and null need no work."""
        if field.get_internal_type() == "DateTimeField":  # as the field does it, but much faster
            return [at and (_NAIVE_EPOCH + (at - EPOCH)).isoformat(" ") for at in values]
        if is_json(field):
            return [None if value is None else json.dumps(value) for value in values]
        return values

    def _as_rows(self, batch: Columns) -> tuple[list[str], list[tuple[Any, ...]]]:
        columns = [[*self._prepared(f, [one])] * len(batch.ids) for f, one in batch.shared.items()]
        columns += [[*self._prepared(f, values)] for f, values in batch.varying.items()]
        return [*map(self.name, (*batch.shared, *batch.varying))], [*zip(*columns, strict=True)]
