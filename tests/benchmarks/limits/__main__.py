"""Measures what this machine allows, and prints JSON lines."""

import argparse
import importlib
from contextlib import closing

import django
from django.conf import settings
from django.db import connections

from tests.benchmarks.databases import PostgreSQL, SQLite

PARTS = ("driver", "claim", "wake", "notify", "cron")
SQLITE_OPTIONS = {
    "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL",
    "transaction_mode": "IMMEDIATE",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    selected = parser.parse_args().parts
    if unknown := set(selected) - set(PARTS):
        parser.error(f"unknown parts: {sorted(unknown)}")
    with closing(PostgreSQL()) as postgres, closing(SQLite()) as sqlite:
        databases = {
            "default": {},
            "postgres": postgres.settings,
            "sqlite": sqlite.settings | {"OPTIONS": SQLITE_OPTIONS},
        }
        settings.configure(TIME_ZONE="UTC", DATABASES=databases)
        django.setup()
        parts = importlib.import_module("tests.benchmarks.limits.parts")  # it defines models
        for name in selected:
            getattr(parts, name)()
        connections.close_all()


if __name__ == "__main__":
    main()
