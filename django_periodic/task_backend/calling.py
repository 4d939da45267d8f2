"""Calls a task on a node, with the context and the signals that a worker of django.tasks gives."""

import inspect
import traceback
from typing import Any

from django_periodic import clock
from django_periodic.core.payloads import to_json
from django_periodic.engine.runs import RunRecord
from django_periodic.errors import RunStopped, Skip
from django_periodic.task_backend import results
from django_periodic.task_backend.package import base, normalize_json, signals


class TaskCall:
    def __init__(self, sender: type, task: Any, run: RunRecord) -> None:
        self._sender, self._is_enqueued = sender, bool(run.task)
        now = clock.now()
        self._result = results.new_result(
            results.as_enqueued(task, run.task, run.policy.priority),
            run.task,
            "RUNNING",
            id=run.key or str(run.id),
            args=[],
            kwargs={},
            started_at=now,
            last_attempted_at=now,
            worker_ids=[run.node] * run.attempt,
        )

    def __call__(self, args: Any, kwargs: Any) -> Any:
        """Return what the task returns, or for an async task a coroutine that does."""
        # Set afterwards, since an entry's arguments may be of types that a new result refuses.
        result = results.change(self._result, args=list(args), kwargs=kwargs)
        if result.task.takes_context:
            args = base.TaskContext(task_result=result), *args
        is_async = inspect.iscoroutinefunction(result.task.func)
        return self._await(args, kwargs) if is_async else self._call(args, kwargs)

    def _call(self, args: Any, kwargs: Any) -> Any:
        try:
            signals.task_started.send(self._sender, task_result=self._result)
            value = self._note_success(self._result.task.func(*args, **kwargs))
        except RunStopped:
            raise
        except BaseException as error:  # receivers expect to find it in `sys.exc_info()`
            self._note_error(error)
            signals.task_finished.send_robust(self._sender, task_result=self._result)
            raise
        signals.task_finished.send_robust(self._sender, task_result=self._result)
        return value

    async def _await(self, args: Any, kwargs: Any) -> Any:
        try:
            await signals.task_started.asend(self._sender, task_result=self._result)
            value = self._note_success(await self._result.task.func(*args, **kwargs))
        except (RunStopped, GeneratorExit):
            raise
        except BaseException as error:
            self._note_error(error)
            await signals.task_finished.asend_robust(self._sender, task_result=self._result)
            raise
        await signals.task_finished.asend_robust(self._sender, task_result=self._result)
        return value

    def _note_success(self, value: Any) -> Any:
        if self._is_enqueued:  # somebody will read it, and must not get its repr in its place
            try:
                value = to_json(normalize_json(value))
            except ValueError as error:
                raise ValueError(f"The task's return value cannot be stored: {error}.") from None
        self._finish(base.TaskResultStatus.SUCCESSFUL, _return_value=value)
        return value

    def _note_error(self, error: BaseException) -> None:
        if isinstance(error, Skip) or (isinstance(error, SystemExit) and not error.code):
            self._finish(base.TaskResultStatus.SUCCESSFUL)
            return
        path = f"{type(error).__module__}.{type(error).__qualname__}"
        text = "".join(traceback.format_exception(error))
        errors = [results.TaskError(exception_class_path=path, traceback=text)]
        self._finish(base.TaskResultStatus.FAILED, errors=errors)

    def _finish(self, status: Any, **fields: Any) -> None:
        now = results.in_project_time(clock.now())
        results.change(self._result, status=status, finished_at=now, **fields)
