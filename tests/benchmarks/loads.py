"""Operations of the child process that use only what every release of django_periodic offers."""

import io
import statistics
import time
from copy import copy
from datetime import UTC, datetime, timedelta

from django.core.management import call_command

from django_periodic.beat import DatabaseScheduler
from django_periodic.models import Entry, Run
from tests.benchmarks import jobs, probe


def seed_calls(calls):
    """Store `count` calls of a job that are `due` together, as copies of one."""
    options = {"eta": datetime.fromtimestamp(calls["due"], UTC), **calls.get("options", {})}
    getattr(jobs, calls["job"]).using(**options).enqueue("job0")
    first = Run.objects.latest("id")
    copies = [copy(first) for _ in range(1, calls["count"])]
    for number, run in enumerate(copies, start=1):
        run.pk, run.args = None, [f"job{number}"]
    Run.objects.bulk_create(copies, batch_size=1000)


def seed_backfill(backfill):
    """Backfill the last `count` minutes of a new entry that has ended."""
    end = datetime.now(UTC).replace(second=0, microsecond=0) - timedelta(minutes=1)
    start = end - timedelta(minutes=backfill["count"] - 1)
    fields = {"job": backfill["job"], "args": ["job0"], "ends_at": end}
    Entry.objects.create(name="past", schedule="* * * * *", timezone="UTC", **fields)
    limits = ("--from", start.isoformat(), "--to", end.isoformat())
    call_command(
        "periodic", "backfill", "past", *limits, stdout=(unread := io.StringIO()), stderr=unread
    )


def time_idle_ticks(count):
    """Time ticks in turn without any calls and with `count` for tomorrow, each of its own kind."""
    scheduler = DatabaseScheduler()

    def record_median(name):
        seconds = []
        for _ in range(200):
            began = time.perf_counter()
            scheduler.tick()
            seconds.append(time.perf_counter() - began)
        probe.record(name, statistics.median(seconds))

    record_median("empty")
    for priority in range(count):
        jobs.dispatched.using(countdown=86400, priority=priority).enqueue("job")
    record_median("waiting")
    scheduler.close()
