"""Turns one run's JSON lines into the table of targets and the chart, saved beside them."""

import argparse
import math
from pathlib import Path

from tests.benchmarks import chart
from tests.benchmarks.results import NAMES, Results

_TICK_S = 1
_TIMES = "\N{MULTIPLICATION SIGN}"


def _row(measure, ours, beside, ratio, target, is_met):
    cells = (measure, ours, beside, ratio, target, "yes" if is_met else "**no**")
    return f"| {' | '.join(cells)} |"


def _amount(value, unit):
    if math.isnan(value):
        return "no result"
    return f"{value:,.0f} {unit}" if abs(value) >= 100 else f"{value:.3g} {unit}"


def _compared(measure, unit, ours, name, theirs, *, least=0, most=math.inf):
    ratio = ours / theirs if theirs else math.nan
    target = f"at least {least:g}{_TIMES}" if least else f"at most {most:g}{_TIMES}"
    beside = f"{name}: {_amount(theirs, unit)}"
    shown = "" if math.isnan(ratio) else f"{ratio:.2f}{_TIMES}"
    return _row(measure, _amount(ours, unit), beside, shown, target, least <= ratio <= most)


def _bounded(measure, unit, ours, target, is_met):
    return _row(measure, _amount(ours, unit), "", "", target, is_met)


def _bursts(results):
    n, large = results.small, results.large
    ours, redbeat = results.burst_s(n), n / results.burst_s(n, "redbeat")
    measure = f"{n:,} due at once, started in {_amount(ours, 's')}, all recorded"
    yield _compared(measure, "a second", n / ours, "RedBeat", redbeat, least=4)
    yield _compared("the same", "a second", n / ours, "raw driver", results.driver_rate, least=0.25)
    celery = results.burst_s(n, "periodic_celery")
    measure = f"{n:,} due at once, published to Celery in {_amount(celery, 's')}"
    yield _compared(measure, "a second", n / celery, "RedBeat", redbeat, least=1.25)
    yield _compared(f"{large:,} due at once", "s", results.burst_s(large), f"{n:,}", ours, most=12)
    ours, base = (results.get("rss_mb", "burst", size) for size in (large, n))
    yield _compared("the same, peak memory", "MB", ours, f"{n:,}", base, most=1.2)


def _lateness(results):
    def get(figure, peer="periodic"):
        return results.get(figure, "punctual", results.small, peer)

    measure = f"lateness of a 1 s entry beside {results.small:,}, median"
    yield _compared(measure, "ms", get("p50_ms"), "APScheduler", get("p50_ms", "aps"), most=0.5)
    ours, theirs = get("p99_ms"), get("p99_ms", "aps")
    yield _compared("the same, p99", "ms", ours, "APScheduler", theirs, most=1)
    yield _bounded("the same, least", "ms", get("min_ms"), "never early", get("min_ms") >= 0)
    is_steady = abs(get("drift_ms")) < 1 and get("fired_of_40") == 40
    yield _bounded("the same, drift over 40 runs", "ms", get("drift_ms"), "under 1 ms", is_steady)


def _edits(results):
    median = results.get("p50_s", "edit", results.small) * 1000
    measure = "from a saved edit to its start, median on PostgreSQL"
    yield _bounded(measure, "ms", median, "at most 50 ms", median <= 50)
    for name in ("PostgreSQL", "MariaDB", "SQLite"):
        worst, samples = (
            results.get(figure, "edit", results.small, database=name.lower())
            for figure in ("max_s", "samples")
        )
        is_met = worst <= _TICK_S + 0.05 and samples == 10
        target = f"one tick ({_TICK_S} s, and 50 ms for its work)"
        yield _bounded(f"the same, worst on {name}", "ms", worst * 1000, target, is_met)


def _size(results):
    for measure, unit, figure, scenario, peer, most in [
        ("idle CPU", "s a minute", "cpu_s", "idle", "dcb", 0.1),
        ("start-up", "s", "startup_s", "startup", "aps", 1.5),
        ("memory", "MB", "rss_mb", "idle", "aps", 1.25),
    ]:
        ours, theirs = (results.get(figure, scenario, results.large, p) for p in ("periodic", peer))
        measure = f"{measure} at {results.large:,} entries"
        yield _compared(measure, unit, ours, NAMES[peer], theirs, most=most)
    for measure, unit, figure, scenario in [
        ("idle CPU", "s a minute", "cpu_s", "idle"),
        ("start-up", "s", "startup_s", "startup"),
        ("memory", "MB", "rss_mb", "idle"),
        ("median lateness", "ms", "p50_ms", "punctual"),
    ]:
        ours, base = (results.get(figure, scenario, n) for n in (results.huge, results.small))
        measure = f"{measure} at {results.huge:,} entries"
        yield _compared(measure, unit, ours, f"{results.small:,}", base, most=1.2)


def table(results):
    rows = [row for part in (_bursts, _lateness, _edits, _size) for row in part(results)]
    head = ["| measure | django_periodic | against | ratio | target | met |", "| --- " * 6 + "|"]
    versions = ", ".join(f"{name} {number}" for name, number in results.setting["versions"].items())
    footer = f"Measured on {results.setting['hardware']}: {versions}.\n"
    return "\n".join([*head, *rows, "", footer])


def publish(path):
    results = Results(path)
    path.with_name("table.md").write_text(table(results), encoding="utf-8")
    path.with_name("chart.svg").write_text(chart.draw(results), encoding="utf-8")
    print(table(results))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the results.jsonl of a run")
    publish(parser.parse_args().results)
