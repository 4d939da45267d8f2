"""The lateness of a 1 s entry while the node is busy with something else."""

import math
import time

from tests.benchmarks.population import Group
from tests.benchmarks.trial import CAP, NoResultError, percentile, sleep_until

_WINDOW = 20
_OLD = "entry_name = ''"


def beside_burst(trial, n):
    """Lateness of a 1 s entry during a burst of n."""
    return _during_burst(trial, n, ticker())


def beside_burst_priority(trial, n):
    """The same, when the 1 s entry has a priority."""
    return _during_burst(trial, n, ticker(priority=1))


def beside_calls(trial, n):
    """Lateness of a 1 s entry beside n calls that take 100 ms each."""
    return _beside_backlog(trial, start_with_calls(trial, "slow", n, ticker()))


def beside_backfill(trial, n):
    """Lateness of a 1 s entry beside a backfill of n runs that take 100 ms each."""
    return _beside_backlog(trial, start_with_backfill(trial, "bench.slow", n, ticker()))


def beside_catch_up(trial, n):
    """Lateness of a 1 s entry beside n entries with catch_up="all" that each owe 1,000 runs."""
    due = int(time.time()) - 1000 * 60
    fields = {"job": "bench.spin", "kwargs": {"seconds": 0}, "catch_up": "all"}
    trial.call("seed", [Group("job", n, due, every=60, fields=fields)])
    return _beside_backlog(trial, trial.start(ticker()))


def beside_pruning(trial, n):
    """Lateness of a 1 s entry while n old runs are pruned."""
    trial.call("seed", [Group("owner", math.ceil(n / 1000), time.time() + 3600)])
    trial.call("seed_history", n)
    trial.database.analyze()
    due = trial.start(ticker())
    sleep_until(due - 0.5)
    left = [trial.count_runs(_OLD)]
    while left[-1] and len(left) <= _WINDOW:
        sleep_until(due + len(left) - 0.5)
        left.append(trial.count_runs(_OLD))
    if not left[0]:
        raise NoResultError("the pruning was over before the entry was due; raise the size")
    return {"pruned": left[0] - left[-1], **lateness(trial, due, due + len(left) - 2)}


def beside_cpu_thread(trial, n):
    """Lateness of a 1 s entry beside n CPU-bound jobs on the thread backend."""
    return _beside_spinning(trial, n, "thread")


def beside_cpu_process(trial, n):
    """Lateness of a 1 s entry beside n CPU-bound jobs on the process backend."""
    return _beside_spinning(trial, n, "process")


def ticker(**fields):
    return Group("tick", 1, every=1, fields={"job": "bench.tick", **fields})


def start_with_calls(trial, job, count, *groups, lead=0, **options):
    """Start the scheduler, and return the instant at which the calls and the groups are due."""

    def seed_calls(due):
        trial.call("seed_calls", {"job": job, "count": count, "due": due, "options": options})
        trial.database.analyze()

    return trial.start(*groups, lead=lead + 1 + count / 1500, prepare=seed_calls)


def start_with_backfill(trial, job, count, *groups):
    def seed_backfill(_):
        trial.call("seed_backfill", {"job": job, "count": count})
        trial.database.analyze()

    return trial.start(*groups, lead=2 + count / 2000, prepare=seed_backfill)


def _beside_backlog(trial, due):
    figures = lateness(trial, due + 1, due + _WINDOW)
    return figures | {"others_started": len(trial.fired())}


def _during_burst(trial, n, tick):
    # The burst falls due just ahead of an occurrence, which so finds all of it in the way.
    due = trial.start(tick, Group("job", n, due=0.9))
    sleep_until(due)

    def is_over():
        return len(trial.read("dispatch")) > n and len(trial.fired()) >= n

    trial.wait(is_over, due + max(CAP, n / 500))
    if not (times := [moment for moment, _ in trial.fired()]):
        raise NoResultError("the burst never began")
    burst = {"dispatched": len(times), "burst_s": max(times) - due - 0.9}
    return burst | lateness(trial, due + 1, max(math.floor(max(times)), due + 1))


def _beside_spinning(trial, n, backend):
    fields = {"job": "bench.spin", "kwargs": {"seconds": _WINDOW + 5}, "backend": backend}
    due = trial.start(ticker(), Group("spin", n, due=0.5, fields=fields))
    if not trial.wait(lambda: len(trial.fired("spin")) == n, due + CAP):
        raise NoResultError(f"{len(trial.fired('spin'))} of {n} CPU-bound jobs started")
    first = math.ceil(time.time())
    return lateness(trial, first, first + _WINDOW - 1)


def lateness(trial, first, last):
    """Of the occurrences from `first` to `last`. Those that were skipped count as not fired."""
    sleep_until(last + 2)
    starts = [(moment, float(name.partition("@")[2])) for moment, name in trial.fired("tick")]
    late = [(moment - due) * 1000 for moment, due in starts if first <= due <= last]
    figures = {"p50_ms": percentile(late, 50), "max_ms": max(late)} if late else {}
    return {"occurrences": last - first + 1, "fired": len(late), **figures}
