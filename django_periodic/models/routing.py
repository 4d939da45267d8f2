"""Which database holds the tables, and how its nodes hear of a change."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.apps import apps
from django.db import connections, router, transaction
from django.db.models import F

from django_periodic.core.conf import get_settings

CHANNEL = "django_periodic"


def primary() -> str:
    """Return the alias that is written to. Decisions read from it too, since a replica may lag."""
    return router.db_for_write(apps.get_model("django_periodic", "Entry"))


@contextmanager
def write_transaction() -> Iterator[None]:
    """Open a transaction in which it is safe to read first and write later.

    On SQLite a transaction that begins with a write waits its turn, where one that begins with a
    read fails at once if a scheduler is writing.
    """
    with transaction.atomic(alias := primary()):
        entries = apps.get_model("django_periodic", "Entry")._base_manager.using(alias)
        entries.filter(pk=-1).update(name=F("name"))  # changes no row
        yield


def wake_nodes(alias: str) -> None:
    """Have nodes tick as soon as the current transaction commits, where the database can."""
    connection = connections[alias]
    if connection.vendor == "postgresql" and get_settings().notify:
        with connection.cursor() as cursor:
            cursor.execute(f"NOTIFY {CHANNEL}")


def sqlite_lock_warning() -> str:
    """Say so if the project's own transactions would fail beside a scheduler that is writing."""
    connection = connections[primary()]
    mode = str(connection.settings_dict.get("OPTIONS", {}).get("transaction_mode")).upper()
    if connection.vendor != "sqlite" or mode in ("IMMEDIATE", "EXCLUSIVE"):
        return ""
    return (
        'Beside the scheduler, a transaction that reads and then writes can fail with "database is '
        'locked". Add "OPTIONS": {"transaction_mode": "IMMEDIATE"} to '
        f'DATABASES["{connection.alias}"].'
    )
