"""Entries for tests with real nodes, and what must become of them."""

from datetime import UTC, datetime, timedelta

import pytest
from django.conf import settings
from django.db import connection

from django_periodic.models import Entry, Run

WITH_SITE = {"INSTALLED_APPS": [*settings.INSTALLED_APPS, "tests.faults.site"]}
#: For tests in which no node dies, so that none looks dead on a busy machine.
LONG_LEASE = {"DEAD_AFTER": 120}
FAILING, WORKING = "retrying until it works", "works again"


def only_on(*vendors):
    reason = f"this cannot happen on {connection.vendor}"
    return pytest.mark.skipif(connection.vendor not in vendors, reason=reason)


def run_soon(name, job, *args, **fields):
    """Unvalidated, since this process does not know the site's jobs."""
    now = datetime.now(UTC)
    schedule = f"at {(now + timedelta(seconds=1)).isoformat(timespec='seconds')}"
    entry = Entry(name=name, job=job, args=list(args), schedule=schedule, changed_at=now, **fields)
    Entry.objects.bulk_create([entry])


def create_burst(entries, times, **fields):
    """Entries that all fall due together, each second; returns their occurrences."""
    now = datetime.now(UTC)
    first = now.replace(microsecond=0) + timedelta(seconds=1)
    fields = {"job": "note", "catch_up": "all", "overlap": "allow", **fields}
    span = {"starts_at": first, "ends_at": first + timedelta(seconds=times - 0.5)}
    names = [f"burst-{number}" for number in range(entries)]
    Entry.objects.bulk_create(
        Entry(name=name, schedule="every 1s", changed_at=now, **span, **fields) for name in names
    )
    return sorted((name, first.timestamp() + step) for name in names for step in range(times))


def assert_each_runs_once(processes, occurrences):
    done = Run.objects.filter(entry_name__startswith="burst-", status="succeeded")
    processes.wait_for(lambda: done.count() >= len(occurrences), 90)
    lines = [line for line in processes.starts() if line["entry"].startswith("burst-")]
    assert sorted((line["entry"], line["scheduled_for"]) for line in lines) == occurrences
    assert [line for line in lines if line["at"] < line["scheduled_for"] - 0.001] == []


def start_nodes(processes, count, **options):
    nodes = [processes.manage("runbeat", **options) for _ in range(count)]
    for node in nodes:
        node.wait_for_output("is ready")
    return nodes
