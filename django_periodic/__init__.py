"""Periodic jobs for Django."""

from django_periodic.core.context import CurrentRun, current_run
from django_periodic.decorators import Job, job, periodic
from django_periodic.errors import ConfigurationError, PeriodicError, ScheduleError, Skip
from django_periodic.halting import halt, unhalt
from django_periodic.preview import next_runs

__all__ = [
    "ConfigurationError",
    "CurrentRun",
    "Job",
    "PeriodicError",
    "ScheduleError",
    "Skip",
    "current_run",
    "halt",
    "job",
    "next_runs",
    "periodic",
    "unhalt",
]
