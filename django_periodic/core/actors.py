"""Knows on whose behalf the current code acts, so that a pause or a halt can say who made it."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from django_periodic.core.context import current_run
from django_periodic.core.payloads import storable_text

#: Who pauses an entry after too many failures.
SCHEDULER = "the scheduler"
_actor = ContextVar("django_periodic_actor", default="")


@contextmanager
def acting_as(name: str) -> Iterator[None]:
    token = _actor.set(name)
    try:
        yield
    finally:
        _actor.reset(token)


def current_actor() -> str:
    """Return the admin's or the command's user, or else say which code is running."""
    code = f"the job {run.job}" if (run := current_run()) else f"code on {socket.gethostname()}"
    return storable_text(_actor.get() or code)
