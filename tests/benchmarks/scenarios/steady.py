"""A scheduler with little to do."""

import random
import statistics
import sys
import time

from tests.benchmarks.population import Group
from tests.benchmarks.trial import CAP, NoResultError, percentile, sleep_until


def punctual(trial, n):
    """Lateness of a 1 s entry over 40 s, beside n idle ones."""
    due = trial.start(Group("job", 1, every=1))
    sleep_until(due + 39.95)
    late = [(moment - due - k) * 1000 for k, (moment, _) in enumerate(trial.fired())]
    if not late:
        raise NoResultError("never fired")
    return {
        "fired_of_40": len(late),
        "min_ms": min(late),
        "p50_ms": percentile(late, 50),
        "p99_ms": percentile(late, 99),
        "drift_ms": statistics.median(late[-5:]) - statistics.median(late[:5]),
    }


def punctual_isolated(trial, n):
    """Lateness of an isolated entry, every 2 s over 40 s, beside n idle ones."""
    fields = {"job": "bench.tick", "backend": "isolated"}
    due = trial.start(Group("job", 1, every=2, fields=fields))
    sleep_until(due + 39.5)
    late = [(moment - float(name.partition("@")[2])) * 1000 for moment, name in trial.fired()]
    if not late:
        raise NoResultError("never fired")
    figures = {"min_ms": min(late), "p50_ms": percentile(late, 50), "max_ms": max(late)}
    return {"fired_of_20": len(late), **figures}


def idle(trial, n):
    """Memory, and the cost of a minute in which none of n entries is due."""
    trial.start()
    time.sleep(8)
    io, cpu = trial.io(), trial.cpu_s()
    time.sleep(60)
    return {
        "startup_s": trial.startup_s,
        "rss_mb": trial.rss_mb(),
        "cpu_s": trial.cpu_s() - cpu,
        **trial.io_since(io),
    }


def startup(trial, n):
    """From launch to the first dispatch, beside n idle entries: the median of five."""
    samples = []
    for _ in range(5):
        trial.start()
        samples.append(trial.startup_s)
        time.sleep(0.3)  # for the canary's run to be recorded
        rss_mb = trial.rss_mb()
        trial.kill()
    return {"startup_s": statistics.median(samples), "rss_mb": rss_mb}


def edit(trial, n):
    """From another process saving a due entry to its start, beside n idle ones: ten samples."""
    trial.start()
    deadline, delays, phase = time.time() + CAP, [], random.Random(0)
    # The pauses spread the saves over the scheduler's polling period.
    longest_pause = 1.2 if hasattr(trial.adapter, "RUN_TABLE") else 5
    for k in range(10):
        time.sleep(phase.uniform(0.2, longest_pause))
        prefix = f"new{k}-"
        trial.call("add", Group(prefix, 1, time.time()))
        if not trial.wait(lambda prefix=prefix: trial.fired(prefix), deadline):
            break
        delays.append(trial.fired(prefix)[0][0] - trial.read("saved")[-1][0])
    if not delays:
        raise NoResultError(f"not picked up within {CAP} s")
    return {"samples": len(delays), "p50_s": percentile(delays, 50), "max_s": max(delays)}


def soak(trial, n):
    """Memory after each of n minutes, at 100 runs a second."""
    due = trial.start(Group("job", 1000, every=10, phases=100, step=0.1))
    memory = []
    for minute in range(1, n + 1):
        sleep_until(due + 60 * minute - 0.02)
        memory.append(round(trial.rss_mb(), 1))
        print(f"minute {minute}: {memory[-1]} MB", file=sys.stderr)
    return {
        "expected": 6000 * n,
        "dispatched": len(trial.fired()),
        "rss_mb": memory,
        "growth_mb": memory[-1] - memory[0],
    }
