"""Runs each job at once, on the caller's thread and in its transaction. It is for tests."""

from contextlib import ExitStack, suppress

from django.db import Error, connections, transaction

from django_periodic.backends.base import ActiveRun, Backend, run_in_this_thread
from django_periodic.core.registry import JobDefinition
from django_periodic.engine.admission import Capacity


class InlineBackend(Backend):
    name = "inline"

    def capacity(self, job: JobDefinition) -> Capacity:
        return Capacity(self, free=100)

    def submit(self, runs: list[ActiveRun]) -> None:
        for run in runs:
            # Savepoints, so that a job's failed query does not break the test's transaction.
            with suppress(Error), ExitStack() as savepoints:
                for connection in connections.all(initialized_only=True):
                    if connection.in_atomic_block:
                        savepoints.enter_context(transaction.atomic(connection.alias))
                self.context.report(run_in_this_thread(run, self.context.clock))
