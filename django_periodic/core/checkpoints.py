"""Keeps a run's cursor, which a checkpoint inside `atomic()` moves only once that commits."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from types import FrameType
from typing import Any

from django.db import connections
from django.db.transaction import TransactionManagementError

#: The method of a connection that runs its `on_commit` callbacks.
_RUN_HOOKS = "run_and_clear_commit_hooks"


class _Uncommitted:
    """An `on_commit` callback that applies a cursor when the last of its transactions commits."""

    def __init__(self, value: Any, transactions: int, apply: Callable[[Any], None]) -> None:
        self.value, self.transactions, self._apply = value, transactions, apply

    def __call__(self) -> None:
        self.transactions -= 1
        if not self.transactions:
            self._apply(self.value)


class Checkpoints:
    """The checkpoints of one run. `stop_if_asked` is called after each, and may raise."""

    #: How many `atomic` blocks were open on each connection when the run began, as in a test.
    outer_depths: Mapping[str, int] = {}

    def __init__(
        self, cursor: Any, on_move: Callable[[], None], stop_if_asked: Callable[[], None]
    ) -> None:
        self.cursor, self._on_move, self._stop_if_asked = cursor, on_move, stop_if_asked
        self._applied = 0
        self._latest: _Uncommitted | None = None
        #: The connections on which a checkpoint has waited for a commit.
        self._used: set[Any] = set()

    def add(self, value: Any) -> None:
        self.settle()
        if not (transactions := self._open_transactions()):
            _refuse_manual_transactions()
            self._apply(value)
            if connection := _connection_running_hooks():
                self._watch(connection)  # raising now would drop the callbacks that follow
            else:
                self._stop_if_asked()
        elif (latest := self._latest) and _shares_fate(latest, transactions):
            latest.value = value  # so that a long loop in one transaction takes no memory
        else:
            self._latest = _Uncommitted(value, len(transactions), self._apply)
            for connection in transactions:
                connection.on_commit(self._latest)
                self._watch(connection)

    def settle(self) -> None:
        """Apply the checkpoints whose blocks have ended inside a transaction that never commits."""
        for connection in self._used:
            if 0 < len(connection.atomic_blocks) == self.outer_depths.get(connection.alias):
                hooks = connection.run_on_commit
                ours = [hook[1] for hook in hooks if isinstance(hook[1], _Uncommitted)]
                hooks[:] = [hook for hook in hooks if not isinstance(hook[1], _Uncommitted)]
                for callback in ours:
                    callback()

    def close(self) -> None:
        self.settle()
        while self._used:
            vars(self._used.pop()).pop(_RUN_HOOKS, None)

    def _apply(self, value: Any) -> None:
        self.cursor = value
        self._applied += 1
        self._on_move()

    def _watch(self, connection: Any) -> None:
        setattr(connection, _RUN_HOOKS, partial(self._run_hooks, connection))
        self._used.add(connection)

    def _run_hooks(self, connection: Any) -> None:
        """Stand in for the connection's method, so that the job's own callbacks all run first."""
        applied = self._applied
        getattr(type(connection), _RUN_HOOKS)(connection)
        has_more_to_commit = self._open_transactions() or _connection_running_hooks()
        if self._applied > applied and not has_more_to_commit:
            self._stop_if_asked()

    def _open_transactions(self) -> list[Any]:
        return [
            connection
            for connection in connections.all(initialized_only=True)
            if len(connection.atomic_blocks) > self.outer_depths.get(connection.alias, 0)
        ]


def _connection_running_hooks() -> Any:
    """Return the connection whose `on_commit` callback the caller is part of, if it is."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != _RUN_HOOKS:
        frame = frame.f_back
    return frame and frame.f_locals["self"]


def _refuse_manual_transactions() -> None:
    for each in connections.all(initialized_only=True):
        if each.connection and not each.autocommit and not each.in_atomic_block:
            raise TransactionManagementError(
                f'A checkpoint cannot tell what is committed on "{each.alias}", '
                "where autocommit is off. Use transaction.atomic() instead."
            )


def _shares_fate(latest: _Uncommitted, transactions: list[Any]) -> bool:
    """Whether a new checkpoint would be committed or rolled back together with the latest."""
    return latest.transactions == len(transactions) and all(
        connection.run_on_commit[-1:] == [(set(connection.savepoint_ids), latest, False)]
        for connection in transactions
    )
