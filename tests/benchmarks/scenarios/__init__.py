"""A scenario takes a trial and a size, and returns its figures."""

from collections.abc import Callable
from typing import NamedTuple

from tests.benchmarks.scenarios import bursts, faults, interference, steady


class Scenario(NamedTuple):
    measure: Callable
    sizes: tuple[int, ...]
    #: Whether the size is a number of idle entries, which a template database can hold.
    is_size_idle: bool = False
    is_ours_only: bool = False


SCENARIOS = {
    scenario.measure.__name__: scenario
    for scenario in [
        Scenario(bursts.burst, (1_000, 10_000)),
        Scenario(bursts.burst_staggered, (10_000,)),
        Scenario(bursts.burst_cron, (10_000,), is_ours_only=True),
        Scenario(bursts.enqueue, (50_000,), is_ours_only=True),
        Scenario(steady.punctual, (0, 10_000), is_size_idle=True),
        Scenario(steady.punctual_isolated, (10_000,), is_size_idle=True, is_ours_only=True),
        Scenario(steady.idle, (10_000, 100_000), is_size_idle=True),
        Scenario(steady.startup, (10_000, 100_000), is_size_idle=True),
        Scenario(steady.edit, (10, 10_000), is_size_idle=True),
        Scenario(steady.soak, (20,), is_ours_only=True),
        Scenario(interference.beside_burst, (50_000,), is_ours_only=True),
        Scenario(interference.beside_burst_priority, (50_000,), is_ours_only=True),
        Scenario(interference.beside_pruning, (300_000,), is_ours_only=True),
        Scenario(interference.beside_cpu_thread, (1,), is_ours_only=True),
        Scenario(interference.beside_cpu_process, (1,), is_ours_only=True),
        Scenario(faults.kill_during, (200,)),
        Scenario(faults.kill_after, (200,)),
        Scenario(faults.twin, (200,)),
        Scenario(faults.dbkill_idle, (3,)),
        Scenario(faults.dbkill_busy, (200,)),
    ]
}
