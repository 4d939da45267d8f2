"""The little SQL that differs between databases."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import chain
from typing import Any

from django.db import DataError, Error, OperationalError, connections

from django_periodic.models import Run, Token
from django_periodic.models.routing import primary
from django_periodic.store.batches import Batch, is_json

RUN = Run._meta.db_table
_HEAD = "lane, job, backend, priority, due_at"


def _head_after(lane: object, hint: str = "") -> str:
    return (
        f"SELECT {_HEAD} FROM {RUN} {hint}"
        f" WHERE status = 'pending' AND lane > {lane} ORDER BY lane, due_at LIMIT 1"
    )


class Dialect:
    """SQL that any database takes."""

    lane_hint = ""
    needs_planner_settings = False

    def __init__(self, connection: Any) -> None:
        self.connection = connection

    def query(self, sql: str, params: Sequence[Any] | None = None) -> list[Any]:
        with self.connection.cursor() as cursor:
            cursor.execute(sql, params)
            return list(cursor.fetchall()) if cursor.description else []

    @contextmanager
    def session_limits(self, most_idle: float) -> Iterator[None]:
        """Wraps a short transaction and its commit, where limits cannot be set from within it."""
        yield

    @contextmanager
    def short_transaction(self, most_idle: float) -> Iterator[None]:
        """Wraps the body of a transaction that must neither wait long nor hold locks long."""
        yield

    def lane_heads(self) -> list[Any]:
        """Each lane's first pending run, found by hopping through the index from lane to lane."""
        heads: list[Any] = []
        while found := self.query(_head_after(heads[-1][0] if heads else 0, self.lane_hint)):
            heads += found
        return heads

    def insert(self, batch: Batch) -> list[int]:
        """Returns the new ids, in order."""
        names, rows = self._as_rows(batch)
        into, marks = f"INSERT INTO {batch.table} ({', '.join(names)}) VALUES ", _marks(names)
        ids = []
        if not self.connection.features.can_return_rows_from_bulk_insert:
            with self.connection.cursor() as cursor:
                for row in rows:
                    cursor.execute(f"{into}({marks})", row)
                    ids.append(cursor.lastrowid)
            return ids
        # A hundred runs with the largest arguments still fit in one MySQL packet.
        for some in (rows[start : start + 100] for start in range(0, len(rows), 100)):
            values = ", ".join([f"({marks})"] * len(some))
            inserted = self.query(f"{into}{values} RETURNING id", list(chain(*some)))
            ids += [pk for (pk,) in inserted]
        return ids

    def update(self, batch: Batch) -> None:
        names, rows = self._as_rows(batch)
        assignments = ", ".join(f"{name} = %s" for name in names)
        with self.connection.cursor() as cursor:
            cursor.executemany(
                f"UPDATE {batch.table} SET {assignments} WHERE id = %s",
                [(*row, pk) for row, pk in zip(rows, batch.ids, strict=True)],
            )

    def selected(self, field: Any) -> str:
        """How to select a column; an instant comes as UTC."""
        return self._name(field)

    def _name(self, field: Any) -> str:
        return str(self.connection.ops.quote_name(field.column))

    def _prepared(self, field: Any, values: Sequence[Any]) -> Sequence[Any]:
        """Numbers, text and null need no preparing."""
        if field.get_internal_type() not in ("DateTimeField", "JSONField"):
            return values
        return [None if v is None else field.get_db_prep_save(v, self.connection) for v in values]

    def _as_rows(self, batch: Batch) -> tuple[list[str], list[tuple[Any, ...]]]:
        columns = [
            list(self._prepared(f, [value])) * batch.size for f, value in batch.shared.items()
        ]
        columns += [list(self._prepared(f, values)) for f, values in batch.varying.items()]
        return list(map(self._name, (*batch.shared, *batch.varying))), list(
            zip(*columns, strict=True)
        )


def _marks(names: Sequence[str]) -> str:
    return ", ".join(["%s"] * len(names))


class SQLite(Dialect):
    @contextmanager
    def short_transaction(self, most_idle: float) -> Iterator[None]:
        # Takes the write lock. A transaction that first reads fails at once if it meets a writer.
        self.query(f"DELETE FROM {Token._meta.db_table} WHERE 0")
        yield

    def insert(self, batch: Batch) -> list[int]:
        names, rows = self._as_rows(batch)
        with self.connection.cursor() as cursor:
            cursor.executemany(
                f"INSERT INTO {batch.table} ({', '.join(names)}) VALUES ({_marks(names)})", rows
            )
        [(last,)] = self.query("SELECT last_insert_rowid()")
        return list(range(last - len(rows) + 1, last + 1))  # there is one writer at a time


