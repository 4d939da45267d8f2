"""The backend itself, which stores each task as a one-off call."""

import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from django.apps import apps
from django.core.checks import CheckMessage, Error

from django_periodic import clock
from django_periodic.calls import Call
from django_periodic.core.backends import ASYNCIO, BACKENDS, PROCESS, TASKS, THREAD
from django_periodic.core.discovery import all_jobs, distinct_jobs, forget_jobs
from django_periodic.core.payloads import storable_text
from django_periodic.core.registry import JobDefinition
from django_periodic.core.schedulers import require_database_scheduler
from django_periodic.core.validation import (
    InvalidFieldsError,
    clean_policies,
    policy_problems,
    to_instant,
)
from django_periodic.core.wording import show, suggest
from django_periodic.engine.runs import RunRecord
from django_periodic.errors import ConfigurationError, PeriodicError
from django_periodic.task_backend import results
from django_periodic.task_backend.calling import TaskCall
from django_periodic.task_backend.package import (
    BaseTaskBackend,
    InvalidTask,
    exceptions,
    normalize_json,
    signals,
)

#: The policies that OPTIONS may give. The others are for entries, or are the task's own.
_OPTIONS = ("backend", "expires", "retries", "retry_delay", "stuck_after", "timeout")


class TaskBackend(BaseTaskBackend):  # type: ignore[misc]
    """Stores tasks as runs. Its OPTIONS are their policies."""

    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def __init__(self, alias: str, params: Mapping[str, Any]) -> None:
        super().__init__(alias, params)
        self._unknown_keys = sorted(params.keys() - {"BACKEND", "OPTIONS", "QUEUES"})

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        self._require_app()
        from django_periodic.store.database import calls  # tasks are defined before apps are loaded

        self.validate_task(task)
        job = self._job_of(task)
        policies = self._policies(job) | {"priority": int(task.priority)}
        policies |= clean_policies({"queue": task.queue_name})
        call: Call[...] = Call(
            _job=job, _policies=policies, _eta=task.run_after and to_instant(task.run_after)
        )
        record = call._with_arguments(call._template(), *normalize_json([args, kwargs]))
        details = results.details_of(task, clock.now())
        run = calls.submit(record.but(key=uuid.uuid4().hex, task=details))
        result = results.change(results.result_of(task, [run]), task=task)
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        self._require_app()
        from django_periodic.models import Run
        from django_periodic.store.database.sql import rows

        found = rows(Run).filter(key=storable_text(str(result_id)), task__isnull=False)
        if not (runs := sorted(found.defer("output"), key=lambda run: run.pk)):
            raise exceptions.TaskResultDoesNotExist(result_id)
        if (job := _find(runs[-1].job)) is None:
            problem = f"{result_id} is a run of {show(runs[-1].job)}, which is no known task."
            raise exceptions.TaskResultDoesNotExist(problem)
        return results.result_of(job.task, runs)

    def check(self, **kwargs: Any) -> list[CheckMessage]:
        return [Error(problem, id="django_periodic.E006") for problem in self._problems()]

    def call_on_node(self, task: Any, run: RunRecord, args: Any, kwargs: Any) -> Any:
        """Private: call the task for this run. Having this method marks a backend as ours."""
        return TaskCall(type(self), task, run)(args, kwargs)

    def _require_app(self) -> None:
        if not apps.is_installed("django_periodic"):
            problem = f'TASKS["{self.alias}"] needs "django_periodic" in INSTALLED_APPS.'
            raise ConfigurationError(problem)

    def _problems(self) -> Iterator[str]:
        for key in self._unknown_keys:
            yield f'TASKS["{self.alias}"] has the unknown key {show(key)}. Policies go in OPTIONS.'
        try:
            self._require_app()
            require_database_scheduler(f'The tasks of TASKS["{self.alias}"]')
            self._clean_options()
            jobs = [j for j in distinct_jobs() if j.kind == TASKS and j.task.backend == self.alias]
        except PeriodicError as error:
            yield str(error)
            return
        except ImportError:  # the app's own check reports that
            return
        for job in jobs:
            for name, problem in policy_problems(job, job.policy(self._policies(job))).items():
                yield f'TASKS["{self.alias}"]["OPTIONS"], for {job.name}: {name}: {problem}'

    def _clean_options(self) -> dict[str, Any]:
        where = f'TASKS["{self.alias}"]["OPTIONS"]'
        if not isinstance(self.options, Mapping):
            raise ConfigurationError(f"{where} is {show(self.options)}: it must be a dict.")
        for name in self.options.keys() - _OPTIONS:
            known = f"{', '.join(_OPTIONS)}.{suggest(name, _OPTIONS)}"
            raise ConfigurationError(f"{where} has {show(name)}, which is not one of {known}")
        try:
            options = clean_policies(self.options)
        except InvalidFieldsError as error:
            raise ConfigurationError(f"{where}: {error}") from None
        if BACKENDS[options.get("backend", THREAD)].is_remote:
            raise ConfigurationError(f"{where}: backend: It must be one that runs on a node.")
        return options

    def _policies(self, job: JobDefinition) -> dict[str, Any]:
        """Return the policies of a task's calls. "asyncio" is only for the tasks that are async."""
        options = self._clean_options()
        if options.get("backend") == ASYNCIO and not job.is_async:
            del options["backend"]
        return {"backend": PROCESS if "timeout" in options else THREAD} | options

    def _job_of(self, task: Any) -> JobDefinition:
        if (job := _find(task.module_path)) is None:
            raise InvalidTask(
                f"No node can find {task.module_path}. Define it with @task at the top level of an "
                "app's tasks.py, or of a module that tasks.py imports."
            )
        return job


def _find(name: str) -> JobDefinition | None:
    if name not in all_jobs():
        forget_jobs()  # its module may have been imported since the last search
    job = all_jobs().get(name)
    return job if job and job.kind == TASKS else None
