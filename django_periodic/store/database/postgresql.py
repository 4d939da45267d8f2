"""The SQL that is particular to PostgreSQL."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime
from typing import Any

from django.db.transaction import atomic

from django_periodic.core.tuning import LOCK_TIMEOUT
from django_periodic.store.database.dialect import Columns, Dialect, is_json, listed
from django_periodic.store.database.listener import listening

# Unescaped, since a database in SQL_ASCII refuses the escape for any character beyond ASCII.
_encode = json.JSONEncoder(
    default=datetime.isoformat, check_circular=False, ensure_ascii=False
).encode
#: Every query has an index made for it. With statistics from before a burst, the planner would
#: read the whole backlog instead.
_ON_INDEXES = dict.fromkeys(("enable_seqscan", "enable_bitmapscan", "enable_sort", "jit"), "off")


def _set_locally(settings: dict[str, str]) -> str:
    calls = (f"set_config('{name}', '{value}', true)" for name, value in settings.items())
    return f"SELECT {', '.join(calls)}"


def _array(ids: Iterable[Any]) -> str:
    """Return the ids as one constant, which is much quicker to parse than a list of them."""
    return f"'{{{listed(ids)}}}'::bigint[]"


class PostgreSQL(Dialect):
    no_instant = "NULL::timestamp"
    needs_planner_settings = True

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        has_own_cursors = "cursor_factory" in connection.settings_dict["OPTIONS"]
        self.joins_statements = not (
            has_own_cursors or connection.features.uses_server_side_binding
        )
        self.has_next_set = connection.Database.__name__ != "psycopg2"

    @contextmanager
    def transaction(self, most_idle: float) -> Iterator[None]:
        limits = {
            "lock_timeout": f"{LOCK_TIMEOUT}s",
            # A node frozen in mid-transaction must not keep its rows from the others.
            "idle_in_transaction_session_timeout": f"{round(most_idle)}s",
        }
        with super().transaction(most_idle):
            # The driver would spend a round trip on each of BEGIN and COMMIT, so we send them.
            raw = self.connection.connection
            raw.autocommit = True
            try:
                with self.pipelined():
                    self.execute_later("BEGIN ISOLATION LEVEL READ COMMITTED")
                    self.execute_later(_set_locally(limits | _ON_INDEXES))
                    yield
                    self.execute_later("COMMIT")
            except BaseException:
                with suppress(self.connection.Database.Error), raw.cursor() as cursor:
                    cursor.execute("ROLLBACK")
                raise

    def query_on_indexes(self, sql: str, params: Sequence[Any]) -> list[Any]:
        if not self.connection.get_autocommit():  # the settings would outlast the query
            return self.query(sql, params)
        # Statements that are sent together are one transaction.
        with self.pipelined() if self.joins_statements else atomic(self.connection.alias):
            self.execute_later(_set_locally(_ON_INDEXES))
            return self.query_later(sql, params)()

    def listening(self, wake: Any) -> AbstractContextManager[None]:
        return listening(self.connection, wake)

    def uptime(self) -> float:
        [(seconds,)] = self.query("SELECT EXTRACT(EPOCH FROM now() - pg_postmaster_start_time())")
        return float(seconds)

    def is_about_a_value(self, error: Exception) -> bool:
        # A value that is too large or too deep, or one that a trigger has refused.
        cause = error.__cause__
        return str(getattr(cause, "sqlstate", getattr(cause, "pgcode", "")))[:2] in ("54", "P0")

    def insert(self, batch: Columns) -> list[int]:
        values, params = self._expressions(batch, "position", list)
        inserted = self.query_later(
            f"INSERT INTO {batch.table} ({', '.join(values)}) SELECT {', '.join(values.values())}"
            f" FROM generate_series(0, {len(batch.ids) - 1}) position RETURNING id",
            params,
        )
        return [pk for (pk,) in inserted()]

    def update(self, batch: Columns) -> None:
        # Looked up by id and not joined, which leaves the planner nothing to get wrong.
        values, params = self._expressions(
            batch, "id::text", lambda column: dict(zip(batch.ids, column, strict=True))
        )
        assignments = ", ".join(f"{name} = {value}" for name, value in values.items())
        self.execute_later(
            f"UPDATE {batch.table} SET {assignments} WHERE id {self.among(batch.ids)}", params
        )

    def among(self, ids: Iterable[Any]) -> str:
        return f"= ANY({_array(ids)})"

    def with_any_of(
        self, table: str, where: str, params: Sequence[Any], column: str, texts: Sequence[str]
    ) -> tuple[str, Sequence[Any]]:
        # Given IN and no statistics, the planner reads all the rows of `where` and filters them.
        each = f"SELECT id FROM {table} WHERE {where} AND {column} = wanted OFFSET 0"
        ids = f"SELECT id FROM unnest(%s::text[]) wanted, LATERAL ({each}) found"
        return f"id {self._is_among(ids)}", [list(texts), *params]

    def _entry_ids(self, ids: Iterable[Any]) -> str:
        return f"unnest({_array(ids)}) wanted(id)"

    def _is_among(self, select: str) -> str:
        return f"= ANY(ARRAY({select}))"  # IN could be planned as a join, with a scan

    def _expressions(
        self, batch: Columns, key: str, collect: Callable[[Sequence[Any]], Any]
    ) -> tuple[dict[str, str], list[Any]]:
        """Return SQL for each column. One that varies is a single JSON parameter, read by `key`."""
        values, params = {}, []
        for field, value in batch.shared.items():
            values[self.name(field)] = f"%s::{self._type(field)}"
            params.append(_encode(value) if is_json(field) and value is not None else value)
        for field, column in batch.varying.items():
            values[self.name(field)] = (
                f"NULLIF(%s::jsonb -> {key}, 'null')"
                if is_json(field)
                else f"(%s::jsonb ->> {key})::{self._type(field)}"
            )
            params.append(_encode(collect(column)))
        return values, params

    def _type(self, field: Any) -> str:
        # A cast to varchar would cut what is too long, in silence.
        return "text" if field.max_length else str(field.db_type(self.connection))
