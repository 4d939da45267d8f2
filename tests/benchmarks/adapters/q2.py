"""django-q2's scheduler function, called every 30 s as qcluster does, without workers.

Unlike qcluster, the first call is made at once. A dispatch is the return of enqueue()
on the Redis broker.
"""

import os
import time

from tests.benchmarks import probe
from tests.benchmarks.population import entries_of

USES_REDIS = True
UNSUPPORTED = {"punctual", "dbkill_idle"}  # its shortest interval is one minute


def settings():
    cluster = {"name": os.environ["BENCH_ID"], "redis": os.environ["BENCH_REDIS_URL"]}
    return {
        "INSTALLED_APPS": ["django_q"],
        "Q_CLUSTER": {**cluster, "timeout": 30, "log_level": "WARNING"},
    }


def _row(entry):
    from django_q.models import Schedule

    return Schedule(
        name=entry.name,
        func="tests.benchmarks.probe.dispatched",
        args=repr(entry.name),
        schedule_type=Schedule.MINUTES,
        minutes=entry.every.total_seconds() // 60,
        next_run=entry.due,
    )


def seed(groups):
    from django_q.models import Schedule

    Schedule.objects.bulk_create(map(_row, entries_of(groups)), batch_size=2000)


def add(entry):
    _row(entry).save()


def run():
    from django_q import scheduler
    from django_q.brokers import get_broker

    enqueue = scheduler.async_task

    def recorded(func, name, **kwargs):
        task_id = enqueue(func, name, **kwargs)
        probe.dispatched(name)
        return task_id

    scheduler.async_task = recorded
    broker = get_broker()
    for _ in range(20):
        scheduler.scheduler(broker)
        time.sleep(30)
