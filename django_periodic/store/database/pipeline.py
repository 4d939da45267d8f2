"""Sends several statements of a transaction in one round trip to the database."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
#: The result of a statement that may not have been sent yet. Calling it sends what is held back.
Later = Callable[[], T]


class _Statement(NamedTuple):
    sql: str
    params: Sequence[Any]
    #: Receives the rows. It is None if they are of no interest.
    rows: list[Any] | None


class Pipeline:
    """Holds statements back until a result is needed, the ORM makes a query, or its block ends.

    The database sees the same statements in the same order as it would without the pipeline. Only
    an error comes later, from whichever call sends the statement that has caused it.
    """

    def __init__(self, connection: Any, *, has_next_set: bool) -> None:
        """Without `has_next_set`, the driver gives only the last result of a round trip."""
        self._connection, self._has_next_set = connection, has_next_set
        # A wrapper may add statements of its own and move to the last result, as pghistory's does.
        owners = (getattr(each, "__self__", None) for each in connection.execute_wrappers)
        self._reads_every_result = has_next_set and all(type(each) is Pipeline for each in owners)
        self._held: list[_Statement] = []
        self._error: Exception | None = None

    @staticmethod
    def of(connection: Any) -> "Pipeline | None":
        """Return the pipeline of the innermost block that is open on this connection."""
        return getattr(connection, "periodic_pipeline", None)

    @contextmanager
    def installed(self) -> Iterator[None]:
        outer, self._connection.periodic_pipeline = self.of(self._connection), self
        try:
            with self._connection.execute_wrapper(self._send_before):
                yield
        finally:
            self._connection.periodic_pipeline = outer

    def execute(self, sql: str, params: Sequence[Any] = ()) -> None:
        self._held.append(_Statement(sql, params, None))

    def select(self, sql: str, params: Sequence[Any]) -> Later[list[Any]]:
        rows: list[Any] = []
        self._held.append(statement := _Statement(sql, params, rows))
        if not self._reads_every_result:
            self.send()

        def result() -> list[Any]:
            if self._error or any(each is statement for each in self._held):
                self.send()
            return rows

        return result

    def send(self) -> None:
        """Send what is held back. An error is raised again each time, so that none goes unseen."""
        if self._error:
            raise self._error
        statements, self._held = self._held, []
        try:
            if statements:
                self._exchange(statements)
        except Exception as error:
            self._error = error
            raise

    def _exchange(self, statements: list[_Statement]) -> None:
        params = [value for statement in statements for value in statement.params]
        with self._connection.cursor() as cursor:
            cursor.execute(";\n".join(statement.sql for statement in statements), params)
            if self._reads_every_result:
                for statement in statements:
                    if statement.rows is not None:
                        statement.rows.extend(cursor.fetchall())
                    cursor.nextset()
                return
            last = cursor.fetchall() if cursor.description else ()
            while self._has_next_set and cursor.nextset():
                last = cursor.fetchall() if cursor.description else ()
            if (rows := statements[-1].rows) is not None:
                rows.extend(last)

    def _send_before(self, execute: Callable[..., Any], *query: Any) -> Any:
        self.send()
        return execute(*query)
