"""The little SQL that differs between databases."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any

from django.db import Error, connections
from django.db.models import Model

from django_periodic.models import Run, Token
from django_periodic.models.routing import primary

Row = Mapping[str, Any]
RUN = Run._meta.db_table


class Dialect:
    """SQL that any database takes."""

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

    def lane_heads(self) -> str:
        """Selects each lane's first pending run, hopping through the index from lane to lane."""
        after = (
            f"SELECT lane FROM {RUN} WHERE status = 'pending' AND lane > %s ORDER BY lane LIMIT 1"
        )
        return f"""
            WITH RECURSIVE lanes(lane) AS (
                SELECT ({after % 0})
                UNION ALL SELECT ({after % "lanes.lane"}) FROM lanes WHERE lanes.lane IS NOT NULL
            ) {self._first_in("lanes")}
        """

    @staticmethod
    def _first_in(lanes: str) -> str:
        return f"""
            SELECT head.lane, head.job, head.backend, head.priority, head.due_at
            FROM {lanes} JOIN {RUN} head ON head.id = (
                SELECT id FROM {RUN} WHERE status = 'pending' AND lane = lanes.lane
                ORDER BY due_at LIMIT 1
            )
        """

    def insert(self, model: type[Model], rows: Sequence[Row]) -> list[int]:
        """Insert rows that have the same keys; return their ids, in order."""
        objects = [model(**row) for row in rows]
        if self.connection.features.can_return_rows_from_bulk_insert:
            # A hundred runs with the largest arguments still fit in one MySQL packet.
            model._base_manager.using(self.connection.alias).bulk_create(objects, batch_size=100)
        else:
            for instance in objects:
                instance.save(using=self.connection.alias, force_insert=True)
        return [instance.pk for instance in objects]

    def update(self, model: type[Model], rows: Sequence[Row]) -> None:
        """Give each row, found by the `id` that is its first key, its own values."""
        names = self._quoted(rows)
        assignments = ", ".join(f"{name} = %s" for name in names[1:])
        with self.connection.cursor() as cursor:
            cursor.executemany(
                f"UPDATE {model._meta.db_table} SET {assignments} WHERE id = %s",
                [[*values, pk] for pk, *values in self._prepared(model, rows)],
            )

    def _quoted(self, rows: Sequence[Row]) -> list[str]:
        return [self.connection.ops.quote_name(name) for name in rows[0]]

    def _prepared(self, model: type[Model], rows: Sequence[Row]) -> list[list[Any]]:
        """Rows as lists of parameters. Numbers, text and null mostly need no preparing."""
        fields: list[Any] = [model._meta.get_field(name) for name in rows[0]]
        kinds = [field.get_internal_type() for field in fields]
        return [
            [
                field.get_db_prep_save(value, self.connection)
                if value is not None and kind in ("DateTimeField", "JSONField")
                else value
                for field, kind, value in zip(fields, kinds, row.values(), strict=True)
            ]
            for row in rows
        ]


class SQLite(Dialect):
    @contextmanager
    def short_transaction(self, most_idle: float) -> Iterator[None]:
        # Takes the write lock. A transaction that first reads fails at once if it meets a writer.
        self.query(f"DELETE FROM {Token._meta.db_table} WHERE 0")
        yield

    def insert(self, model: type[Model], rows: Sequence[Row]) -> list[int]:
        names = self._quoted(rows)
        marks = ", ".join(["%s"] * len(names))
        with self.connection.cursor() as cursor:
            cursor.executemany(
                f"INSERT INTO {model._meta.db_table} ({', '.join(names)}) VALUES ({marks})",
                self._prepared(model, rows),
            )
        [(last,)] = self.query("SELECT last_insert_rowid()")
        return list(range(last - len(rows) + 1, last + 1))  # there is one writer at a time


class MySQL(Dialect):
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

    def lane_heads(self) -> str:
        lanes = f"SELECT status, lane FROM {RUN} WHERE status = 'pending' AND lane > 0"
        return self._first_in(f"({lanes} GROUP BY status, lane) lanes")

    def update(self, model: type[Model], rows: Sequence[Row]) -> None:
        names = self._quoted(rows)
        selects = ["SELECT " + ", ".join(f"%s AS {name}" for name in names)]
        selects += ["SELECT " + ", ".join(["%s"] * len(names))] * (len(rows) - 1)
        # By primary key even on a small table, where a scan would wait for others' locks.
        self.query(
            f"UPDATE ({' UNION ALL '.join(selects)}) new"
            f" STRAIGHT_JOIN {model._meta.db_table} old FORCE INDEX (PRIMARY) ON old.id = new.id"
            f" SET {', '.join(f'old.{name} = new.{name}' for name in names[1:])}",
            [value for values in self._prepared(model, rows) for value in values],
        )


class PostgreSQL(Dialect):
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
            "jit": "off",
        }
        calls = (f"set_config('{name}', '{value}', true)" for name, value in local_settings.items())
        self.query(f"SELECT {', '.join(calls)}")
        yield

    def insert(self, model: type[Model], rows: Sequence[Row]) -> list[int]:
        names, table = ", ".join(self._quoted(rows)), model._meta.db_table
        inserted = self.query(
            f"INSERT INTO {table} ({names}) SELECT {names}"
            f" FROM json_populate_recordset(NULL::{table}, %s::json) RETURNING id",
            [self._document(rows)],
        )
        return [pk for (pk,) in inserted]

    def update(self, model: type[Model], rows: Sequence[Row]) -> None:
        table = model._meta.db_table
        assignments = ", ".join(f"{name} = new.{name}" for name in self._quoted(rows)[1:])
        ids = ",".join(str(row["id"]) for row in rows)
        self.query(
            f"UPDATE {table} SET {assignments}"
            f" FROM json_populate_recordset(NULL::{table}, %s::json) new"
            f" WHERE {table}.id = new.id AND {table}.id = ANY(%s::bigint[])",
            [self._document(rows), f"{{{ids}}}"],
        )

    @staticmethod
    def _document(rows: Sequence[Row]) -> str:
        """A whole batch as one parameter, which the driver need not adapt value by value."""
        return json.dumps(
            rows, default=datetime.isoformat, separators=(",", ":"), check_circular=False
        )


_DIALECTS = {"sqlite": SQLite, "mysql": MySQL, "postgresql": PostgreSQL}


def dialect() -> Dialect:
    connection = connections[primary()]
    return _DIALECTS.get(connection.vendor, Dialect)(connection)
