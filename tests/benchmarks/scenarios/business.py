"""A large family, and many runs that wait for concurrency keys."""

import math
import time

from django_periodic.core.tuning import HOUSEKEEPING_EVERY
from tests.benchmarks.scenarios.interference import lateness, ticker
from tests.benchmarks.trial import CAP, NoResultError, sleep_until

_PATIENCE, _WINDOW = 900, 30


def family(trial, n):
    """The first refresh of a family of n and an unchanged one, and a 1 s entry during each."""
    trial.env |= {"BENCH_BUSINESS": "1", "BENCH_FAMILY": str(n)}
    figures = {}
    for phase, groups in [("first", [ticker()]), ("unchanged", [])]:
        known = _refreshed_at(trial)
        due = trial.start(*groups)  # a node refreshes when it starts
        figures |= {f"{phase}_startup_s": trial.startup_s, f"{phase}_rss_before_mb": trial.rss_mb()}
        sleep_until(due)
        trial.call("open_gate")
        if not trial.wait(lambda known=known: _refreshed_at(trial) != known, due + _PATIENCE, 0.25):
            raise NoResultError(f"the {phase} refresh did not end")
        began, ended = trial.read("refresh")[-1][0], time.time()
        figures |= {f"{phase}_s": ended - began, f"{phase}_rss_after_mb": trial.rss_mb()}
        late = lateness(trial, math.ceil(began), math.floor(ended))
        figures |= {f"{phase}_{name}": value for name, value in late.items()}
        trial.processes[-1].terminate()
        trial.processes[-1].wait()
    members = "SELECT COUNT(*) FROM django_periodic_entry WHERE family IS NOT NULL"
    return figures | {"members": trial.database.query(members)[0][0]}


def _refreshed_at(trial):
    found = "SELECT refreshed_at FROM django_periodic_family WHERE refreshed_at IS NOT NULL"
    return list(trial.database.query(found))


def idle_with_keys(trial, n):
    """The CPU of a node whose threads are all taken, alone and with n runs on n/10 keys waiting."""
    trial.env["BENCH_BUSINESS"] = "1"
    trial.start()
    trial.call("enqueue_holding", [8, 8])
    trial.wait(lambda: len(trial.fired("key")) == 8, time.time() + 30)
    figures = _idle_cost(trial, "alone")
    trial.call("enqueue_holding", [n, n // 10])
    began, unjudged = time.time(), "status = 'pending' AND concurrency_key IS NULL"
    if not trial.wait(lambda: not trial.count_runs(unjudged), began + 3 * CAP, 1):
        raise NoResultError("the runs never took their places")
    figures |= {
        "lining_up_s": time.time() - began,
        "waiting": trial.count_runs("status = 'pending'"),
    }
    time.sleep(2 * HOUSEKEEPING_EVERY)  # for the work that follows a burst
    return figures | _idle_cost(trial, "beside")


def _idle_cost(trial, name):
    time.sleep(3)
    io, cpu = trial.io(), trial.cpu_s()
    time.sleep(_WINDOW)
    return {f"{name}_cpu_s": trial.cpu_s() - cpu, f"{name}_sql": trial.io_since(io)["sql"]}
