"""The benchmarks still run. Only counts are asserted, never times."""

from contextlib import closing

import pytest

pytestmark = [pytest.mark.services, pytest.mark.postgresql]


@pytest.mark.parametrize("peer", ["periodic", "periodic_celery"])
def test_a_small_burst_is_dispatched_and_recorded_in_full(peer, monkeypatch):
    # Imported here: a run without services has no database drivers.
    from tests.benchmarks import trial
    from tests.benchmarks.runner import Case, Runner

    monkeypatch.setattr(trial, "LEAD", 12)  # other tests keep the machine busy
    results = []
    with closing(Runner(results.append)) as runner:
        runner.run([Case("burst", 30, peer)])

    (result,) = results
    assert (result.get("dispatched"), result.get("recorded")) == (30, 30), result
    assert result["sql"] > 0
    assert (result["redis"] >= 30) == (peer == "periodic_celery")
