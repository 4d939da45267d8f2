"""APScheduler with django-apscheduler's job store, default settings.

A dispatch is the start of the job function in the default pool of 10 threads.
"""

import pickle

from tests.benchmarks import probe
from tests.benchmarks.population import entries_of


def settings():
    return {"INSTALLED_APPS": ["django_apscheduler"]}


def _scheduler(cls, **job_defaults):
    from django_apscheduler.jobstores import DjangoJobStore

    return cls(jobstores={"default": DjangoJobStore()}, timezone="UTC", job_defaults=job_defaults)


def _trigger(entry):
    from apscheduler.triggers.interval import IntervalTrigger

    return IntervalTrigger(
        seconds=entry.every.total_seconds(), start_date=entry.due, timezone="UTC"
    )


def add(entry, **job_defaults):
    from apscheduler.schedulers.background import BackgroundScheduler

    scheduler = _scheduler(BackgroundScheduler, **job_defaults)
    scheduler.start(paused=True)
    return scheduler.add_job(
        probe.dispatched, _trigger(entry), [entry.name], id=entry.name, next_run_time=entry.due
    )


def seed(groups, misfire_grace_time=1):
    """Add one job through the API, and store the entries as copies of its state."""
    from django_apscheduler.models import DjangoJob

    entries = entries_of(groups)
    state = add(entries[0]).__getstate__()
    DjangoJob.objects.filter(id=entries[0].name).delete()
    rows = []
    for e in entries:
        state.update(id=e.name, args=(e.name,), trigger=_trigger(e), next_run_time=e.due)
        # A canary is overdue at start-up, and must not be dropped as a misfire.
        state["misfire_grace_time"] = None if e.name.startswith("canary") else misfire_grace_time
        rows.append(DjangoJob(id=e.name, next_run_time=e.due, job_state=pickle.dumps(state)))
    DjangoJob.objects.bulk_create(rows, batch_size=2000)


def run():
    from apscheduler.schedulers.blocking import BlockingScheduler

    _scheduler(BlockingScheduler).start()
