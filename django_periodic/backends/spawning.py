"""Starts child processes with Django set up. It is imported before that, so it needs no models.

A child is a new interpreter, since a fork would share the parent's connections and locks. It reads
its instructions from standard input, and that pipe is then its lifeline: it becomes readable only
when the parent has gone or is done with the child.
"""

import contextlib
import importlib
import multiprocessing.spawn
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import django
from django.db import connections

from django_periodic.backends import log_setup, shared_state
from django_periodic.core.forks import closed_in_forks
from django_periodic.errors import ConfigurationError

#: An interpreter option that marks our children. An environment variable would mark theirs too.
_CHILD_MARK = "django_periodic_child"
#: The host's main module is imported first, as multiprocessing does it, since it may patch others.
_PROGRAM = (
    "import pickle, sys; from multiprocessing.spawn import prepare;"
    "host, boot_args = pickle.load(sys.stdin.buffer); prepare(host);"
    "from django_periodic.backends.spawning import boot; boot(*pickle.loads(boot_args))"
)
_has_booted = False


def is_child() -> bool:
    """Whether this process was started by `spawn`."""
    return _CHILD_MARK in sys._xoptions


def refuse_unguarded_main() -> None:
    """Raise if a child that is importing its host's main module has got to the scheduler."""
    if is_child() and not _has_booted:
        raise ConfigurationError(
            "A child process imports the main module, so the scheduler must be started under "
            '`if __name__ == "__main__":`.'
        )


def spawn(
    title: str, function: Callable[..., None], *args: Any, descriptors: Sequence[int] = ()
) -> subprocess.Popen[bytes]:
    """Start a child that calls `function(lifeline, *args)`, with these file descriptors open."""
    # Under a test runner these are not the names that the settings module gives.
    databases = {alias: settings["NAME"] for alias, settings in connections.settings.items()}
    has_configurations = getattr(sys.modules.get("configurations.importer"), "installed", False)
    boot_args = (
        title,
        log_setup.applied,
        databases,
        has_configurations,
        pickle.dumps((function, args)),
    )
    instructions = pickle.dumps((_describe_host(), pickle.dumps(boot_args)))
    python = os.fsdecode(multiprocessing.spawn.get_executable())
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    process = subprocess.Popen(
        [python, *flags, "-u", "-X", _CHILD_MARK, "-c", _PROGRAM],
        stdin=subprocess.PIPE,
        pass_fds=descriptors,
        **shared_state.guard.before_jobs if shared_state.guard else {},
        start_new_session=True,  # out of reach of Ctrl-C, and leader of whatever it starts
    )
    assert process.stdin
    with contextlib.suppress(BrokenPipeError):  # its exit status will say why
        closed_in_forks(process.stdin).write(instructions)
        process.stdin.flush()
    return process


def cut_lifeline(process: subprocess.Popen[bytes]) -> None:
    """Tell the child that its parent is done with it."""
    assert process.stdin
    with contextlib.suppress(OSError, ValueError), process.stdin:
        if process.poll() is None:  # a fork that C code made may still hold the pipe open
            process.stdin.write(b"\n")


def _describe_host() -> dict[str, Any]:
    host: dict[str, Any] = {"sys_path": sys.path, "sys_argv": sys.argv}
    main = sys.modules["__main__"]
    if name := getattr(getattr(main, "__spec__", None), "name", None):
        host["init_main_from_name"] = name
    elif (path := getattr(main, "__file__", None)) and Path(path).is_file():
        host["init_main_from_path"] = path
    return host


def boot(
    title: str,
    logs: log_setup.LogSetup | None,
    databases: dict[str, Any],
    has_configurations: bool,
    call: bytes,
) -> None:
    """Run in the child: set Django up, and call the function that `spawn` was given."""
    global _has_booted
    lifeline = os.dup(0)
    with open(os.devnull) as null:  # noqa: PTH123
        os.dup2(null.fileno(), 0)
    set_title(title)
    if has_configurations:  # manage.py does this for django-configurations, but only as __main__
        importlib.import_module("configurations.importer").install()
    for alias in databases.keys() & connections.settings.keys():
        connections.settings[alias]["NAME"] = databases[alias]
    django.setup()
    if logs:
        logs.apply()
    function, args = pickle.loads(call)
    _has_booted = True
    function(lifeline, *args)


def set_title(title: str) -> None:
    with contextlib.suppress(ImportError):
        from setproctitle import setproctitle

        setproctitle(title)


def when_parent_dies(lifeline: int, action: Callable[[], None]) -> None:
    """Call `action` when the parent closes the lifeline."""

    def watch() -> None:
        wait([lifeline])
        action()

    threading.Thread(target=watch, name="periodic-lifeline", daemon=True).start()


def die_with_parent(lifeline: int) -> None:
    os.register_at_fork(after_in_child=partial(_close_lifeline_in_fork, lifeline))
    with contextlib.suppress(ImportError, AttributeError):
        import fcntl

        # On Linux the kernel does it, so even a job that never lets go of the GIL dies.
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, fcntl.fcntl(lifeline, fcntl.F_GETFL) | os.O_ASYNC)
    when_parent_dies(lifeline, lambda: kill_family(os.getpid(), descendants(os.getpid())))


def _close_lifeline_in_fork(lifeline: int) -> None:
    """Close a fork's copy. The fork would otherwise be killed even after a run that ended well."""
    with open(os.devnull) as null:  # noqa: PTH123
        os.dup2(null.fileno(), lifeline, inheritable=False)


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
