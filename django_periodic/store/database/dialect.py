"""The SQL that differs between databases. Each vendor's file overrides what it must."""

import functools
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC
from typing import Any

from django.db.models import Model

from django_periodic.core.tags import tag
from django_periodic.models import KeyLock
from django_periodic.models.columns import TaggedField
from django_periodic.models.readable import instant_sql

#: The columns that hold a status, which is an enum that not every driver takes.
_ENUMS = ("status", "trigger")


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


class Dialect:
    """SQL that most databases take."""

    text_type, no_instant = "text", "NULL"
    needs_planner_settings = False

    def __init__(self, connection: Any) -> None:
        self.connection = connection

    def query(self, sql: str, params: Any = None) -> list[Any]:
        with self.connection.cursor() as cursor:
            cursor.execute(sql, params)
            return list(cursor.fetchall()) if cursor.description else []

    @contextmanager
    def limited(self, atomic: AbstractContextManager[None], most_idle: float) -> Iterator[None]:
        """Enter `atomic`, as a transaction that can neither wait long nor hold its locks long."""
        with atomic:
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

    def _is_among(self, select: str) -> str:
        return f"IN ({select})"

    def _prepared(self, field: Any, values: Sequence[Any]) -> Sequence[Any]:
        """Return the values as the driver takes them. Numbers, text and null need no work."""
        if field.get_internal_type() == "DateTimeField":  # as the field does it, but much faster
            return [at and at.astimezone(UTC).isoformat(" ")[: -len("+00:00")] for at in values]
        if is_json(field):
            return [None if value is None else json.dumps(value) for value in values]
        return values

    def _as_rows(self, batch: Columns) -> tuple[list[str], list[tuple[Any, ...]]]:
        columns = [[*self._prepared(f, [one])] * len(batch.ids) for f, one in batch.shared.items()]
        columns += [[*self._prepared(f, values)] for f, values in batch.varying.items()]
        return [*map(self.name, (*batch.shared, *batch.varying))], [*zip(*columns, strict=True)]
