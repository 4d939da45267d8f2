"""The jobs of the benchmarks that need more than the first release has."""

import os
import time
from pathlib import Path

from django_periodic import job, periodic
from tests.benchmarks import probe

GATE = Path(os.environ["BENCH_DIR"], "gate")
ZONES = ("Europe/Berlin", "America/New_York", "Asia/Tokyo", "Australia/Sydney")


@job(name="bench.hold", concurrency_key="{name}")
def hold(name):
    probe.dispatched(name)
    time.sleep(3600)


def tenants():
    """Wait until the driver is ready to measure."""
    while not GATE.exists():
        time.sleep(0.01)
    GATE.unlink()
    probe.record("refresh", "began")
    return range(int(os.environ["BENCH_FAMILY"]))


if "BENCH_FAMILY" in os.environ:

    @periodic("0 8 1 7 *", for_each=tenants, fields=lambda key: {"timezone": ZONES[key % 4]})
    def digest(tenant):
        pass
