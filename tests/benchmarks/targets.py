"""Measures what the table of targets needs; writes JSON lines, the table and the chart."""

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
import time
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import psutil
import redis

from tests.benchmarks import report
from tests.benchmarks.databases import DATABASES, REDIS_URL
from tests.benchmarks.runner import Case, Runner
from tests.benchmarks.trial import ROOT

_PACKAGES = ("django", "psycopg", "apscheduler", "celery", "celery-redbeat", "django-celery-beat")


def _stages(small, large, huge):
    """Lists of cases, with how many may run at once. Only idle trials overlap."""
    bursts = ("periodic", "periodic_celery", "redbeat", "aps_tuned", "dcb")
    # One at a time, so that each finds the database as clean as the last did.
    yield from (([Case("burst", small, peer)], 1) for peer in bursts)
    yield [Case("burst", large, "periodic")], 1
    ours = [(small, "periodic"), (large, "periodic"), (huge, "periodic")]
    yield [Case("punctual", n, peer) for n, peer in [(small, "aps"), ours[0], ours[2]]], 1
    yield [Case("edit", small, "periodic", database) for database in DATABASES], 1
    yield [Case("startup", n, peer) for n, peer in [(large, "aps"), *ours]], 1
    yield [Case("idle", n, peer) for n, peer in [(large, "dcb"), (large, "aps"), *ours]], 5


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


def _driver_limit():
    command = [sys.executable, "-m", "tests.benchmarks.limits", "driver"]
    return {"scenario": "limit", **json.loads(subprocess.check_output(command, cwd=ROOT))}


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as for Ctrl-C
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("build/bench"), metavar="FOLDER")
    parser.add_argument(
        "--size", type=int, default=10_000, help="entries; also measured at 10 and 100 times this"
    )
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
        keep(_driver_limit())
        with closing(Runner(keep)) as runner:
            for cases, at_once in _stages(*sizes):
                runner.run(cases, at_once)
    report.publish(path)


if __name__ == "__main__":
    main()
