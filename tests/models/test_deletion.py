"""A queryset deletes its entries in batches, with the same outcome as all at once."""

from contextlib import contextmanager

import pytest
from django.db import NotSupportedError, connection
from django.db.models import Exists
from django.db.models.signals import post_delete, post_init, pre_delete
from django.test.utils import CaptureQueriesContext

from django_periodic.models import Entry, Run, entry_query

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def entries(monkeypatch):
    """Seven entries, which make three batches."""
    monkeypatch.setattr(entry_query, "DELETED_AT_ONCE", 3)
    Entry.objects.bulk_create(Entry(name=name, job="note", schedule="@daily") for name in "abcdefg")


@contextmanager
def receiving(signal, receiver):
    signal.connect(receiver, Entry)
    try:
        yield
    finally:
        signal.disconnect(receiver, Entry)


def names():
    return "".join(sorted(Entry.objects.values_list("name", flat=True)))


def test_every_batch_revokes_its_pending_runs_keeps_its_history_and_flags_its_dependents():
    for entry in Entry.objects.all():
        entry.run_now()
    Entry.objects.create(name="z", job="note", schedule="after g")
    Entry.objects.update(planned_from="planned")
    assert Entry.objects.exclude(name="z").delete() == (7, {"django_periodic.Entry": 7})
    assert list(Run.objects.values_list("status", "entry")) == [("revoked", None)] * 7
    assert list(Entry.objects.values_list("name", "planned_from")) == [("z", "")]


@pytest.mark.parametrize("signal", [pre_delete, post_delete])
def test_each_entry_is_signalled_with_the_queryset_as_its_origin(signal):
    seen, chosen = [], Entry.objects.all()
    with receiving(signal, lambda instance, origin, **_: seen.append((instance.name, origin))):
        chosen.delete()
    assert sorted(seen) == [(name, chosen) for name in "abcdefg"]


def test_only_one_batch_of_entries_is_loaded_at_a_time():
    steps = []
    with (
        receiving(post_init, lambda **_: steps.append("L")),
        receiving(post_delete, lambda **_: steps.append("D")),
    ):
        Entry.objects.all().delete()
    assert "".join(steps) == "LLLDDDLLLDDDLD"


def test_a_full_batch_takes_no_more_statements_than_one_entry():
    def statements(chosen):
        with CaptureQueriesContext(connection) as queries:
            Entry.objects.filter(name__in=list(chosen)).delete()
        return len(queries)

    assert statements("a") == statements("bcd")


def test_a_failure_in_a_later_batch_undoes_the_earlier_ones():
    def refuse(instance, **_):
        if instance.name == "g":
            raise ValueError("refused")

    run = Entry.objects.get(name="a").run_now()
    with receiving(pre_delete, refuse), pytest.raises(ValueError, match="refused"):
        Entry.objects.all().delete()
    run.refresh_from_db()
    assert (names(), run.status, run.entry.name) == ("abcdefg", "pending", "a")


def test_the_filter_is_applied_before_anything_changes():
    Entry.objects.get(name="a").run_now()
    assert Entry.objects.filter(runs__status="pending").delete()[0] == 1
    Entry.objects.filter(Exists(Entry.objects.filter(name="b"))).delete()
    assert names() == ""


def test_a_queryset_is_deleted_whatever_it_loads_and_is_empty_afterwards():
    chosen = Entry.objects.with_state().prefetch_related("runs").select_for_update().order_by("job")
    assert len(chosen) == chosen.delete()[0] == 7
    assert (list(chosen), chosen.delete()) == ([], (0, {}))


def test_what_django_refuses_to_delete_is_refused():
    every = Entry.objects.all()
    for chosen in (every[:2], every.values("name"), every.union(every)):
        with pytest.raises((TypeError, NotSupportedError), match=r"delete\(\)"):
            chosen.delete()
    assert names() == "abcdefg"
