"""A file lock, which the operating system releases however its holder dies."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from django.core.files import locks

from django_periodic.core.forks import closed_in_forks
from django_periodic.errors import ConfigurationError


@contextmanager
def exclusive(path: Path, what: str) -> Iterator[None]:
    """Lock the file at `path` and write this process's id in it.

    Raise `ConfigurationError` if it cannot be opened, is locked already or holds other data. `what`
    names the locked resource in the message.
    """
    try:
        file = closed_in_forks(path.open("a+", errors="replace"))
    except OSError as error:
        raise ConfigurationError(f"Cannot use {what}: {error.strerror}.") from error
    with file:
        is_ours = locks.lock(file, locks.LOCK_EX | locks.LOCK_NB)
        file.seek(0)
        holder = file.read(64).strip()
        if not is_ours:
            raise ConfigurationError(f"Another scheduler (process {holder}) is using {what}.")
        if holder and not holder.isdecimal():
            raise ConfigurationError(f"Cannot use {what}: {path} holds other data.")
        file.truncate(0)
        file.write(f"{os.getpid()}\n")
        file.flush()
        yield
