"""Counts the work that the database does, so that a test can show that a cost does not grow."""

from django.db import connection, transaction

_POSTGRESQL = (
    "SELECT SUM(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class"
    " WHERE relname LIKE '%periodic_run%'"
)


def work_of(action):
    """The rows and index entries that it reads, or on SQLite its steps."""
    if connection.vendor == "sqlite":
        steps = []
        connection.connection.set_progress_handler(lambda: steps.append(None), 10)
        try:
            action()
        finally:
            connection.connection.set_progress_handler(None, 0)
        return len(steps)
    with transaction.atomic():  # PostgreSQL counts by transaction
        before = _rows_read()
        action()
        return _rows_read() - before


def _rows_read():
    with connection.cursor() as cursor:
        if connection.vendor == "mysql":
            cursor.execute("SHOW SESSION STATUS LIKE 'Handler_read%%'")
            return sum(int(count) for _, count in cursor.fetchall())
        # As in the scheduler's own transactions, which within this one are only savepoints.
        for name in ("enable_seqscan", "enable_bitmapscan", "enable_sort", "jit"):
            cursor.execute(f"SET LOCAL {name} = off")
        cursor.execute(_POSTGRESQL)
        return int(cursor.fetchone()[0])
