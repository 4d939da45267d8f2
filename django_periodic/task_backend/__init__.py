"""A backend for django.tasks, or its backport, whose worker is `runbeat`."""

from django_periodic.task_backend.backend import TaskBackend

__all__ = ["TaskBackend"]
