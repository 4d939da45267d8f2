"""The shelve scheduler's file passes between the releases, in both directions."""

import shelve
import time

import pytest

from tests.upgrade.starts import holes, repeats

pytestmark = pytest.mark.slow

EVERY = 0.2
_FREQUENT = {"schedule": f"every {EVERY}s", "catch_up": "all", "overlap": "allow"}
_PERIODIC = {
    "SCHEDULE": {
        "frequent": {"job": "hold", "args": [7], **_FREQUENT},
        # It has a pool of its own, so it shows how far the node is while the one thread is held.
        "pacer": {"job": "note", "backend": "process", **_FREQUENT},
    },
    "SHUTDOWN_GRACE": 0.5,
}


def run_and_leave_runs_waiting(release):
    """Run a node until it has caught up, then stop it while runs wait for its only thread.

    Returns the state of "frequent", read from the file as the released code reads it.
    """
    processes = release.processes
    path, hold = processes.folder / "schedule", processes.folder / "hold"

    def wait_for_start(entry, after, **wanted):
        def found():
            later = (start for start in processes.starts(entry) if start["scheduled_for"] > after)
            return next((start for start in later if wanted.items() <= start.items()), None)

        return processes.wait_for(found)

    began = time.time()
    node = release.runbeat(None, "-S", "shelve", "-s", path, "-c", "1", periodic=_PERIODIC)
    wait_for_start("frequent", time.time() + EVERY)
    hold.touch()
    held = wait_for_start("frequent", began, is_held=True)
    wait_for_start("pacer", held["at"] + 3 * EVERY)
    assert node.stop() == 0, node.output
    hold.unlink()
    stopped = time.time()
    processes.wait_for(lambda: time.time() > stopped + 2 * EVERY)  # occurrences to catch up on

    assert not list(processes.folder.glob("schedule*unreadable*")), node.output
    with shelve.open(str(path), "r") as shelf:
        state = shelf["django_periodic"]["entries"]["frequent"]
    assert state["waiting"]
    return state


def assert_takes_over(release, state):
    """The release runs what waited and what was missed, once each, and goes on counting."""
    later_state = run_and_leave_runs_waiting(release)

    starts = release.processes.starts("frequent")
    own = {start["scheduled_for"] for start in starts if start["release"] == release.name}
    assert {scheduled_for.timestamp() for scheduled_for, _ in state["waiting"]} <= own
    assert holes(starts, EVERY) == []
    assert repeats(release.processes.starts()) == []
    assert all(start["args"] == [7] for start in starts)
    assert later_state["last_run"]["run_count"] == len(starts)


def test_the_current_code_goes_on_from_a_file_that_the_released_code_saved(released, current):
    assert_takes_over(current, run_and_leave_runs_waiting(released))


def test_after_a_rollback_the_released_code_goes_on_from_the_current_file(released, current):
    assert_takes_over(released, run_and_leave_runs_waiting(current))
