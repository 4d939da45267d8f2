"""`enqueue_many`, and calls beside other transactions."""

import tracemalloc

import pytest
from django.core.exceptions import ValidationError
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_periodic import ConfigurationError
from django_periodic.models import Run
from tests.project import jobs
from tests.support.processes import database_settings

pytestmark = pytest.mark.django_db


def test_tuples_and_dicts_become_calls_with_what_using_was_given(node):
    calls = iter([(1, 2), [3], {"a": 4, "b": 5}])
    assert jobs.add.using(countdown="1h", priority=2).enqueue_many(calls) == 3
    assert jobs.add.enqueue_many(()) == 0
    node.run_for(3600)
    assert node.start_times() == ["01:00:00"] * 3
    assert list(Run.objects.order_by("pk").values_list("result", "priority")) == [
        (3, 2),
        (3, 2),
        (9, 2),
    ]


def test_a_batch_takes_one_statement():
    with CaptureQueriesContext(connection) as queries:
        jobs.add.enqueue_many((number,) for number in range(2500))
    assert sum(query["sql"].startswith("INSERT") for query in queries) == 3


@pytest.mark.parametrize(
    ("bad", "cause"),
    [((1, 2, 3), "do not fit"), ("12", "neither a tuple nor a dict"), ({1: 2}, "not text")],
)
def test_one_bad_call_stores_none_and_is_named(bad, cause):
    with pytest.raises(ValidationError, match=f"because of call 1,201.*{cause}"):
        jobs.add.enqueue_many([*[(1,)] * 1200, bad])
    assert not Run.objects.exists()


def test_an_error_in_the_iterable_stores_none():
    with pytest.raises(ZeroDivisionError):
        jobs.add.enqueue_many((1 / (1200 - number),) for number in range(2000))
    assert not Run.objects.exists()


def test_it_is_refused_with_a_key_and_without_tables(settings):
    with pytest.raises(ValidationError, match="A key is for one call"):
        jobs.note.using(key="k").enqueue_many([()])
    settings.PERIODIC = {"SCHEDULER": "memory"}
    with pytest.raises(ConfigurationError, match="need the database scheduler"):
        jobs.note.enqueue_many([()])


def test_memory_does_not_grow_with_the_number_of_calls():
    def peak(count):
        tracemalloc.start()
        jobs.note.enqueue_many((f"{number:20000}",) for number in range(count))
        _, highest = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return highest

    few = peak(150)
    assert peak(900) < 1.5 * few


TWO_DATABASES = """
import django
django.setup()
from django.db import transaction
from tests.project import jobs

for call in (lambda: transaction.on_commit(jobs.note.enqueue), lambda: jobs.add.enqueue(1)):
    with transaction.atomic():
        call()
        transaction.set_rollback(True)
with transaction.atomic():
    transaction.on_commit(jobs.limited.enqueue)
"""
ROUTER = """
class Router:
    def db_for_write(self, model, **hints):
        return "jobs" if model._meta.app_label == "django_periodic" else None
"""


def test_a_call_that_another_databases_rollback_cannot_undo_is_warned_of(processes, tmp_path):
    (tmp_path / "router.py").write_text(ROUTER)
    other = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    databases = {"default": other, "jobs": database_settings()}
    settings = {"DATABASES": databases, "DATABASE_ROUTERS": ["router.Router"]}
    caller = processes.python("-c", TWO_DATABASES, settings=settings)
    assert caller.wait(60) == 0, caller.output
    [warning] = caller.output.splitlines()
    assert 'A call of add is made in a transaction on "default"' in warning
    assert sorted(Run.objects.values_list("job", flat=True)) == ["add", "limited"]
