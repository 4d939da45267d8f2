from datetime import timedelta

import pytest

from django_periodic.models import Entry
from tests.admin.conftest import staff  # noqa: F401
from tests.management.conftest import periodic

HOUR, DAY = 3600, 86_400


def create(name="e", schedule="@hourly", job="note", **fields):
    return Entry.objects.create(name=name, job=job, schedule=schedule, **fields)


def missing(*flags, name="e", start="2027-01-04 00:01"):
    return periodic("backfill", name, "--missing", "--from", start, *flags)


@pytest.fixture
def outage(node, clock):
    """Lets the seconds pass with no tick, and then has the node come back."""

    def come_back_after(seconds):
        node.tick()
        clock.advance(timedelta(seconds=seconds))
        node.run_for(1)

    return come_back_after


@pytest.fixture
def mixed(node, outage):
    """An hourly entry. From 01:00 UTC it succeeded, failed, missed two and succeeded."""
    entry = create(timezone="Asia/Tokyo")
    node.run_for(HOUR + 1)
    Entry.objects.update(job="fail")
    node.run_for(HOUR)
    Entry.objects.update(job="note")
    outage(3 * HOUR)
    entry.refresh_from_db()
    yield entry
    node.stop()  # outside a transaction it has a connection of its own, on which it listens
