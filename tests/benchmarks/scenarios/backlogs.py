"""What a long backlog costs the node that works on it."""

import time

from tests.benchmarks.population import Group
from tests.benchmarks.scenarios.interference import start_with_backfill
from tests.benchmarks.trial import CAP, NoResultError, sleep_until

_TIMED_RUNS, _WINDOW = 1000, 20


def backfill(trial, n):
    """The time that each of the first 1,000 runs of a backfill of n takes."""
    start_with_backfill(trial, "bench.dispatched", n)
    trial.wait(lambda: len(trial.fired()) > _TIMED_RUNS, time.time() + CAP / 2)
    if len(times := [moment for moment, _ in trial.fired()][: _TIMED_RUNS + 1]) < 2:
        raise NoResultError("the backfill never began")
    return {"timed": len(times) - 1, "run_ms": (times[-1] - times[0]) / (len(times) - 1) * 1000}


def idle_tick(trial, n):
    """An idle tick without any calls, and with n for tomorrow that each have their own priority."""
    trial.call("time_idle_ticks", n)
    empty, waiting = (float(trial.read(name)[0][1]) * 1000 for name in ("empty", "waiting"))
    return {"empty_ms": empty, "waiting_ms": waiting, "ratio": waiting / empty}


def pruning_under_load(trial, n):
    """Runs made and runs pruned in a second, with n old ones and more work than a node can do."""
    trial.call("seed", [Group("owner", n // 1000, time.time() + 3600)])
    trial.call("seed_history", n)
    due = trial.start(Group("job", 1000, every=0.1, fields={"overlap": "allow"}))
    sleep_until(due + 2)
    old, new = trial.count_runs("entry_name = ''"), trial.count_runs("entry_name <> ''")
    time.sleep(_WINDOW)
    trial.kill()
    if not (left := trial.count_runs("entry_name = '' AND finished_at IS NOT NULL")):
        raise NoResultError("the pruning was over too soon; raise the size")
    made = trial.count_runs("entry_name <> ''") - new
    return {"made_per_s": made / _WINDOW, "pruned_per_s": (old - left) / _WINDOW}
