"""Periodic jobs for Django."""

from django_periodic.core.context import CurrentRun, current_run
from django_periodic.decorators import Job, job, periodic
from django_periodic.describing import describe
from django_periodic.errors import ConfigurationError, PeriodicError, ScheduleError, Skip
from django_periodic.halting import halt, unhalt
from django_periodic.preview import next_runs
from django_periodic.refreshing import refresh

__all__ = [
    "ConfigurationError",
    "CurrentRun",
    "Job",
    "PeriodicError",
    "ScheduleError",
    "Skip",
    "current_run",
    "describe",
    "halt",
    "job",
    "next_runs",
    "periodic",
    "refresh",
    "unhalt",
]
