"""Stepped nodes that can be halted between any two round trips to the database.

Each has a thread, and so a connection, of its own. Only one thread runs at a time, so a history
plays out the same way every time.
"""

import queue
import threading
from collections import Counter
from contextlib import suppress
from typing import NamedTuple
from unittest.mock import patch

from django.db import Error, OperationalError, connection, connections
from django.db.backends.utils import CursorWrapper

from tests.support.servers import new_connection
from tests.support.stepping import SteppedNode

#: Whoever holds a lock is halted, so waiting for it is of no use.
_IMPATIENT = {
    "sqlite": {"timeout": 0, "init_command": "PRAGMA synchronous = OFF"},
    "postgresql": {"options": "-c lock_timeout=50ms"},
    "mysql": {"init_command": "SET innodb_lock_wait_timeout = 0, max_statement_time = 2"},
}


def impatient_connection():
    options = connection.settings_dict["OPTIONS"] | _IMPATIENT[connection.vendor]
    return new_connection(OPTIONS=options)


class Point(NamedTuple):
    """The nth time that a tick is before a "statement", "write" or "commit", or "committed"."""

    kind: str
    nth: int = 1


class _Killed(BaseException):
    pass


class _HaltingCursor(CursorWrapper):
    """Not an `execute_wrapper`, beside which the scheduler would send its reads one by one."""

    def __init__(self, raw, db, pass_point, before_statement):
        super().__init__(raw, db)
        self._pass, self._before_statement = pass_point, before_statement
        self._commits = False

    def execute(self, sql, params=None):
        self._approach(sql)
        return super().execute(sql, params)

    def executemany(self, sql, param_list):
        self._approach(sql)
        return super().executemany(sql, param_list)

    def __exit__(self, error_type, *error):
        super().__exit__(error_type, *error)
        # Only now: on MariaDB `execute` returns with the first result, while the rest still runs.
        if self._commits and not error_type:
            self._pass("committed")

    def _approach(self, sql):
        self._pass("statement")
        statements = sql.split(";\n")
        for statement in statements:
            if statement.startswith(("INSERT", "UPDATE", "DELETE")) and "WHERE 0" not in statement:
                self._pass("write")
            self._before_statement(statement)
        self._commits = "COMMIT" in statements
        if self._commits:
            self._pass("commit")


class HaltingNode:
    def __init__(self, clock, before_statement=lambda sql: None, **settings):
        self._before_statement = before_statement
        self._orders, self._answers = queue.SimpleQueue(), queue.SimpleQueue()
        self._point, self._passed = None, Counter()
        self.is_halted = self.is_in_transaction = self._is_killed = False
        self._thread = threading.Thread(target=self._live, args=(clock, settings), daemon=True)
        self._thread.start()
        self._await_answer()

    @property
    def is_well(self):
        return not (self.is_halted or self.stepped.scheduler.outage.cause)

    def tick(self, until=None):
        """Go on from where it is, to that point or until it has reason to wait."""
        self._point, self._passed = until, Counter()
        self._order("go on")

    def lose_connection(self):
        """Just where it is halted. After a commit, that loses the answer."""
        self._point = None
        self._order("lose connection")

    def reconnect_with(self, **options):
        self._connection.settings_dict["OPTIONS"].update(options)
        self._order("reconnect")

    def stall_pool(self):
        """Runs that it commits from now on wait in line."""
        self.stepped.pool.is_stalled = True

    def free_pool(self):
        """Those in line are handed back, as by a real pool that did not get to them in time."""
        self.stepped.pool.hand_back_line()
        self.stepped.pool.is_stalled = False

    def kill(self):
        if self._thread.is_alive():
            self._order("die")
            self._thread.join()

    def _order(self, order):
        self._orders.put(order)
        self._await_answer()

    def _await_answer(self):
        if error := self._answers.get(timeout=120):
            raise error

    def _live(self, clock, settings):
        failure = None
        own = self._connection = connections["default"] = impatient_connection()
        with patch.object(own, "make_cursor", self._make_cursor):
            if own.vendor == "sqlite":  # elsewhere COMMIT goes with the last statements
                self._commit, own._commit = own._commit, self._halting_commit
            try:
                self.stepped = SteppedNode(clock, **settings)
                while not self._is_killed:
                    self._answers.put(None)
                    if self._obey() == "reconnect":
                        own.close()
                    else:
                        self.stepped.tick()
            except _Killed:
                pass
            except BaseException as error:
                failure = error
            with suppress(Error):  # mysqlclient objects to closing a lost connection
                own.close()
        self._answers.put(failure)

    def _obey(self):
        order = self._orders.get()
        self.is_halted = self.is_in_transaction = False
        if order == "die":
            # The exception may not arrive: psycopg raises its own when a commit is cut short.
            self._is_killed = True
            raise _Killed
        if order == "lose connection" and connection.connection:
            self._roll_back()  # so that its locks are gone before others go on
            if connection.vendor != "sqlite":  # which has none to lose, but may fail as suddenly
                connection.connection.close()
        return order

    @staticmethod
    def _roll_back():
        if connection.vendor == "postgresql":  # psycopg2 does not know of our transactions
            connection.connection.cursor().execute("ROLLBACK")
        else:
            connection.connection.rollback()

    def _pass(self, kind):
        if self._is_killed:
            raise _Killed
        self._passed[kind] += 1
        if self._point == (kind, self._passed[kind]):
            self.is_halted = True
            self.is_in_transaction = kind == "commit" or (
                kind != "committed" and connection.in_atomic_block
            )
            self._answers.put(None)
            if self._obey() == "lose connection":
                raise OperationalError("the connection was lost")

    def _make_cursor(self, raw):
        return _HaltingCursor(raw, self._connection, self._pass, self._before_statement)

    def _halting_commit(self):
        self._pass("commit")
        self._commit()
        self._pass("committed")