class MySQL(Dialect):
    lane_hint = "FORCE INDEX (periodic_run_lane)"

    _INCORRECT_STRING_VALUE = 1366

    def query(self, sql: str, params: Sequence[Any] | None = None) -> list[Any]:
        try:
            return super().query(sql, params)
        except OperationalError as error:
            # mysqlclient files it with outages, but trying again would fail for ever.
            if error.args[0] == self._INCORRECT_STRING_VALUE:
                raise DataError(*error.args) from error
            raise

    @contextmanager
    def session_limits(self, most_idle: float) -> Iterator[None]:
        limits = {"innodb_lock_wait_timeout": 2}
        if self.connection.mysql_is_mariadb:
            limits["idle_transaction_timeout"] = round(most_idle)
        self.query("SET " + ", ".join(f"{name} = {value}" for name, value in limits.items()))
        try:
            yield
        finally:
            with suppress(Error), self.connection.wrap_database_errors:
                if raw := self.connection.connection:  # without reconnecting after an error
                    raw.query("SET " + ", ".join(f"{name} = DEFAULT" for name in limits))

    def update(self, batch: Batch) -> None:
        names = ["id", *map(self._name, batch.varying)]
        columns = [batch.ids, *(self._prepared(*column) for column in batch.varying.items())]
        selects = ["SELECT " + ", ".join(f"%s AS {name}" for name in names)]
        selects += [f"SELECT {_marks(names)}"] * (batch.size - 1)
        assignments = [f"old.{name} = new.{name}" for name in names[1:]]
        assignments += [f"old.{self._name(field)} = %s" for field in batch.shared]
        shared = [self._prepared(field, [value])[0] for field, value in batch.shared.items()]
        # By primary key even on a small table, where a scan would wait for others' locks.
        self.query(
            f"UPDATE ({' UNION ALL '.join(selects)}) new"
            f" STRAIGHT_JOIN {batch.table} old FORCE INDEX (PRIMARY) ON old.id = new.id"
            f" SET {', '.join(assignments)}",
            [*chain(*zip(*columns, strict=True)), *shared],
        )


class PostgreSQL(Dialect):
    needs_planner_settings = True

    @contextmanager
    def short_transaction(self, most_idle: float) -> Iterator[None]:
        local_settings = {
            "lock_timeout": "2s",
            # A node frozen in mid-transaction must not keep its rows from the others.
            "idle_in_transaction_session_timeout": f"{round(most_idle)}s",
            # Every query has an index made for it, which statistics from before a burst would
            # talk the planner out of.
            "enable_seqscan": "off",
            "enable_bitmapscan": "off",
            "enable_sort": "off",
            "jit": "off",
        }
        calls = (f"set_config('{name}', '{value}', true)" for name, value in local_settings.items())
        self.query(f"SELECT {', '.join(calls)}")
        yield

    def lane_heads(self) -> list[Any]:
        return self.query(
            f"WITH RECURSIVE lanes AS (({_head_after(0)}) UNION ALL"
            f" SELECT head.* FROM lanes, LATERAL ({_head_after('lanes.lane')}) head)"
            " SELECT * FROM lanes"
        )

    def insert(self, batch: Batch) -> list[int]:
        values, params = self._expressions(batch, "position", list)
        inserted = self.query(
            f"INSERT INTO {batch.table} ({', '.join(values)}) SELECT {', '.join(values.values())}"
            f" FROM generate_series(0, {batch.size - 1}) position RETURNING id",
            params,
        )
        return [pk for (pk,) in inserted]

    def update(self, batch: Batch) -> None:
        # Looked up by id and not joined, which leaves the planner nothing to get wrong.
        values, params = self._expressions(
            batch, "id::text", lambda column: dict(zip(batch.ids, column, strict=True))
        )
        assignments = ", ".join(f"{name} = {value}" for name, value in values.items())
        self.query(
            f"UPDATE {batch.table} SET {assignments} WHERE id = ANY(%s::bigint[])",
            [*params, f"{{{','.join(map(str, batch.ids))}}}"],
        )

    def _expressions(
        self, batch: Batch, key: str, collect: Callable[[Sequence[Any]], Any]
    ) -> tuple[dict[str, str], list[Any]]:
        """SQL for each column. One that varies is a single JSON parameter, read by `key`."""
        values, params = {}, []
        for field, value in batch.shared.items():
            values[self._name(field)] = f"%s::{self._type(field)}"
            params.append(_encode(value) if is_json(field) and value is not None else value)
        for field, column in batch.varying.items():
            values[self._name(field)] = (
                f"NULLIF(%s::jsonb -> {key}, 'null')"
                if is_json(field)
                else f"(%s::jsonb ->> {key})::{self._type(field)}"
            )
            params.append(_encode(collect(column)))
        return values, params

    def selected(self, field: Any) -> str:
        # The driver reads a time without a zone in C; Django has it read the others in Python.
        is_instant = field.get_internal_type() == "DateTimeField"
        return self._name(field) + (" AT TIME ZONE 'UTC' AS instant" if is_instant else "")

    def _type(self, field: Any) -> str:
        # A cast to varchar would cut what is too long, in silence.
        return "text" if field.max_length else str(field.db_type(self.connection))


_encode = json.JSONEncoder(default=datetime.isoformat, check_circular=False).encode


_DIALECTS = {"sqlite": SQLite, "mysql": MySQL, "postgresql": PostgreSQL}


def dialect() -> Dialect:
    connection = connections[primary()]
    return _DIALECTS.get(connection.vendor, Dialect)(connection)
