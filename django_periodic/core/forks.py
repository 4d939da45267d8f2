"""Makes a process that a job forks behave as it would outside the scheduler."""

import gc
import os
import signal
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")

#: For each signal that we handle, our handler and the one that it replaced.
_handlers: dict[int, tuple[Any, Any]] = {}
_private_files: weakref.WeakSet[Any] = weakref.WeakSet()
_forking_thread = threading.local()


@contextmanager
def handling_signals(handlers: Mapping[int, Callable[[int, Any], object]]) -> Iterator[None]:
    """Handle these signals inside the `with` block, in this process but not in its forks."""
    for number, handler in handlers.items():
        _handlers[number] = handler, signal.signal(number, handler) or signal.SIG_DFL
    try:
        yield
    finally:
        for number in handlers.keys() & _handlers.keys():
            signal.signal(number, _handlers.pop(number)[1])


def closed_in_forks(file: T) -> T:
    """Have forks close this file or socket, so that none holds it after this process has ended."""
    _private_files.add(file)
    return file


def exit_fork(exception: BaseException | None) -> NoReturn:
    """End a fork that has left its job's function, as if that function were the whole program."""
    status = 0 if exception is None else 1
    with suppress(BaseException):
        if isinstance(exception, SystemExit) and isinstance(exception.code, int | None):
            status = exception.code or 0
        elif isinstance(exception, SystemExit):
            print(exception.code, file=sys.stderr)
        elif exception is not None:
            traceback.print_exception(exception)
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status & 0xFF)


def _block_signals() -> None:
    """Hold signals back, since Python drops one that reaches a fork before it has got going."""
    _forking_thread.mask = signal.pthread_sigmask(signal.SIG_BLOCK, list(_handlers))


def _unblock_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking_thread.mask)


def _reset_after_fork() -> None:
    if _handlers:
        # Collecting another thread's database connection would close it for that thread too.
        gc.freeze()
    while _handlers:
        number, (ours, replaced) = _handlers.popitem()
        if signal.getsignal(number) is ours:
            signal.signal(number, replaced)
    for file in list(_private_files):
        with suppress(OSError):
            file.close()
    _unblock_signals()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_block_signals, after_in_parent=_unblock_signals, after_in_child=_reset_after_fork
    )
