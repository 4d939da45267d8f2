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
