"""Bare loops that claim and finish due rows, with none of a scheduler's other work."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta

import psycopg
from django.db import connections, models, transaction

DAY = timedelta(days=1)


class Entry(models.Model):
    next_run_at = models.DateTimeField(db_index=True)

    class Meta:
        app_label = "limits"
        db_table = "entry"

    def __str__(self):
        return f"entry {self.pk}"


class Run(models.Model):
    entry = models.ForeignKey(Entry, models.CASCADE, db_index=False)
    scheduled_for = models.DateTimeField()
    finished_at = models.DateTimeField(null=True)

    class Meta:
        app_label = "limits"
        db_table = "run"
        unique_together = (("entry", "scheduled_for"),)

    def __str__(self):
        return f"run {self.pk}"


def now():
    return datetime.now(UTC)


class RawPostgres:
    def __init__(self, db):
        self.connection = connections[db].connection

    def claim(self, batch):
        execute = psycopg.Cursor(self.connection).execute
        with self.connection.transaction():
            rows = execute(
                "SELECT id, next_run_at FROM entry WHERE next_run_at <= now()"
                " ORDER BY next_run_at LIMIT %s FOR UPDATE SKIP LOCKED",
                [batch],
            ).fetchall()
            ids, due = [row[0] for row in rows], [row[1] for row in rows]
            execute(
                "UPDATE entry SET next_run_at = v.at"
                " FROM unnest(%b::int[], %b::timestamptz[]) v(id, at) WHERE entry.id = v.id",
                [ids, [moment + DAY for moment in due]],
            )
            runs = execute(
                "INSERT INTO run (entry_id, scheduled_for)"
                " SELECT * FROM unnest(%b::int[], %b::timestamptz[]) RETURNING id",
                [ids, due],
            )
            return [row[0] for row in runs.fetchall()]

    def finish(self, ids):
        psycopg.Cursor(self.connection).execute(
            "UPDATE run SET finished_at = now() WHERE id = ANY(%b::int[])", [ids], prepare=False
        )


class RawSqlite:
    def __init__(self, db):
        self.connection = connections[db].connection

    def claim(self, batch):
        c = self.connection
        c.execute("BEGIN IMMEDIATE")
        rows = c.execute(
            "SELECT id, next_run_at FROM entry WHERE next_run_at <= ? ORDER BY next_run_at LIMIT ?",
            [str(now().replace(tzinfo=None)), batch],
        ).fetchall()
        c.executemany(
            "UPDATE entry SET next_run_at = ? WHERE id = ?",
            [(str(due + DAY), pk) for pk, due in rows],
        )
        c.executemany(
            "INSERT INTO run (entry_id, scheduled_for) VALUES (?, ?)",
            [(pk, str(due)) for pk, due in rows],
        )
        (last,) = c.execute("SELECT last_insert_rowid()").fetchone()
        c.execute("COMMIT")
        return range(last - len(rows) + 1, last + 1)

    def finish(self, ids):
        self.connection.execute(
            f"UPDATE run SET finished_at = ? WHERE id IN ({','.join('?' * len(ids))})",
            [str(now().replace(tzinfo=None)), *ids],
        )


class OrmGrouped:
    """bulk_create, and one update() for each distinct new value."""

    def __init__(self, db):
        self.db, self.entries, self.runs = db, Entry.objects.using(db), Run.objects.using(db)

    def claim(self, batch):
        with transaction.atomic(self.db):
            due = self.entries.select_for_update(skip_locked=True).filter(next_run_at__lte=now())
            entries = list(due.order_by("next_run_at")[:batch])
            runs = [Run(entry_id=e.pk, scheduled_for=e.next_run_at) for e in entries]
            self.advance(entries)
            return self.runs.bulk_create(runs)

    def advance(self, entries):
        groups = defaultdict(list)
        for entry in entries:
            groups[entry.next_run_at + DAY].append(entry.pk)
        for moment, ids in groups.items():
            self.entries.filter(pk__in=ids).update(next_run_at=moment)

    def finish(self, runs):
        self.runs.filter(pk__in=[run.pk for run in runs]).update(finished_at=now())


class OrmBulk(OrmGrouped):
    """bulk_create and bulk_update."""

    def advance(self, entries):
        for entry in entries:
            entry.next_run_at += DAY
        self.entries.bulk_update(entries, ["next_run_at"])

    def finish(self, runs):
        for run in runs:
            run.finished_at = now()
        self.runs.bulk_update(runs, ["finished_at"])
