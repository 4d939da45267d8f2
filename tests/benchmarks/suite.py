"""Measures what the performance page shows; writes JSON lines, its tables and its chart."""

import argparse
import json
import os
import platform
import signal
import sys
import time
from contextlib import closing
from importlib.metadata import version
from itertools import product
from pathlib import Path

import psutil
import redis

from tests.benchmarks import report
from tests.benchmarks.databases import DATABASES, REDIS_URL
from tests.benchmarks.results import BACKLOGS, DELAYS, TRANSFERS
from tests.benchmarks.runner import Case, Runner
from tests.benchmarks.scenarios import SCENARIOS

_PACKAGES = (
    *("django", "psycopg", "apscheduler", "celery", "celery-redbeat", "django-celery-beat"),
    *("pgqueuer", "asyncpg", "uvloop"),
)
_BOTH = ("periodic", "released")


def _each(scenario, sizes, peers=_BOTH, databases=("postgresql",), trials=1):
    """The peers take turns, so that a slow spell of the machine falls on all of them."""
    cases = product(range(trials), sizes, databases, peers)
    return [[Case(scenario, n, peer, database)] for _, n, database, peer in cases]


def _parts(small, large, huge):
    """Each part is lists of cases. Those in one list run at once, which only idle ones may."""
    ours, others = ("periodic",), ("periodic_celery", "redbeat", "aps_tuned", "dcb")
    at_rest = [(large, peer) for peer in ("dcb", "aps", "released")]
    at_rest += [(n, "periodic") for n in (small, large, huge)]
    return {
        "bursts": [
            *_each("burst", [small], (*_BOTH, "pgq_tuned"), trials=7),
            *_each("burst", [small], databases=("mariadb", "sqlite"), trials=7),
            *_each("burst_async", [small], (*ours, "pgq_tuned"), trials=5),
            *_each("burst", [small], others),
            *_each("burst", [large], ours),
        ],
        "network": [
            *_each("distant", DELAYS),
            *_each("slow_entries", DELAYS[:-1]),
            *_each("slow_calls", DELAYS[:-1], ours),
            *_each("rate_limited", [2]),
        ],
        "backlogs": [
            *(cases for name, n in BACKLOGS.items() for cases in _each(name, [n])),
            *_each("backfill", SCENARIOS["backfill"].sizes),
            *_each("idle_tick", SCENARIOS["idle_tick"].sizes),
            *_each("pruning_under_load", SCENARIOS["pruning_under_load"].sizes),
        ],
        "size": [
            *_each("punctual", [small], (*_BOTH, "aps")),
            *_each("punctual", [huge], ours),
            *_each("edit", [small], ours, DATABASES),
            *([Case("startup", n, peer)] for n, peer in at_rest[1:]),
            [Case("idle", n, peer) for n, peer in at_rest],
        ],
        "transfers": [*_each("transfer", TRANSFERS[:1]), *_each("transfer", TRANSFERS[1:], ours)],
    }


def _setting(sizes):
    """The hardware and the versions. A server that is missing fails here, before any waiting."""
    versions = {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}
    for name, kind in DATABASES.items():
        with closing(kind()) as database:
            versions[name] = database.version()
    with redis.Redis.from_url(REDIS_URL) as client:
        versions["redis"] = client.info()["redis_version"]
    facts = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    models = (line.partition(": ")[2] for line in facts if line.startswith("model name"))
    processor = next(models, platform.machine())
    memory = psutil.virtual_memory().total / 2**30
    hardware = f"{os.cpu_count()} cores ({processor}), {memory:.0f} GiB"
    return {"scenario": "setting", "sizes": sizes, "hardware": hardware, "versions": versions}


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as for Ctrl-C
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("build/bench"), metavar="FOLDER")
    parser.add_argument(
        "--size", type=int, default=10_000, help="entries; also measured at 10 and 100 times this"
    )
    parser.add_argument("--part", dest="parts", action="append", choices=_parts(1, 1, 1))
    options = parser.parse_args()
    sizes, began = [options.size * factor for factor in (1, 10, 100)], time.monotonic()
    setting = _setting(sizes)
    options.output.mkdir(parents=True, exist_ok=True)
    path = options.output / "results.jsonl"
    with path.open("w") as results:

        def keep(result):
            print(json.dumps(result), file=results, flush=True)
            print(f"[{time.monotonic() - began:4.0f} s]", json.dumps(result), file=sys.stderr)

        keep(setting)
        with closing(Runner(keep)) as runner:
            for name, part in _parts(*sizes).items():
                for cases in part if name in (options.parts or [name]) else ():
                    runner.run(cases, len(cases))
    report.publish(path)


if __name__ == "__main__":
    main()
