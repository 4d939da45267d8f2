"""The SQL that is particular to SQLite."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

from django_periodic.models import Token
from django_periodic.store.database.dialect import Columns, Dialect, marks


class SQLite(Dialect):
    def query(self, sql: str, params: Sequence[Any] | None = None) -> list[Any]:
        # SQLite stores any bytes as text, and by default one bad byte fails the whole query.
        self.connection.ensure_connection()
        raw = self.connection.connection
        usual, raw.text_factory = raw.text_factory, partial(str, encoding="utf-8", errors="replace")
        try:
            return super().query(sql, params)
        finally:
            raw.text_factory = usual

    @contextmanager
    def limited(self, atomic: AbstractContextManager[None], most_idle: float) -> Iterator[None]:
        with atomic:
            # Takes the write lock. A transaction that first reads fails at once beside a writer.
            self.query(f"DELETE FROM {Token._meta.db_table} WHERE 0")
            yield

    def instant(self, column: str) -> str:
        return f"+{column}"  # as an expression, which the driver does not try to parse

    def insert(self, batch: Columns) -> list[int]:
        names, rows = self._as_rows(batch)
        with self.connection.cursor() as cursor:
            sql = f"INSERT INTO {batch.table} ({', '.join(names)}) VALUES ({marks(names)})"
            cursor.executemany(sql, rows)
        [(last,)] = self.query("SELECT last_insert_rowid()")
        return list(range(last - len(rows) + 1, last + 1))  # there is one writer at a time
