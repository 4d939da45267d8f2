"""The SQL that is particular to SQLite."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import methodcaller
from typing import Any

from django_periodic.models import Token
from django_periodic.store.database.dialect import Columns, Dialect

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False).encode


class SQLite(Dialect):
    def query(self, sql: str, params: Sequence[Any] | None = None) -> list[Any]:
        with self.tolerating_bad_text():
            return super().query(sql, params)

    @contextmanager
    def tolerating_bad_text(self) -> Iterator[None]:
        # SQLite stores any bytes as text, and by default one bad byte fails the whole query.
        self.connection.ensure_connection()
        raw = self.connection.connection
        usual, raw.text_factory = raw.text_factory, methodcaller("decode", "utf-8", "replace")
        try:
            yield
        finally:
            raw.text_factory = usual

    @contextmanager
    def transaction(self, most_idle: float) -> Iterator[None]:
        with super().transaction(most_idle):
            # Takes the write lock. A transaction that first reads fails at once beside a writer.
            self.query(f"DELETE FROM {Token._meta.db_table} WHERE 0")
            yield

    def instant(self, column: str) -> str:
        return f"+{column}"  # as an expression, which the driver does not try to parse

    def insert(self, batch: Columns) -> list[int]:
        if not (expressions := self._expressions(batch)):
            return super().insert(batch)
        values, params = expressions
        select = f"SELECT {', '.join(values.values())} FROM json_each(%s) new"
        self.query(f"INSERT INTO {batch.table} ({', '.join(values)}) {select}", params)
        [(last,)] = self.query("SELECT last_insert_rowid()")
        return list(range(last - len(batch.ids) + 1, last + 1))  # there is one writer at a time

    def update(self, batch: Columns) -> None:
        has_update_from = self.connection.Database.sqlite_version_info >= (3, 33)
        if not (has_update_from and (expressions := self._expressions(batch))):
            super().update(batch)
            return
        values, params = expressions
        assignments = ", ".join(f"{name} = {value}" for name, value in values.items())
        source = f"json_each(%s) new WHERE {batch.table}.id = json_extract(new.value, '$[0]')"
        self.query(f"UPDATE {batch.table} SET {assignments} FROM {source}", params)

    def _expressions(self, batch: Columns) -> tuple[dict[str, str], list[Any]] | None:
        """Return SQL for each column. Those that vary are read from the last parameter, as JSON.

        With a statement for each row, the driver would compete with the jobs for the GIL each time.
        """
        columns = (self._prepared(*column) for column in batch.varying.items())
        try:
            rows = _encode([*zip(batch.ids, *columns, strict=True)])
        except (TypeError, ValueError):  # raw SQL has left a blob or an infinity in some column
            return None
        values = {self.name(field): "%s" for field in batch.shared}
        for position, field in enumerate(batch.varying, start=1):
            values[self.name(field)] = f"json_extract(new.value, '$[{position}]')"
        return values, [*(self._prepared(f, [one])[0] for f, one in batch.shared.items()), rows]
