"""The service loop and its schedulers."""

from django_periodic.beat.app import Beat
from django_periodic.beat.database import DatabaseScheduler
from django_periodic.beat.embedded import EmbeddedService
from django_periodic.beat.persistent import PersistentScheduler
from django_periodic.beat.scheduler import Scheduler
from django_periodic.beat.service import Service

__all__ = [
    "Beat",
    "DatabaseScheduler",
    "EmbeddedService",
    "PersistentScheduler",
    "Scheduler",
    "Service",
]
