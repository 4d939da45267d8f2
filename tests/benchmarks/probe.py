"""What the process under test tells the driver: a log of events, and counters of its I/O."""

import functools
import mmap
import os
import time
from pathlib import Path

COUNTERS = ("sql", "connect", "redis")


@functools.cache
def _log():
    return os.open(Path(os.environ["BENCH_DIR"], "events"), os.O_WRONLY | os.O_APPEND)


def record(kind, name):
    # One unbuffered write, so that nothing is lost on SIGKILL.
    os.write(_log(), f"{kind} {time.time():.6f} {name}\n".encode())


def dispatched(name):
    """Record one dispatch. Also serves as the job of schedulers that run jobs themselves."""
    record("dispatch", name)


def _count(cls, method, kind):
    """Count in shared memory: a system call each would slow the chattier schedulers most."""
    with Path(os.environ["BENCH_DIR"], "counters").open("r+b") as file:
        counters = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
    original, index = getattr(cls, method), COUNTERS.index(kind)

    @functools.wraps(original)
    def counted(*args, **kwargs):
        counters[index] += 1
        return original(*args, **kwargs)

    setattr(cls, method, counted)


def count_database_io():
    """Count Django's statements (not BEGIN and COMMIT) and its new connections."""
    from django.db.backends.base.base import BaseDatabaseWrapper
    from django.db.backends.utils import CursorWrapper

    _count(CursorWrapper, "execute", "sql")
    _count(CursorWrapper, "executemany", "sql")
    _count(BaseDatabaseWrapper, "connect", "connect")


def count_redis_io():
    """Only for schedulers that use Redis, since the import costs time and memory."""
    from redis.connection import AbstractConnection

    _count(AbstractConnection, "send_packed_command", "redis")
