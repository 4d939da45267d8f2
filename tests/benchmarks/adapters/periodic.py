"""django_periodic on its thread backend, default settings. A dispatch is the start of the job."""

from datetime import timedelta
from functools import partial

RUN_TABLE = "django_periodic_run"
JOB = "bench.dispatched"


def settings():
    return {"INSTALLED_APPS": ["django_periodic", "tests.benchmarks"]}


def lead_time(groups):
    """Seeding takes time, but start-up does not grow with the entries."""
    return sum(group.count / 10_000 + min(group.phases, group.count) / 1000 for group in groups)


def seed_job(job, groups):
    from tests.benchmarks.filling import fill_entries

    for group in groups:
        fill_entries(group, job)


def seed_history(count):
    """Runs that are old enough to be pruned."""
    from tests.benchmarks.filling import fill_history

    fill_history(count, JOB, age=timedelta(days=8))


def add_job(job, entry):
    from django.db import transaction

    from django_periodic.models import Entry

    schedule = f"every {entry.every.total_seconds():g}s"
    with transaction.atomic():
        row = Entry.objects.create(name=entry.name, job=job, schedule=schedule, args=[entry.name])
        # An occurrence before an entry's creation is not run, so put one just after it.
        starts_at = row.changed_at + timedelta(microseconds=1) - entry.every
        Entry.objects.filter(pk=row.pk).update(starts_at=starts_at)


seed, add = partial(seed_job, JOB), partial(add_job, JOB)


def run():
    from django.core.management import execute_from_command_line

    execute_from_command_line(["manage.py", "runbeat", "--loglevel", "WARNING"])


def fill_tables(count):
    from tests.benchmarks import explaining

    explaining.fill_tables(count, JOB)


def explain_ticks(_):
    from tests.benchmarks import explaining

    explaining.explain_ticks(JOB)


def open_gate(_):
    from tests.benchmarks import business_jobs

    business_jobs.GATE.touch()


def enqueue_holding(sizes):
    from tests.benchmarks import business_jobs

    count, keys = sizes
    business_jobs.hold.enqueue_many((f"key{number % keys}",) for number in range(count))


def enqueue_each_way(count):
    """Record when each way of storing this many calls began and ended."""
    from tests.benchmarks import jobs, probe

    def one_by_one():
        for number in range(count):
            jobs.dispatched.enqueue(f"job{number}")

    ways = {
        "loop": one_by_one,
        "many": lambda: jobs.dispatched.enqueue_many((f"job{n}",) for n in range(count)),
    }
    for name, way in ways.items():
        probe.record(name, "began")
        way()
        probe.record(name, "ended")
