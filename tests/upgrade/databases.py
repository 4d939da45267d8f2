"""Empty databases on the server that TEST_DATABASE_URL names, read with raw SQL."""

import os
import uuid
from contextlib import closing

import environ
from django.db.utils import ConnectionHandler

_ENCODING = {
    "postgresql": "ENCODING 'UTF8' TEMPLATE template0",
    "mysql": "CHARACTER SET utf8mb4",
}


def _connect(settings):
    return ConnectionHandler({"default": dict(settings)})["default"]


class Database:
    """A new database, which `close` removes. On SQLite it is a file in `folder`."""

    def __init__(self, folder):
        url = os.environ.get("TEST_DATABASE_URL", "sqlite://:memory:")
        self._server = environ.Env.db_url_config(url)
        self._name = f"periodic_upgrade_{uuid.uuid4().hex[:10]}"
        self._vendor = _connect(self._server).vendor
        self._file = folder / f"{self._name}.sqlite3"
        if self._vendor == "sqlite":
            self.settings = self._server | {"NAME": str(self._file)}
        else:
            self._on_server(f"CREATE DATABASE {self._name} {_ENCODING[self._vendor]}")
            self.settings = self._server | {"NAME": self._name}
        self._connection = _connect(self.settings)

    def query(self, sql, *parameters):
        """The rows that the statement returns, as dicts."""
        with self._connection.cursor() as cursor:
            cursor.execute(sql, parameters)
            names = [column[0] for column in cursor.description or ()]
            return [dict(zip(names, row, strict=True)) for row in cursor] if names else []

    def rows(self, model):
        """All the rows of one of the package's tables, such as "entry", by id."""
        return {row["id"]: row for row in self.query(f"SELECT * FROM django_periodic_{model}")}

    def instant(self, value):
        """An aware datetime as a parameter of `query`."""
        return self._connection.ops.adapt_datetimefield_value(value)

    def close(self):
        self._connection.close()
        if self._vendor == "sqlite":
            self._file.unlink(missing_ok=True)
        else:
            force = " WITH (FORCE)" if self._vendor == "postgresql" else ""
            self._on_server(f"DROP DATABASE {self._name}{force}")

    def _on_server(self, sql):
        with closing(_connect(self._server)) as connection, connection.cursor() as cursor:
            cursor.execute(sql)
