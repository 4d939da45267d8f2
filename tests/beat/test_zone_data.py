"""An entry is planned under one release of the zone data, and a node restarts under another."""

import shutil
import zoneinfo
from pathlib import Path

import pytest

NODE = """
import sys, django
from datetime import UTC, datetime, timedelta

django.setup()
from django_periodic import beat, clock
from tests.support.stepping import UNHURRIED, SteppedNode

scheduler, start, hours = sys.argv[1:]
with clock.use(manual := clock.ManualClock(datetime.fromisoformat(start))):
    hourly = UNHURRIED | {"max_interval": timedelta(hours=1)}
    node = SteppedNode(manual, getattr(beat, scheduler), **hourly)
    node.run_for(int(hours) * 3600)
    node.stop()
print("ran:", *(f"{run.scheduled_for:%d %H:%M}={run.started_at:%H:%M}" for run in node.runs()))
"""


def run_node(processes, scheduler, schedule, offset, start, hours):
    """Run a node for which Asia/Almaty is so many hours ahead of UTC, and return its runs."""
    source = next(path for root in zoneinfo.TZPATH if (path := Path(root, "Etc")).is_dir())
    zones = processes.folder / f"zones-{offset}"
    (zones / "Asia").mkdir(parents=True, exist_ok=True)
    shutil.copy(source / f"GMT-{offset}", zones / "Asia" / "Almaty")
    shutil.copy(source / "UTC", zones / "UTC")
    entry = {"job": "note", "schedule": schedule, "timezone": "Asia/Almaty"}
    options = {"periodic": {"SCHEDULE": {"e": entry}}, "env": {"PYTHONTZPATH": str(zones)}}
    node = processes.python("-c", NODE, scheduler, f"2037-{start}Z", hours, **options)
    assert node.wait(60) == 0, node.output
    return node.output.rpartition("ran:")[2].strip()


@pytest.mark.parametrize(
    ("scheduler", "schedule", "offset", "restart", "expected"),
    [
        ("DatabaseScheduler", "0 9 1 * *", 5, "01-31T18:00", "01 04:00=04:00"),
        ("DatabaseScheduler", "0 9 1 * *", 7, "01-31T18:00", "01 02:00=02:00"),
        ("DatabaseScheduler", "0 9 1 * *", 7, "02-01T02:30", "01 02:00=02:30"),
        ("DatabaseScheduler", "at 2037-02-01 09:00", 5, "02-01T03:30", "01 04:00=04:00"),
        ("PersistentScheduler", "0 9 1 * *", 5, "01-31T18:00", "01 04:00=04:00"),
        ("PersistentScheduler", "0 9 1 * *", 7, "01-31T18:00", "01 02:00=02:00"),
    ],
)
@pytest.mark.slow
def test_it_runs_once_and_by_the_new_rules(
    processes, scheduler, schedule, offset, restart, expected
):
    assert run_node(processes, scheduler, schedule, 6, "01-31T12:00", 1) == ""
    assert run_node(processes, scheduler, schedule, offset, restart, 24) == expected


def test_an_occurrence_that_has_run_does_not_run_again_at_its_new_time(processes):
    scene = processes, "DatabaseScheduler", "0 9 * * *"
    assert run_node(*scene, 6, "02-01T02:15", 1) == "01 03:00=03:00"
    assert run_node(*scene, 5, "02-01T03:30", 26) == "02 04:00=04:00"
