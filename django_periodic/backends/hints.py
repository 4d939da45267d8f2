"""Tells the author of a failed job when another backend would have run it."""

import re

from django_periodic.core.backends import ASYNCIO, BACKENDS, ISOLATED

_OWN_PROCESS = f'It needs a process of its own; use backend="{ISOLATED}".'
#: What to look for in the lines of a traceback that name its exceptions, and the advice for it.
_HINTS = {
    r"ValueError: (signal|set_wakeup_fd) only works in main thread": _OWN_PROCESS,
    r"RuntimeError: set_wakeup_fd only works in main thread": _OWN_PROCESS,
    r"RuntimeError: There is no current event loop": _OWN_PROCESS,
    r"twisted\.internet\.error\.Reactor(NotRestartable|Already\w+)": _OWN_PROCESS,
    r"RuntimeError: (This event loop is already running|asyncio\.run\(\) cannot be)": _OWN_PROCESS,
    r"RuntimeError: (Event loop is closed|.* different (event )?loop)": (
        "It kept something from an earlier run's event loop. For an async job use "
        f'backend="{ASYNCIO}", where all runs share one loop, or else backend="{ISOLATED}".'
    ),
}
_NO_INPUT = "A job has no standard input. Give a command --noinput, if it takes that."


def hint_for(error: str, backend: str) -> str:
    """Return the advice for a traceback, or nothing."""
    if error.endswith("EOFError: EOF when reading a line\n"):
        return _NO_INPUT
    if backend == ISOLATED or backend not in BACKENDS or BACKENDS[backend].is_remote:
        return ""
    for pattern, hint in _HINTS.items():
        if re.search(rf"^[ |]*{pattern}", error, re.MULTILINE):
            return _OWN_PROCESS if backend == ASYNCIO else hint
    return ""
