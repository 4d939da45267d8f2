"""Throw-away databases, on servers that are meant for testing."""

import os
import shutil
import sqlite3
import tempfile
import uuid
from contextlib import closing
from pathlib import Path

import environ
import psycopg

POSTGRESQL_URL = os.environ.get("BENCH_DATABASE_URL", "postgres://postgres@127.0.0.1/postgres")
MARIADB_URL = os.environ.get("BENCH_MARIADB_URL", "mysql://root@127.0.0.1/test")
REDIS_URL = os.environ.get("BENCH_REDIS_URL", "redis://127.0.0.1:6379/8")


class Database:
    """A new database: empty, or a copy of `template`. Closing it drops it."""

    url: str

    def __init__(self, template=None):
        self.name = f"periodic_bench_{uuid.uuid4().hex[:10]}"
        self.server = environ.Env.db_url_config(self.url)
        self.settings = self.server | {"NAME": self.name}
        self.create(template)

    def query(self, sql):
        return self._run(self.settings, sql)

    def admin(self, sql):
        return self._run(self.server, sql)

    def _run(self, settings, sql):
        with closing(self.connect(settings)) as connection:
            cursor = connection.cursor()
            cursor.execute(sql)
            return list(cursor.fetchall()) if cursor.description else []

    def version(self):
        return self.query("SELECT version()")[0][0]


class PostgreSQL(Database):
    url, usual_port = POSTGRESQL_URL, 5432

    def connect(self, settings):
        given = {key.lower(): settings[key] for key in ("USER", "PASSWORD", "HOST", "PORT")}
        given = {key: value for key, value in given.items() if value}
        return psycopg.connect(dbname=settings["NAME"], autocommit=True, **given)

    def create(self, template):
        source = template.name if template else "template0"
        self.admin(f"CREATE DATABASE {self.name} ENCODING 'UTF8' TEMPLATE {source}")

    def analyze(self):
        self.query("VACUUM ANALYZE")

    def version(self):
        return self.query("SHOW server_version")[0][0]

    def terminate_connections(self):
        ours = f"pg_stat_activity WHERE datname = '{self.name}'"
        return len(self.admin(f"SELECT pg_terminate_backend(pid) FROM {ours}"))

    def close(self):
        self.admin(f"DROP DATABASE {self.name} WITH (FORCE)")


class MariaDB(Database):
    url, usual_port = MARIADB_URL, 3306

    def connect(self, settings):
        import MySQLdb

        given = {key.lower(): settings[key] for key in ("USER", "PASSWORD", "HOST", "PORT")}
        given = {key: value for key, value in given.items() if value}
        return MySQLdb.connect(database=settings["NAME"], autocommit=True, **given)

    def create(self, template):
        self.admin(f"CREATE DATABASE {self.name} CHARACTER SET utf8mb4")
        for (table,) in template.query("SHOW TABLES") if template else ():
            source = f"{template.name}.{table}"
            columns = self.query(f"SHOW COLUMNS FROM {source}")
            names = ", ".join(f"`{name}`" for name, *_, how in columns if "GENERATED" not in how)
            self.query(f"CREATE TABLE {table} LIKE {source}")
            self.query(f"INSERT INTO {table} ({names}) SELECT {names} FROM {source}")

    def analyze(self):
        self.query(f"ANALYZE TABLE {', '.join(table for (table,) in self.query('SHOW TABLES'))}")

    def close(self):
        self.admin(f"DROP DATABASE {self.name}")


class SQLite(Database):
    url = "sqlite://:memory:"

    def connect(self, settings):
        return sqlite3.connect(settings["NAME"], timeout=30)

    def create(self, template):
        self.folder = tempfile.TemporaryDirectory(prefix=self.name)
        self.settings["NAME"] = str(Path(self.folder.name, "db.sqlite3"))
        if template:
            shutil.copy(template.settings["NAME"], self.settings["NAME"])

    def analyze(self):
        """Nothing gathers statistics on SQLite unless asked to, so neither does the benchmark."""

    def version(self):
        return sqlite3.sqlite_version

    def close(self):
        self.folder.cleanup()


DATABASES = {"postgresql": PostgreSQL, "mariadb": MariaDB, "sqlite": SQLite}
