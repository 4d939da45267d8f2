"""The benchmarks still run. Only counts are asserted, never times."""

import time
from contextlib import closing

import pytest

from tests.benchmarks.population import Group, idle_entries
from tests.support.released import released_folder_or_skip

pytestmark = [pytest.mark.services, pytest.mark.postgresql]


@pytest.mark.parametrize("peer", ["periodic", "periodic_celery", "released"])
def test_a_small_burst_and_an_added_entry_are_dispatched_and_recorded(peer):
    # Imported here: a run without services has no database drivers.
    from tests.benchmarks.databases import PostgreSQL
    from tests.benchmarks.scenarios.bursts import follow
    from tests.benchmarks.trial import CAP, Trial

    if peer == "released":
        released_folder_or_skip()
    with closing(Trial(peer, PostgreSQL())) as trial:
        trial.call("migrate")
        due = int(time.time())  # already due, so that a slow start changes nothing
        trial.call("seed", [Group("job", 30, due), idle_entries(5).placed(due)])
        trial.start()
        result = follow(trial, 30, due)
        trial.call("add", Group("added", 1, due))

        assert (result["dispatched"], result["recorded"]) == (30, 30)
        assert trial.wait(lambda: trial.fired("added"), time.time() + CAP), trial.last_output()
        assert not trial.fired("idle")
        assert trial.io()["sql"] > 0
        assert (trial.io()["redis"] >= 30) == (peer == "periodic_celery")
