"""Shows where a job is, from another thread."""

import asyncio
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any


def format_stack(thread: int, task: "asyncio.Task[Any] | None") -> str:
    """Return the calls that the job is in, outermost first, without the scheduler's own."""
    if task and asyncio.current_task(task.get_loop()) is not task:
        frames = list(_awaited(task.get_coro()))
    elif innermost := sys._current_frames().get(thread):
        frames = [frame for frame, _ in traceback.walk_stack(innermost)][::-1]
    else:
        return ""
    ours = [n for n, frame in enumerate(frames) if _module(frame).endswith(".backends.execution")]
    own = frames[max(ours, default=-1) + 1 :] or frames
    lines = ((frame, frame.f_lineno) for frame in own)
    return "".join(traceback.StackSummary.extract(lines).format())


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _awaited(awaitable: Any) -> Iterator[FrameType]:
    """Yield the frame of each coroutine in a chain. `Task.get_stack` gives only the first."""
    while frame := getattr(awaitable, "cr_frame", None):
        yield frame
        awaitable = awaitable.cr_await
