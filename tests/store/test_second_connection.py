"""A burst's outcomes are stored beside the claims, and nothing depends on that working."""

import threading
from dataclasses import replace
from datetime import timedelta

import pytest
from django.db import OperationalError

from django_periodic.core import tuning
from django_periodic.models import Entry, Run
from django_periodic.store.database import outcome_buffer, outcomes, second_connection
from django_periodic.store.database.second_connection import SecondConnection
from tests.faults.scenes import FAILING, only_on
from tests.support.processes import wait_for
from tests.support.stepping import UNHURRIED, SteppedNode

pytestmark = only_on("postgresql", "mysql")
COUNT = 700


@pytest.fixture
def busy_node(transactional_db, clock, monkeypatch):
    """A stepped node that does use a second connection, with a burst due every minute."""
    monkeypatch.setattr(
        outcome_buffer,
        "SecondConnection",
        lambda context: SecondConnection(replace(context, is_stepped=False)),
    )
    monkeypatch.setattr(tuning, "SECOND_CONNECTION_WAIT", 30)
    Entry.objects.bulk_create(
        Entry(name=f"n{n}", job="add", args=[n], schedule="every 1m") for n in range(COUNT)
    )
    node = SteppedNode(clock, **UNHURRIED, concurrency=1000)
    node.run_for(1)
    yield node
    node.stop()
    assert not [each for each in threading.enumerate() if "periodic-outcomes" in each.name]


def watch_second_connection(monkeypatch, after=lambda: None):
    """Return the sizes of the batches that it stores, and call `after` once it has stored one."""
    sizes, store = [], outcomes.store

    def watched(batch, now):
        receipt = store(batch, now)
        if threading.current_thread() is not threading.main_thread():
            sizes.append(len(batch))
            after()
        return receipt

    monkeypatch.setattr(outcomes, "store", watched)
    return sizes


def assert_each_has_run(node, times):
    assert len(node.runs()) == times * COUNT
    assert list(Run.objects.values_list("status", flat=True)) == ["succeeded"] * times * COUNT
    assert set(Entry.objects.values_list("run_count", flat=True)) == {times}


def test_an_entry_that_is_due_again_waits_for_its_outcome_and_is_not_skipped(
    busy_node, clock, monkeypatch
):
    sizes = watch_second_connection(monkeypatch)
    clock.advance(timedelta(seconds=59))
    busy_node.scheduler.tick()
    busy_node.scheduler.tick()
    clock.advance(timedelta(seconds=60))
    busy_node.tick()
    assert len(sizes) >= 2
    assert_each_has_run(busy_node, 2)
    assert all(run.entry_facts.last_success_for for run in busy_node.runs()[COUNT:])


def test_if_it_loses_its_answer_the_loop_stores_the_outcomes_and_counts_each_once(
    busy_node, monkeypatch, caplog
):
    def lose_answer():
        raise OperationalError("the connection was lost")

    sizes = watch_second_connection(monkeypatch, lose_answer)
    busy_node.run_for(59)
    assert len(sizes) == 1
    assert_each_has_run(busy_node, 1)
    assert FAILING not in caplog.text


def test_the_loop_does_not_wait_for_it_to_connect_and_uses_it_once_it_has(busy_node, monkeypatch):
    monkeypatch.setattr(tuning, "SECOND_CONNECTION_WAIT", 0)
    monkeypatch.setattr(second_connection, "_connect", (has_room := threading.Event()).wait)
    sizes = watch_second_connection(monkeypatch)
    busy_node.run_for(59)
    has_room.set()
    assert sizes == []
    assert_each_has_run(busy_node, 1)
    wait_for(lambda: busy_node.run_for(60) or sizes)


def test_outcomes_whose_runs_it_does_not_find_are_not_dropped(busy_node, monkeypatch):
    """That happens if only the loop's session has been pointed at a tenant's tables."""
    monkeypatch.setattr(second_connection, "_store", lambda *_: outcomes.Receipt())
    busy_node.run_for(59)
    assert_each_has_run(busy_node, 1)
