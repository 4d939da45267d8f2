import pytest
from django.contrib.auth.models import Group

from tests.project import jobs


@pytest.fixture
def as_job():
    """Gives the entry fields under which a function of the test is the job."""

    def fields(function):
        jobs.functions.append(function)
        return {"job": "call_function", "args": [len(jobs.functions) - 1]}

    yield fields
    jobs.functions.clear()


@pytest.fixture
def groups(db):
    return Group.objects.bulk_create(Group(pk=n, name=f"group {n}") for n in range(1, 6))
