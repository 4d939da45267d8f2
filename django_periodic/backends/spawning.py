"""Starts child processes with Django set up. It is imported before that, so it needs no models."""

import contextlib
import multiprocessing
import os
import pickle
import signal
import threading
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import django
from django.db import connections

from django_periodic.backends import log_setup

#: billiard reaps every finished child whenever one starts, which races with another's join.
_reaping = threading.Lock()


def context() -> Any:
    import billiard  # only projects that use processes pay for the import

    # A forked child would share the parent's database connections.
    return billiard.get_context("spawn")


def spawn(title: str, function: Callable[..., None], pipes: tuple[Any, ...], *args: Any) -> Any:
    """Start a child that calls `function(*pipes, *args)`; the parent's copies of `pipes` close."""
    payload = pickle.dumps((function, args))
    # Under a test runner these are not the names that the settings module gives.
    databases = {alias: settings["NAME"] for alias, settings in connections.settings.items()}
    process = context().Process(
        target=_boot, args=(title, log_setup.applied, databases, payload, pipes), name=title
    )
    with _reaping:
        process.start()
    for pipe in pipes:
        pipe.close()
    return process


def exit_code(process: Any) -> int | None:
    with _reaping:
        code: int | None = process.exitcode
        if code is not None:
            process.join()
            return code
    try:
        os.kill(process.pid, 0)
    except ProcessLookupError:  # a host that reaps all its children has taken the status
        return 255
    return None


def _boot(
    title: str,
    logs: log_setup.LogSetup | None,
    databases: dict[str, Any],
    payload: bytes,
    pipes: Any,
) -> None:
    if hasattr(os, "setsid"):
        # Out of reach of the terminal's Ctrl-C, and leader of whatever it goes on to start.
        os.setsid()
    for pipe in pipes:
        os.set_inheritable(pipe.fileno(), False)
    # billiard leaves a key of its own type here, which breaks a job's use of multiprocessing.
    key = multiprocessing.process.AuthenticationString(os.urandom(32))  # type: ignore[attr-defined]
    multiprocessing.current_process()._config["authkey"] = key  # type: ignore[attr-defined]
    set_title(title)
    for alias in databases.keys() & connections.settings.keys():
        connections.settings[alias]["NAME"] = databases[alias]
    django.setup()
    if logs:
        logs.apply()
    function, args = pickle.loads(payload)
    function(*pipes, *args)


def set_title(title: str) -> None:
    with contextlib.suppress(ImportError):
        from setproctitle import setproctitle

        setproctitle(title)


def when_parent_dies(lifeline: Any, action: Callable[[], None]) -> None:
    """Call `action` when the parent closes `lifeline`, a pipe that it never writes to."""

    def watch() -> None:
        with contextlib.suppress(EOFError, OSError):
            lifeline.recv_bytes()
        action()

    threading.Thread(target=watch, name="periodic-lifeline", daemon=True).start()


def die_with_parent(lifeline: Any) -> None:
    with contextlib.suppress(ImportError, AttributeError):
        import fcntl

        # On Linux the kernel does it, so even a job that never lets go of the GIL dies.
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, fcntl.fcntl(lifeline, fcntl.F_GETFL) | os.O_ASYNC)
    when_parent_dies(lifeline, lambda: kill_family(os.getpid(), descendants(os.getpid())))


def descendants(pid: int) -> set[int]:
    """Return a process's descendants from /proc, those that left its process group included."""
    children = defaultdict(list)
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
            children[parent].append(int(stat.parent.name))
    family = [pid]
    for member in family:
        family += children.pop(member, ())
    return set(family[1:])


def kill_family(pid: int, members: set[int]) -> None:
    """Kill a child of ours, its process group, and these descendants."""
    fatal = getattr(signal, "SIGKILL", signal.SIGTERM)
    for member in members:
        with contextlib.suppress(OSError):
            os.kill(member, fatal)
    with contextlib.suppress(OSError, AttributeError):
        os.killpg(pid, fatal)
