"""A scenario takes a trial and a size, and returns its figures."""

from collections.abc import Callable
from typing import NamedTuple

from tests.benchmarks.scenarios import (
    backlogs,
    bursts,
    business,
    faults,
    interference,
    network,
    steady,
    transfers,
)


class Scenario(NamedTuple):
    measure: Callable
    sizes: tuple[int, ...]
    #: Whether the size is a number of idle entries, which a template database can hold.
    is_size_idle: bool = False
    is_ours_only: bool = False
    needs_server: bool = False


SCENARIOS = {
    scenario.measure.__name__: scenario
    for scenario in [
        Scenario(bursts.burst, (1_000, 10_000)),
        Scenario(bursts.burst_staggered, (10_000,)),
        Scenario(bursts.burst_cron, (10_000,), is_ours_only=True),
        Scenario(bursts.burst_async, (10_000,), is_ours_only=True),
        Scenario(bursts.enqueue, (50_000,), is_ours_only=True),
        Scenario(steady.punctual, (0, 10_000), is_size_idle=True),
        Scenario(steady.punctual_isolated, (10_000,), is_size_idle=True, is_ours_only=True),
        Scenario(steady.idle, (10_000, 100_000), is_size_idle=True),
        Scenario(steady.startup, (10_000, 100_000), is_size_idle=True),
        Scenario(steady.edit, (10, 10_000), is_size_idle=True),
        Scenario(steady.soak, (20,), is_ours_only=True),
        Scenario(interference.beside_burst, (50_000,), is_ours_only=True),
        Scenario(interference.beside_burst_priority, (50_000,), is_ours_only=True),
        Scenario(interference.beside_calls, (20_000,), is_ours_only=True),
        Scenario(interference.beside_backfill, (20_000,), is_ours_only=True),
        Scenario(interference.beside_catch_up, (2_000,), is_ours_only=True),
        Scenario(interference.beside_pruning, (300_000,), is_ours_only=True),
        Scenario(interference.beside_cpu_thread, (1,), is_ours_only=True),
        Scenario(interference.beside_cpu_process, (1,), is_ours_only=True),
        Scenario(network.distant, (0, 2, 10, 40), is_ours_only=True, needs_server=True),
        Scenario(network.slow_entries, (0, 2, 10), is_ours_only=True, needs_server=True),
        Scenario(network.slow_calls, (0, 2, 10), is_ours_only=True, needs_server=True),
        Scenario(network.rate_limited, (2,), is_ours_only=True, needs_server=True),
        Scenario(backlogs.backfill, (3_000, 100_000), is_ours_only=True),
        Scenario(backlogs.idle_tick, (5_000,), is_ours_only=True),
        Scenario(backlogs.pruning_under_load, (500_000,), is_ours_only=True),
        Scenario(business.family, (100_000,), is_ours_only=True),
        Scenario(business.idle_with_keys, (100_000,), is_ours_only=True),
        Scenario(transfers.transfer, (50_000, 500_000), is_size_idle=True, is_ours_only=True),
        Scenario(faults.kill_during, (200,)),
        Scenario(faults.kill_after, (200,)),
        Scenario(faults.twin, (200,)),
        Scenario(faults.dbkill_idle, (3,)),
        Scenario(faults.dbkill_busy, (200,)),
    ]
}
