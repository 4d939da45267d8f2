"""django_periodic publishing to Celery, default settings: the task that the peers publish."""

from functools import partial

from . import _celery, periodic
from .periodic import RUN_TABLE, lead_time  # noqa: F401

USES_REDIS = True
UNSUPPORTED = {"beside_burst", "beside_burst_priority", "beside_pruning"}
UNSUPPORTED |= {"beside_cpu_thread", "beside_cpu_process"}

seed, add = partial(periodic.seed_job, _celery.TASK), partial(periodic.add_job, _celery.TASK)


def settings():
    celery = {"CELERY_APP": "tests.benchmarks.celery_app.app", "CELERY_TASKS": [_celery.TASK]}
    return periodic.settings() | {"PERIODIC": celery}


def run():
    _celery.record_publishing()
    periodic.run()
