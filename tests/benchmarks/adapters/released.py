"""The released version of django_periodic, run by its own `periodic` adapter."""

import shutil
from pathlib import Path

from tests.support.released import released_folder

from .periodic import RUN_TABLE, lead_time  # noqa: F401

UNSUPPORTED = ("burst_async",)


def delegate():
    """Its copy of the benchmarks is given today's jobs and loads."""
    for name in ("child.py", "jobs.py", "loads.py"):
        shutil.copy(Path(__file__).parents[1] / name, released_folder() / "tests" / "benchmarks")
    return released_folder(), "periodic"
