"""The jobs of the benchmarks."""

import time

from django_periodic import current_run, job
from tests.benchmarks import probe

dispatched = job(name="bench.dispatched")(probe.dispatched)


@job(name="bench.tick")
def tick(name):
    """Also tell which occurrence this is, since a node under strain may skip some."""
    probe.dispatched(f"{name}@{current_run().scheduled_for.timestamp()}")


@job(name="bench.spin")
def spin(name, seconds):
    probe.dispatched(name)
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass
