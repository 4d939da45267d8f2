"""Duplicates and losses when a scheduler is killed, doubled or cut off from PostgreSQL."""

import time

from tests.benchmarks.population import Group
from tests.benchmarks.trial import CAP, sleep_until


def _restart(trial, n):
    trial.kill()
    before, restarted = len(trial.fired()), time.time()
    trial.spawn()
    time.sleep(10)
    result = {"before_kill": before, **trial.settle(n, restarted + CAP)}
    if after := trial.fired()[before:]:
        result["resumed_s"] = after[0][0] - restarted
    return result


def kill_during(trial, n):
    """SIGKILL once 40 % of a burst of n is dispatched, then restart."""
    due = trial.start(Group("job", n))
    sleep_until(due)
    trial.wait(lambda: len(trial.read("dispatch")) > 0.4 * n, due + CAP, step=0.002)
    return _restart(trial, n)


def kill_after(trial, n):
    """SIGKILL 6 s after a burst of n is over, then restart."""
    due = trial.start(Group("job", n))
    trial.settle(n, due + CAP)
    return _restart(trial, n)


def twin(trial, n):
    """Two schedulers on the same store, and a burst of n."""
    due = trial.start(Group("job", n), lead=4)
    trial.spawn()
    result = trial.settle(n, due + CAP)
    return {**result, "running": sum(process.poll() is None for process in trial.processes)}


def dbkill_idle(trial, n):
    """Terminate the connections n times, between the ticks of a 1 s entry."""
    due = trial.start(Group("job", 1, every=1))
    terminated = 0
    for k in range(n):
        sleep_until(due + 2.5 + 4 * k)
        terminated += trial.database.terminate_connections()
    time.sleep(12)
    times = [moment for moment, _ in trial.fired()] + [time.time()]
    gaps = [b - a for a, b in zip([due, *times], times, strict=False)]
    return {"terminated": terminated, "longest_gap_s": max(gaps)}


def dbkill_busy(trial, n):
    """Terminate the connections 10 times, 50 ms apart, during a burst of n."""
    due = trial.start(Group("job", n))
    sleep_until(due)
    trial.wait(lambda: len(trial.read("dispatch")) > 0.1 * n, due + CAP, step=0.002)
    terminated = 0
    for _ in range(10):
        terminated += trial.database.terminate_connections()
        time.sleep(0.05)
    return {"terminated": terminated, **trial.settle(n, time.time() + CAP)}
