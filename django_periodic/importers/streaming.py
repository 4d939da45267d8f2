"""Reads, sorts and writes the rows of an export without holding them all in memory."""

import os
import shutil
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from django.db import connections, transaction
from django.db.models import QuerySet

from django_periodic.core.tuning import BATCH_ROWS
from django_periodic.errors import PeriodicError


def read_snapshot(rows: QuerySet[Any, Any]) -> Generator[dict[str, Any], None, None]:
    """Yield the rows of a `values("pk", ...)` query, all as they stood at one instant.

    They are read in batches, since `iterator()` buffers the whole result on MariaDB, and on
    PostgreSQL without server-side cursors. One statement is used where batches would do harm: in
    the caller's transaction, whose isolation level cannot be changed, and on SQLite, where a
    transaction may take the write lock. Close the generator, since it may hold a transaction.
    """
    connection = connections[rows.db]
    if connection.vendor == "sqlite" or not connection.get_autocommit():
        yield from rows.iterator(BATCH_ROWS)
        return
    with transaction.atomic(rows.db):
        with connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            if connection.vendor == "postgresql":
                # Without statistics, as after an import, each batch would sort all that is left.
                cursor.execute("SET LOCAL enable_sort = off")
        rest = rows = rows.order_by("pk")
        while batch := list(rest[:BATCH_ROWS]):
            yield from batch
            rest = rows.filter(pk__gt=batch[-1]["pk"])


@contextmanager
def sorted_on_disk(pairs: Iterable[tuple[str, str]]) -> Iterator[Iterator[str]]:
    """Read all the pairs of a key and a text, and give the texts in the order of their keys.

    A temporary SQLite database does the sorting. It orders text as Python does, whatever the
    collation of the project's database is, and moves to a file once it exceeds a few megabytes.
    """
    import sqlite3  # Python can be built without it, and the other commands must work there

    try:
        with closing(sqlite3.connect("")) as database:
            database.execute("CREATE TABLE pairs (key, text)")
            database.executemany("INSERT INTO pairs VALUES (?, ?)", pairs)
            yield (text for (text,) in database.execute("SELECT text FROM pairs ORDER BY key"))
    except sqlite3.Error as error:
        raise PeriodicError(
            f"Cannot sort the entries in a temporary file: {error}. Set TMPDIR to a directory "
            "with enough free space."
        ) from error


def replace_file(path: Path, parts: Iterable[str]) -> None:
    """Write a file beside `path` and rename it, so that a failure leaves the old file as it was.

    A pipe or a device, such as /dev/stdout, cannot be replaced and is written directly.
    """
    target = Path(os.path.realpath(path))
    if path.exists() and not target.is_file():
        with path.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(parts)
        return
    with TemporaryDirectory(prefix=".periodic-export-", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        with draft.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            target.open("a").close()  # a rename would not refuse a read-only file
            shutil.copymode(target, draft)
        draft.replace(target)
