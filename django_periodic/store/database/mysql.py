"""The SQL that is particular to MariaDB and MySQL."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import chain
from typing import Any

from django.db import OperationalError

from django_periodic.core.tuning import LOCK_TIMEOUT
from django_periodic.models import KeyLock
from django_periodic.models.records import BLOCKED_LANE
from django_periodic.store.database.dialect import RUN, Columns, Dialect, field_of, marks

#: A value that is out of range, a bad time, or text that the column cannot hold. The rest are those
#: that Django calls an `IntegrityError`, but only in the first statement of a round trip.
_BAD_VALUE_CODES = (1264, 1292, 1366, 1048, 1690, 3819, 4025)


class MySQL(Dialect):
    text_type = "char"
    # Without partial indexes, leaving out the other pending runs would mean reading them all.
    startable_runs = tuple(
        f"{RUN} FORCE INDEX (periodic_run_due) WHERE status = 'pending' AND cancel_requested {test}"
        for test in ("= 0", "<> 0")
    )

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        is_allowed = connection.settings_dict["OPTIONS"].get("multi_statements", True)
        is_mysqlclient = connection.Database.__name__ == "MySQLdb"
        self.joins_statements = self.has_next_set = is_allowed and is_mysqlclient

    @contextmanager
    def transaction(self, most_idle: float) -> Iterator[None]:
        limits = {"innodb_lock_wait_timeout": LOCK_TIMEOUT}
        if self.connection.mysql_is_mariadb:
            limits["idle_transaction_timeout"] = round(most_idle)
        apply = "SET " + ", ".join(f"@old_{n} = @@{n}, {n} = {v}" for n, v in limits.items())
        restore = "SET " + ", ".join(
            f"{n} = COALESCE(@old_{n}, @@{n}), @old_{n} = NULL" for n in limits
        )
        with super().transaction(most_idle):
            raw = self.connection.connection  # the driver's own, which an error will not reconnect
            try:
                with self.pipelined():
                    self.execute_later(apply)
                    yield
                    # This spares Django the round trip that turns autocommit on again.
                    self.execute_later("COMMIT")
                    self.execute_later(f"{restore}, autocommit = 1")
            except BaseException:
                with suppress(self.connection.Database.Error), closing(raw.cursor()) as cursor:
                    cursor.execute(restore)
                raise

    def prepare_lock(self, lock: KeyLock) -> None:
        """Commit the row first. Those who wait for an insert deadlock if it is rolled back."""
        table = KeyLock._meta.db_table
        if self.query(f"SELECT id FROM {table} WHERE id = %s", [lock.id]):
            return
        insert = f"INSERT IGNORE INTO {table} (id, used_at) VALUES (%s, %s)"
        values = [lock.id, *self._prepared(field_of(KeyLock, "used_at"), [lock.used_at])]
        if self.connection.get_autocommit():
            self.query(insert, values)
            return
        # It may fail, as behind a lock of the caller's own. The caller then inserts the row itself.
        with suppress(OperationalError), closing(self.connection.copy()) as other:
            MySQL(other).query("SET autocommit = 1, innodb_lock_wait_timeout = 1")
            MySQL(other).query(insert, values)

    def uptime(self) -> float:
        return float(self.query("SHOW GLOBAL STATUS LIKE 'Uptime'")[0][1])

    def is_about_a_value(self, error: Exception) -> bool:
        return any(code in error.args[:1] for code in _BAD_VALUE_CODES)

    def lane_heads(self, table: str, index: str, due: str, above: int, status: str = "") -> str:
        # It hops along an index only for a GROUP BY of its first columns. An equality would take
        # the status out of that grouping, so the status is given as a range.
        rows, group = f"{table} FORCE INDEX ({index}) WHERE", "status, lane" if status else "lane"
        kept = f"status >= '{status}' AND status <= '{status}'" if status else f"{due} IS NOT NULL"
        first = f"SELECT lane AS number, MIN({due}) AS at"
        lanes = f"{first} FROM {rows} {kept} AND lane > {above} GROUP BY {group}"
        same = f"status = '{status}' AND lane = number" if status else "lane = number"
        head = f"SELECT id FROM {rows} {same} AND {due} = at LIMIT 1"
        return f"({lanes}) lanes STRAIGHT_JOIN {table} head FORCE INDEX (PRIMARY) ON id = ({head})"

    def entries_with_blocked_runs(self) -> str:
        rows = f"{RUN} FORCE INDEX (periodic_run_blocked)"
        status = "status >= 'pending' AND status <= 'pending'"
        lane = f"lane >= {BLOCKED_LANE} AND lane <= {BLOCKED_LANE}"
        return (
            f"SELECT entry_id FROM {rows} WHERE {status} AND {lane} GROUP BY status, lane, entry_id"
        )

    def union(self, selects: Sequence[str]) -> str:
        return selects[0] if len(selects) == 1 else " UNION ALL ".join(f"({s})" for s in selects)

    def insert(self, batch: Columns) -> list[int]:
        if not self.connection.features.can_return_rows_from_bulk_insert:
            return super().insert(batch)
        # Named parameters, so that the driver escapes a value which all rows share only once.
        params = {f.column: self._prepared(f, [one])[0] for f, one in batch.shared.items()}
        row = ", ".join(
            [*map("%({})s".format, params), *(f"%({f.column}#)s" for f in batch.varying)]
        )
        numbers = list(map(str, range(len(batch.ids))))
        for field, column in batch.varying.items():
            keys = [field.column + number for number in numbers]
            params.update(zip(keys, self._prepared(field, column), strict=True))
        names = ", ".join(map(self.name, (*batch.shared, *batch.varying)))
        values = ", ".join(f"({row.replace('#', number)})" for number in numbers)
        sql = f"INSERT INTO {batch.table} ({names}) VALUES {values} RETURNING id"
        return [pk for (pk,) in self.query(sql, params)]

    def update(self, batch: Columns) -> None:
        names = ["id", *map(self.name, batch.varying)]
        columns = [batch.ids, *(self._prepared(*column) for column in batch.varying.items())]
        selects = ["SELECT " + ", ".join(f"%s AS {name}" for name in names)]
        selects += [f"SELECT {marks(names)}"] * (len(batch.ids) - 1)
        assignments = [f"old.{name} = new.{name}" for name in names[1:]]
        assignments += [f"old.{self.name(field)} = %s" for field in batch.shared]
        shared = [self._prepared(field, [value])[0] for field, value in batch.shared.items()]
        # By primary key even on a small table, where a scan would wait for others' locks.
        self.execute_later(
            f"UPDATE ({' UNION ALL '.join(selects)}) new"
            f" STRAIGHT_JOIN {batch.table} old FORCE INDEX (PRIMARY) ON old.id = new.id"
            f" SET {', '.join(assignments)}",
            [*chain(*zip(*columns, strict=True)), *shared],
        )
