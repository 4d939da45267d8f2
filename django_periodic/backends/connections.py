"""Looks after the database connections of a thread that runs jobs."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from django.db import Error, connections
from django.db.backends.signals import connection_created
from django.dispatch import receiver

_this_thread = threading.local()


def note_new_thread() -> None:
    """Skip this thread's checks until it connects. They take longer than a brief job does."""
    _this_thread.never_connected = True


@receiver(connection_created)
def _note_connection(**kwargs: Any) -> None:
    _this_thread.never_connected = False


def _own() -> Sequence[Any]:
    return (
        []
        if getattr(_this_thread, "never_connected", False)
        else connections.all(initialized_only=True)
    )


def close_stale() -> None:
    """Close connections as Django does around a request. One that stays is tested before use."""
    for connection in _own():
        connection.queries_log.clear()
        with suppress(Error):
            connection.close_if_unusable_or_obsolete()
        connection.health_check_enabled = True


def close_all() -> None:
    for connection in _own():
        with suppress(Error):
            connection.close()


def transaction_depths() -> dict[str, int]:
    """Return how many `atomic` blocks are open on each connection."""
    return {connection.alias: len(connection.atomic_blocks) for connection in _own()}


def roll_back_to(depths: Mapping[str, int]) -> list[str]:
    """Roll back the `atomic` blocks that were opened since, and return their databases."""
    aliases = []
    for connection in _own():
        if left_open := connection.atomic_blocks[depths.get(connection.alias, 0) :]:
            aliases.append(connection.alias)
        for block in reversed(left_open):
            with suppress(Error):
                block.__exit__(Error, None, None)
    return aliases


def is_autocommit_left_off() -> bool:
    return any(
        each.connection and each.settings_dict["AUTOCOMMIT"] and not each.autocommit
        for each in _own()
        if not each.in_atomic_block
    )
