"""The jobs of the benchmarks."""

import os
import time

from django_periodic import current_run, job
from tests.benchmarks import probe

if "BENCH_BUSINESS" in os.environ:
    from tests.benchmarks import business_jobs  # noqa: F401

dispatched = job(name="bench.dispatched")(probe.dispatched)


@job(name="bench.tick")
def tick(name):
    """Also tell which occurrence this is, since a node under strain may skip some."""
    probe.dispatched(f"{name}@{current_run().scheduled_for.timestamp()}")


@job(name="bench.slow")
def slow(name):
    probe.dispatched(name)
    time.sleep(0.1)


@job(name="bench.limited", rate_limit="20/s")
def limited(name):
    probe.dispatched(name)


@job(name="bench.awaited")
async def awaited(name):
    probe.dispatched(name)


@job(name="bench.spin")
def spin(name, seconds):
    probe.dispatched(name)
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass
