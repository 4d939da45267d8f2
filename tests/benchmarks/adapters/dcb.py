"""django-celery-beat's DatabaseScheduler, default settings."""

import json

from tests.benchmarks.population import entries_of

from . import _celery

USES_REDIS = True


def settings():
    return {"INSTALLED_APPS": ["django_celery_beat"]}


def _tasks(entries):
    from django_celery_beat.models import IntervalSchedule, PeriodicTask

    intervals = {
        every: IntervalSchedule.objects.get_or_create(
            every=every.total_seconds(), period="seconds"
        )[0]
        for every in {entry.every for entry in entries}
    }
    return [
        PeriodicTask(
            name=entry.name,
            task=_celery.TASK,
            args=json.dumps([entry.name]),
            interval=intervals[entry.every],
            last_run_at=entry.last_run,
        )
        for entry in entries
    ]


def seed(groups):
    from django_celery_beat.models import PeriodicTask

    PeriodicTask.objects.bulk_create(_tasks(entries_of(groups)), batch_size=2000)


def add(entry):
    _tasks([entry])[0].save()


def run():
    _celery.run_beat(_celery.make_app(), "django_celery_beat.schedulers:DatabaseScheduler")
