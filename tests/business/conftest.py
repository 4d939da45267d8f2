import pytest

from django_periodic import job
from django_periodic.models import Entry, Run
from tests.admin.conftest import staff  # noqa: F401
from tests.jobs.conftest import as_job  # noqa: F401
from tests.monitoring.conftest import alert, heard, raised  # noqa: F401
from tests.project import jobs


def create(name, schedule="manual", job="note", **fields):
    return Entry.objects.create(name=name, job=job, schedule=schedule, **fields)


def statuses(*runs):
    stored = Run.objects.in_bulk([run.pk for run in runs])
    return [stored[run.pk].status for run in runs]


@pytest.fixture
def redefine():
    """Gives one of the test project's jobs other defaults, for the length of the test."""
    changed = []

    def give(target, **options):
        changed.append(target)
        return job(name=target.name, **options)(target)

    yield give
    for target in changed:
        job(name=target.name)(target)


@pytest.fixture
def keys():
    """The keys of the families that `start_family` declares. A test may change the list."""
    return [1, 2, 3]


@pytest.fixture
def start_family(settings, start_node, keys):
    """Starts a node that declares the family "digest", whose job fails for the keys in `bad`."""

    def start(others=(), node=(), **fields):
        digest = {"job": "fail_for", "schedule": "every 10m", "for_each": lambda: list(keys)}
        settings.PERIODIC = {"SCHEDULE": {"digest": digest | fields, **dict(others)}}
        started = start_node(**dict(node))
        started.tick()
        return started

    return start


@pytest.fixture
def bad():
    """The keys for which the job "fail_for" fails."""
    yield jobs.bad_keys
    jobs.bad_keys.clear()
