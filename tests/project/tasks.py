"""Tasks of django.tasks."""

from django_periodic.core.discovery import tasks_package
from tests.project.jobs import witness

task = tasks_package().task


@task
def double(number):
    witness()
    print("doubling")
    return 2 * number


@task
def explode():
    raise RuntimeError("task boom")


@task(takes_context=True)
def introspect(context, word):
    return [context.task_result.task.name, word]


@task(takes_context=True)
async def fail_at_first(context, attempts):
    if context.attempt < attempts:
        raise LookupError(f"attempt {context.attempt}")
    result = context.task_result
    return result.id, result.task.queue_name, result.task.priority, result.status, result.args


@task
def give(what):
    return {"set": {1}, "huge": "x" * 100_000, "bytes": (b"ok",)}[what]
