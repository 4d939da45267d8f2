"""django-celery-beat with persistent database connections."""

from .dcb import USES_REDIS, add, run, seed, settings  # noqa: F401

CONN_MAX_AGE = None
