"""Many entries that fall due together."""

import time

from tests.benchmarks.population import Group
from tests.benchmarks.scenarios.interference import start_with_calls
from tests.benchmarks.trial import CAP, NoResultError, sleep_until

#: `sent` is how a run ends once Celery has it, when no worker will report.
_RECORDED = "status IN ('succeeded', 'sent') AND entry_name NOT LIKE 'canary%'"


def burst(trial, n):
    """n entries due at the same instant."""
    return follow(trial, n, trial.start(Group("job", n)))


def burst_staggered(trial, n):
    """n entries whose due times all differ, by 10 microseconds."""
    return follow(trial, n, trial.start(Group("job", n, phases=n, step=1e-5)))


def burst_cron(trial, n):
    """n daily cron entries in 400 zones, due at the same instant."""
    return follow(trial, n, trial.start(Group("job", n, phases=400, rule="cron"), align=60))


def burst_async(trial, n):
    """n one-off calls of an async job, due at the same instant."""
    return follow(trial, n, start_with_calls(trial, "awaited", n, backend="asyncio"))


def follow(trial, n, due):
    """The figures of a burst of n that falls due at this instant."""
    sleep_until(due - 0.2)  # a scheduler may begin its work ahead of time
    io, cpu, memory = trial.io(), trial.cpu_s(), [trial.rss_mb()]

    def is_over():
        memory.append(trial.rss_mb())
        return len(trial.read("dispatch")) > n

    trial.wait(is_over, due + max(CAP, n / 500))
    times = [moment for moment, _ in trial.fired()]
    if len(times) < 2:
        raise NoResultError(f"dispatched {len(times)} of {n}")
    first, last = min(times), max(times)
    return {
        "dispatched": len(times),
        "first_s": first - due,
        "last_s": last - due,
        "per_s": len(times) / (last - due),
        "cpu_s": trial.cpu_s() - cpu,
        "rss_before_mb": memory[0],
        "rss_mb": max(memory),
        **trial.io_since(io),
        **(_recorded(trial, len(times), due) if hasattr(trial.adapter, "RUN_TABLE") else {}),
    }


def _recorded(trial, dispatched, due):
    trial.wait(lambda: trial.count_runs(_RECORDED) >= dispatched, time.time() + 20)
    return {"recorded_by_s": time.time() - due, "recorded": trial.count_runs(_RECORDED)}


def enqueue(trial, n):
    """Store n calls with a loop, and with `enqueue_many`."""
    trial.call("enqueue_each_way", n)
    times = {way: trial.read(way) for way in ("many", "loop")}
    seconds = {f"{way}_s": ended - began for way, ((began, _), (ended, _)) in times.items()}
    return seconds | {
        "ratio": seconds["loop_s"] / seconds["many_s"],
        "stored": trial.count_runs("1=1"),
    }
