"""Turns one run's JSON lines into the tables and the chart of the performance page."""

import argparse
import math
from pathlib import Path

from tests.benchmarks import chart
from tests.benchmarks.results import BACKLOGS, DELAYS, NAMES, TRANSFERS, Results
from tests.benchmarks.scenarios import SCENARIOS

_BOTH = ("periodic", "released")
_BOTH_NAMES = [NAMES[peer] for peer in _BOTH]


def _amount(value, unit=""):
    if math.isnan(value):
        return "no result"
    return f"{value:,.0f}{unit}" if abs(value) >= 100 else f"{value:.3g}{unit}"


def _table(head, rows):
    lines = [head, ["---", *["---:"] * (len(head) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _burst(results, *case):
    """The time of a burst, which counts only if all of it started and, if ours, was recorded."""
    n, times = case[1], results.each("last_s", *case)
    counts = (
        ("dispatched", "recorded") if case[2] in (*_BOTH, "periodic_celery") else ("dispatched",)
    )
    least = min((value for name in counts for value in results.each(name, *case)), default=math.nan)
    time = _amount(results.get("last_s", *case), " s")
    if least != n:
        return f"{_amount(least)} in {time}"
    return f"{time} ({min(times):.2f} to {max(times):.2f})" if len(times) > 1 else time


def _bursts(results):
    n, large = results.small, results.large
    peers = (*_BOTH, "pgq_tuned", "periodic_celery", "redbeat", "aps_tuned", "dcb")
    rows = [[NAMES[peer], _burst(results, "burst", n, peer)] for peer in peers]
    yield _table([f"{n:,} entries due at once", "to the last start"], rows)
    rows = [[NAMES[p], _burst(results, "burst_async", n, p)] for p in ("periodic", "pgq_tuned")]
    yield _table([f"{n:,} async calls due at once", "to the last start"], rows)
    rows = [
        [name, *(_burst(results, "burst", n, peer, name.lower()) for peer in _BOTH)]
        for name in ("MariaDB", "SQLite")
    ]
    yield _table([f"{n:,} entries due at once, on", *_BOTH_NAMES], rows)
    memory = [_amount(results.get("rss_mb", "burst", size), " MB") for size in (large, n)]
    time = _burst(results, "burst", large, "periodic")
    yield f"A burst of {large:,} took {time} and {memory[0]}, against {memory[1]} for {n:,}.\n"


def _lateness(results, *case):
    fired, due = (results.get(figure, *case) for figure in ("fired", "occurrences"))
    if math.isnan(fired):
        return "no result"
    late = f", {_amount(results.get('p50_ms', *case), ' ms')} late" if fired else ""
    return f"{fired:.0f} of {due:.0f}{late}"


def _network(results):
    def row(label, figure, scenario, n, unit=""):
        return [label, *(_amount(results.get(figure, scenario, n, p), unit) for p in _BOTH)]

    rows = [row("round trips for each run of a 1 s entry", "round_trips_per_run", "distant", 0)]
    for n in DELAYS:
        starts = (_lateness(results, "distant", n, peer) for peer in _BOTH)
        rows.append([f"its starts, with {n} ms each way", *starts])
    for n in DELAYS[:-1]:
        label = f"entries of 100 ms: use of the threads, with {n} ms"
        rows.append(row(label, "percent_of_ideal", "slow_entries", n, "%"))
    rows.append(row("starts a second under `20/s`, with 2 ms", "per_s", "rate_limited", 2))
    yield _table(["", *_BOTH_NAMES], rows)
    shares = (_amount(results.get("percent_of_ideal", "slow_calls", n), "%") for n in DELAYS[:-1])
    yield f"One-off calls of 100 ms used the threads to {', '.join(shares)}.\n"


def _backlogs(results):
    labels = {
        "beside_calls": "{:,} calls of 100 ms",
        "beside_backfill": "a backfill of {:,} runs of 100 ms",
        "beside_burst": "a burst of {:,} entries",
        "beside_catch_up": "{:,} entries that each catch up on 1,000 runs",
    }
    rows = [
        [labels[name].format(n), *(_lateness(results, name, n, peer) for peer in _BOTH)]
        for name, n in BACKLOGS.items()
    ]
    yield _table(["starts of a 1 s entry beside", *_BOTH_NAMES], rows)
    rows = [
        [label.format(n), *(_amount(results.get(figure, name, n, peer), unit) for peer in _BOTH)]
        for label, figure, name, unit in [
            ("one run of a backfill of {:,}", "run_ms", "backfill", " ms"),
            ("an idle tick", "empty_ms", "idle_tick", " ms"),
            ("the same with {:,} different calls for tomorrow", "waiting_ms", "idle_tick", " ms"),
            ("runs made in a second, at full load", "made_per_s", "pruning_under_load", ""),
            ("old runs pruned in that second", "pruned_per_s", "pruning_under_load", ""),
        ]
        for n in SCENARIOS[name].sizes
    ]
    yield _table(["", *_BOTH_NAMES], rows)


def _size(results):
    small, large, huge = results.small, results.large, results.huge
    rows = [
        [f"{NAMES[peer]}, {n:,}"]
        + [
            _amount(results.get(f"{p}_ms", "punctual", n, peer), " ms")
            for p in ("min", "p50", "p99")
        ]
        for peer, n in [
            ("periodic", small),
            ("periodic", huge),
            ("released", small),
            ("aps", small),
        ]
    ]
    yield _table(["lateness, with so many idle entries", "least", "median", "p99"], rows)
    rows = [
        [name]
        + [
            _amount(1000 * results.get(figure, "edit", small, database=name.lower()), " ms")
            for figure in ("p50_s", "max_s")
        ]
        for name in ("PostgreSQL", "MariaDB", "SQLite")
    ]
    yield _table(["from saving a due entry to its start", "median", "worst"], rows)
    rows = [
        [
            f"{NAMES[peer]}, {n:,}",
            _amount(
                results.get("startup_s", "idle" if peer == "dcb" else "startup", n, peer), " s"
            ),
            _amount(results.get("rss_mb", "idle", n, peer), " MB"),
            _amount(results.get("cpu_s", "idle", n, peer), " s"),
        ]
        for peer, n in [
            *(("periodic", n) for n in (small, large, huge)),
            ("released", large),
            ("aps", large),
            ("dcb", large),
        ]
    ]
    yield _table(["with so many idle entries", "start-up", "memory", "CPU in a minute"], rows)


def _transfers(results):
    def cell(step, *case):
        time, memory = (results.get(f"{step}_{unit}", "transfer", *case) for unit in ("s", "mb"))
        return f"{_amount(time, ' s')}, {_amount(memory, ' MB')}"

    steps = ["export", "delete", "import"]
    cases = [*((n, "periodic") for n in TRANSFERS), (TRANSFERS[0], "released")]
    rows = [[f"{NAMES[p]}, {n:,}", *(cell(step, n, p) for step in steps)] for n, p in cases]
    yield _table(["time and peak memory, for so many entries", *steps], rows)


def tables(results):
    parts = (_bursts, _network, _backlogs, _size, _transfers)
    versions = ", ".join(f"{name} {number}" for name, number in results.setting["versions"].items())
    footer = f"Measured on {results.setting['hardware']}: {versions}.\n"
    return "\n".join([*(text for part in parts for text in part(results)), footer])


def publish(path):
    results = Results(path)
    path.with_name("tables.md").write_text(tables(results), encoding="utf-8")
    path.with_name("chart.svg").write_text(chart.draw(results), encoding="utf-8")
    print(tables(results))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the results.jsonl of a run")
    publish(parser.parse_args().results)
