"""The isolated backend, under a real `runbeat`."""

import os
from datetime import timedelta

import pytest
from django.utils import timezone

from django_periodic.models import Entry
from tests.backends.support import AWKWARD, enqueue
from tests.backends.test_processes import is_gone, workers

pytestmark = pytest.mark.slow


def run_isolated(processes, job, *args, **policies):
    run = enqueue(job, *args, backend="isolated", **policies)
    return processes.wait_for_status(run, "succeeded", "failed", "timed_out")


def test_a_run_lasts_as_long_as_its_process_and_ends_as_that_does(processes):
    beat = processes.runbeat(settings=AWKWARD)
    ways = ("thread", "atexit", "exec", "crash at exit")
    runs = [enqueue("outlive", how, backend="isolated") for how in ways]
    for run in runs:
        processes.wait_for_status(run, "succeeded", "failed")
    assert [(run.status, run.output, run.error) for run in runs] == [
        ("succeeded", "from the thread\n", ""),
        ("succeeded", "at exit\n", ""),
        ("succeeded", "replaced\n", ""),
        ("failed", "", "The worker process exited with status 9."),
    ]
    assert len({start["pid"] for start in processes.starts()}) == 4
    assert beat.output.count("replaced") == 1


def test_a_program_that_a_run_starts_in_the_background_goes_on(processes, tmp_path):
    beat = processes.runbeat(settings=AWKWARD)
    assert run_isolated(processes, "outlive", "background").status == "succeeded"
    (tmp_path / "go").touch()
    processes.wait_for((tmp_path / "survived").exists)
    beat.wait_for_output("late")


def test_a_timeout_kills_the_job_and_all_that_it_spawned(processes):
    processes.runbeat()
    run = run_isolated(processes, "spin", True, True, timeout=1)
    assert (run.status, run.output) == ("timed_out", "spinning\n")
    [start] = processes.starts()
    processes.wait_for(lambda: all(map(is_gone, [start["pid"], *start["spawned"]])))


def test_a_command_runs_with_its_output_kept_and_no_input(processes, tmp_path):
    processes.runbeat(settings=AWKWARD, periodic={"COMMANDS": ["ask", "dump"]})
    asked = run_isolated(processes, "command:ask")
    assert (asked.status, asked.output) == ("failed", "About to ask.\nAre you sure? ")
    assert "--noinput" in asked.reason
    assert run_isolated(processes, "command:dump", "--out", "dump.txt").status == "succeeded"
    assert (tmp_path / "dump.txt").read_text() == "dumped"


def test_a_run_imports_only_its_own_module_and_those_of_its_receivers(processes):
    processes.runbeat(settings=AWKWARD, env={"TEST_RECEIVERS": "1"})
    assert run_isolated(processes, "list_modules").result == ["tests.backends.awkward.tasks"]
    assert run_isolated(processes, "add", 1, 2).output == "adding 1 and 2\nsucceeded True\n"


def test_a_child_is_warm_for_each_stored_entry_that_will_soon_be_due(processes):
    soon = f"at {(timezone.now() + timedelta(seconds=100)).isoformat()}"
    for name in "abc":
        Entry.objects.create(name=name, job="note", schedule=soon, backend="isolated")
    assert processes.manage("runbeat", "--once").wait(40) == 0  # they are planned from here on
    beat = processes.runbeat()
    processes.wait_for(lambda: len(workers(beat)) == 3)
    children = workers(beat)
    beat.kill()
    processes.wait_for(lambda: all(map(is_gone, children)))


def test_a_kill_is_no_success_even_if_the_exit_status_cannot_be_had(processes):
    ignoring = (
        "import runpy, signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN);"
        "runpy.run_module('django', run_name='__main__')"
    )
    processes.python("-c", ignoring, "runbeat", settings=AWKWARD)
    assert "took its exit status" in run_isolated(processes, "outlive", "killed").error
    assert run_isolated(processes, "outlive", "atexit").status == "succeeded"


def test_a_console_that_nobody_reads_holds_up_no_timeout(processes):
    read_end, write_end = os.pipe()
    try:
        beat = processes.manage("runbeat", settings=AWKWARD, stdout=write_end)
        assert run_isolated(processes, "outlive", "flood", timeout=1).status == "timed_out"
        assert beat.stop() == 0
    finally:
        os.close(read_end)
        os.close(write_end)


def test_a_child_gets_nothing_that_a_thread_job_has_changed(processes):
    processes.runbeat(settings=AWKWARD)
    enqueue("linger_elsewhere")
    processes.wait_for(processes.starts)
    assert run_isolated(processes, "where").result == [True, None]
