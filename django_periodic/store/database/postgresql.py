"""The SQL that is particular to PostgreSQL."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from typing import Any

from django_periodic.core.tuning import LOCK_TIMEOUT
from django_periodic.store.database.dialect import Columns, Dialect, is_json
from django_periodic.store.database.listener import listening

# Unescaped, since a database in SQL_ASCII refuses the escape for any character beyond ASCII.
_encode = json.JSONEncoder(
    default=datetime.isoformat, check_circular=False, ensure_ascii=False
).encode


class PostgreSQL(Dialect):
    no_instant = "NULL::timestamp"
    needs_planner_settings = True

    @contextmanager
    def limited(self, atomic: AbstractContextManager[None], most_idle: float) -> Iterator[None]:
        local_settings = {
            "lock_timeout": f"{LOCK_TIMEOUT}s",
            # A node frozen in mid-transaction must not keep its rows from the others.
            "idle_in_transaction_session_timeout": f"{round(most_idle)}s",
            # Every query has an index made for it. With statistics from before a burst, the
            # planner would read the whole backlog instead.
            **dict.fromkeys(("enable_seqscan", "enable_bitmapscan", "enable_sort", "jit"), "off"),
        }
        calls = (f"set_config('{name}', '{value}', true)" for name, value in local_settings.items())
        with atomic:
            self.query(f"SELECT {', '.join(calls)}")
            yield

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
        inserted = self.query(
            f"INSERT INTO {batch.table} ({', '.join(values)}) SELECT {', '.join(values.values())}"
            f" FROM generate_series(0, {len(batch.ids) - 1}) position RETURNING id",
            params,
        )
        return [pk for (pk,) in inserted]

    def update(self, batch: Columns) -> None:
        # Looked up by id and not joined, which leaves the planner nothing to get wrong.
        values, params = self._expressions(
            batch, "id::text", lambda column: dict(zip(batch.ids, column, strict=True))
        )
        assignments = ", ".join(f"{name} = {value}" for name, value in values.items())
        self.query(
            f"UPDATE {batch.table} SET {assignments} WHERE id = ANY(%s::bigint[])",
            [*params, f"{{{','.join(map(str, batch.ids))}}}"],
        )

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
