"""The django.tasks task that runs one of our own jobs.

Queues store its import path, so it must not be moved or renamed.
"""

from typing import Any

from django_periodic.core.discovery import tasks_package
from django_periodic.remote.reporting import run_carried

_package = tasks_package()
_queues = _package.task_backends["default"].queues
_queue = "default" if not _queues or "default" in _queues else min(_queues)


@_package.task(takes_context=True, queue_name=_queue)  # type: ignore[untyped-decorator]
def run(context: Any, run_id: int) -> Any:
    return run_carried(run_id, str(context.task_result.id))
