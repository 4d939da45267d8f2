"""The simulation, and proof that it notices when a safeguard is taken out.

TEST_HISTORIES=500 makes it the long form, and TEST_SEED picks other histories.
"""

import logging
import os
from contextlib import contextmanager

import pytest
from django.db import connection
from hypothesis import HealthCheck, Phase, seed
from hypothesis import settings as hypothesis_settings
from hypothesis.stateful import run_state_machine_as_test

from django_periodic.engine import followups, limits, planning
from django_periodic.engine.runs import may_become
from django_periodic.store.database import chains, change_log, edits, entries, polling
from tests.faults.explanations import ExplainedSimulation
from tests.faults.simulation import Simulation
from tests.support.interleaving import Point

HISTORIES = int(os.environ.get("TEST_HISTORIES", "5"))
SEED = int(os.environ.get("TEST_SEED", "1"))

pytestmark = pytest.mark.timeout(300 + 20 * HISTORIES)
of_the_simulation = pytest.mark.skipif(
    connection.vendor != "sqlite" and "TEST_HISTORIES" not in os.environ,
    reason="it tests the simulation and not the database, so the short form runs it on SQLite",
)


@pytest.fixture(autouse=True)
def _small_world(transactional_db, monkeypatch, caplog, settings):
    # The server's limit on an idle transaction is in real time, which must play no part here.
    settings.PERIODIC = {"HEARTBEAT": "1h", "DEAD_AFTER": "2h"}
    monkeypatch.setattr(planning, "MOST_CAUGHT_UP", 3)
    caplog.set_level(logging.CRITICAL, "django_periodic")


def keeping_to(*rules, machine=Simulation):
    """The same machine with fewer kinds of step, so that the short form meets the fault soon."""
    if "TEST_HISTORIES" in os.environ:
        return machine
    plain_methods = {
        rule.function.__name__: rule.function
        for rule in machine.setup_state().rules
        if rule.function.__name__ not in rules
    }
    return type("Simulation", (machine,), plain_methods)


def simulate(machine, histories):
    # No shrinking: it takes many minutes, and a history is short enough to read as it is.
    options = hypothesis_settings(
        max_examples=histories,
        stateful_step_count=25,
        phases=[Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(SEED)(lambda: machine()), settings=options)


@pytest.mark.slow
def test_the_promises_hold_through_edits_crashes_and_clock_jumps():
    """They hold through halts too, and `explain` tells the truth about each occurrence."""
    simulate(ExplainedSimulation, HISTORIES)


@pytest.mark.slow
@of_the_simulation
def test_it_fails_if_halts_are_ignored(monkeypatch):
    monkeypatch.setattr(polling, "_halts", lambda ids: [])
    with pytest.raises(AssertionError, match="started during a halt"):
        simulate(keeping_to("halt_everything"), 100)


@pytest.mark.slow
@of_the_simulation
def test_it_fails_without_the_log_of_changes(monkeypatch):
    note = change_log.note

    def note_only_new_entries(since, now, new=()):
        note({pk: since[pk] for pk in new}, now, new)

    monkeypatch.setattr(change_log, "note", note_only_new_entries)
    with pytest.raises(AssertionError, match="untrue"):
        simulate(keeping_to("edit", "time_passes", "ask_again", machine=ExplainedSimulation), 100)


@pytest.mark.slow
@of_the_simulation
def test_it_fails_without_the_guard_of_the_claim(monkeypatch):
    """The guard is the lock from reading an entry to advancing it, with the unique key behind."""
    save, run_for = entries.save, planning.EntryState.run_for

    def let_go_and_then_advance(claimed, now):
        if isinstance(claimed, list) and claimed:  # a claim's, and not a replanning's
            connection.cursor().execute("COMMIT")
            connection.cursor().execute("BEGIN")
        save(claimed, now)

    def run_outside_the_unique_key(*args, **kwargs):
        return run_for(*args, **kwargs)._replace(is_scheduled=None)

    monkeypatch.setattr(entries, "save", let_go_and_then_advance)
    monkeypatch.setattr(planning.EntryState, "run_for", run_outside_the_unique_key)
    with pytest.raises(AssertionError, match="started twice"):
        simulate(keeping_to("halt_in_mid_tick"), 100)


@pytest.mark.slow
@of_the_simulation
def test_it_fails_without_the_owner_check(monkeypatch):
    def is_anyones_to_report(outcome, stored):
        return may_become(stored.status, outcome.status)

    monkeypatch.setattr(followups, "may_report", is_anyones_to_report)
    with pytest.raises(AssertionError, match=r"started twice|started, yet"):
        simulate(keeping_to("halt_while_handing_back"), 100)


@contextmanager
def one_history():
    """The machine with one entry that starts a chain, for a test to take its steps by hand."""
    machine, unlimited = Simulation(), {"concurrency_key": "", "concurrency": None}
    first = {"job": "note", "args": [], "schedule": "every 10s", "retries": 0, **unlimited}
    try:
        machine.begin([first | {"catch_up": "latest", "overlap": "allow"}], unlimited)
        yield machine
    finally:
        machine.teardown()


@of_the_simulation
def test_it_fails_if_slots_are_not_counted(monkeypatch):
    monkeypatch.setattr(limits, "_fits", lambda limit, others: len(others) <= limit)
    with one_history() as machine:
        machine.run_more_than_a_key_allows("two")
        with pytest.raises(AssertionError, match="over the limit"):
            machine.time_passes(1)


@of_the_simulation
def test_it_fails_if_dependents_are_stored_apart_from_the_success(monkeypatch):
    start_dependents = chains.start_dependents

    def commit_and_then_start(outcomes, now):
        if any(outcome.status == "succeeded" for outcome in outcomes):
            connection.cursor().execute("COMMIT")
            connection.cursor().execute("BEGIN")
        return start_dependents(outcomes, now)

    monkeypatch.setattr(chains, "start_dependents", commit_and_then_start)
    with one_history() as machine:
        for nth in range(1, 13):
            machine.halt_in_mid_tick(0, Point("write", nth), 0, "is killed")
        with pytest.raises(AssertionError, match=r"not followed: .*succeeded"):
            machine.promises_hold()


@pytest.mark.slow
@of_the_simulation
def test_it_fails_without_replanning(monkeypatch):
    lock = edits.EditPlanner._lock

    def lock_only_new_entries(*arguments):
        return [entry for entry in lock(*arguments) if not entry.planned_grid]

    monkeypatch.setattr(edits.EditPlanner, "_lock", lock_only_new_entries)
    with pytest.raises(AssertionError, match="edit not followed"):
        simulate(keeping_to("edit", "time_passes"), 100)
