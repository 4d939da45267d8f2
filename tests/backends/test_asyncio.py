"""The asyncio backend, under a real `runbeat`."""

import psutil
import pytest
from django.core.exceptions import ValidationError

from django_periodic.models import Entry, Node, Run
from tests.backends.support import AWKWARD, enqueue
from tests.project import jobs


def on_the_loop(job, *args, **policies):
    return enqueue(job, *args, backend="asyncio", **policies)


def wait_until_all_succeed(processes, runs):
    (processes.folder / "go").touch()
    return [processes.wait_for_status(run, "succeeded") for run in runs]


def test_300_runs_at_once_take_one_loop_and_a_handful_of_threads(processes):
    runs = [on_the_loop("meet") for _ in range(300)]
    beat = processes.runbeat(settings=AWKWARD)
    processes.wait_for(lambda: len(processes.starts()) == 300)
    assert psutil.Process(beat.pid).num_threads() < 10
    assert "pool is full" not in beat.output
    assert len({start["loop"] for start in processes.starts()}) == 1
    for run in wait_until_all_succeed(processes, runs):
        assert run.output == f"hello from {run.pk}\ngoodbye from {run.pk}\n"


def test_connections_signals_and_context_are_each_runs_own(processes):
    beat = processes.runbeat(settings=AWKWARD, env={"TEST_RECEIVERS": "1"})
    runs = [on_the_loop("meet", True) for _ in range(5)]
    processes.wait_for(lambda: len(processes.starts()) == 5)
    assert len({start["connection"] for start in processes.starts()}) == 5
    for run in wait_until_all_succeed(processes, runs):
        assert (run.result, run.output.splitlines()[-1]) == (run.pk, "succeeded True")
    processes.wait_for(lambda: psutil.Process(beat.pid).num_threads() < 10)
    assert processes.wait_for_status(on_the_loop("count_open"), "succeeded").result == [5, 0]


def test_no_more_than_async_concurrency_run_at_once(processes):
    runs = [on_the_loop("meet") for _ in range(3)]
    beat = processes.runbeat(settings=AWKWARD, periodic={"ASYNC_CONCURRENCY": 2})
    beat.wait_for_output("raise ASYNC_CONCURRENCY")
    processes.wait_for_status(jobs.note.enqueue(), "succeeded")
    assert [start["job"] for start in processes.starts()].count("meet") == 2
    wait_until_all_succeed(processes, runs)


def test_a_timeout_or_a_revocation_cancels_that_task_alone(processes):
    beat = processes.runbeat(settings=AWKWARD)
    neighbour, revoked = on_the_loop("meet"), on_the_loop("linger")
    timed, stubborn = on_the_loop("linger", timeout=0.2), on_the_loop("linger", 1, timeout=0.2)
    processes.wait_for(lambda: len(processes.starts()) == 4)
    assert revoked.revoke(terminate=True)

    assert processes.wait_for_status(revoked, "revoked").output == "cleaned up\n"
    processes.wait_for_status(timed, "timed_out")
    assert timed.reason == "It ran for longer than its timeout of 200ms."
    assert "in linger" in timed.error
    assert processes.wait_for_status(stubborn, "timed_out").output == "ignoring\ncleaned up\n"
    assert "Job linger has been cancelled, but goes on." in beat.output
    wait_until_all_succeed(processes, [neighbour])


def test_a_cancelled_run_lasts_as_long_as_its_thread_which_keeps_no_connection(processes):
    beat = processes.runbeat(settings=AWKWARD)
    run = on_the_loop("wait_in_a_thread", timeout=0.2)
    beat.wait_for_output("Job wait_in_a_thread has been cancelled, but goes on.")
    assert Run.objects.get(pk=run.pk).status == "running"
    (processes.folder / "go").touch()
    assert processes.wait_for_status(run, "timed_out").duration.total_seconds() > 0.5
    after = processes.wait_for_status(on_the_loop("is_connected_in_a_thread"), "succeeded")
    assert after.result is False


def test_a_fork_in_a_task_of_the_job_runs_no_other_task(processes):
    processes.runbeat(settings=AWKWARD)
    for how, status in (("exit", 4), ("return", 0)):
        run = processes.wait_for_status(on_the_loop("fork_in_a_task", how), "succeeded")
        assert run.result == status
    assert len(processes.starts()) == 2


def test_overlap_replace_cancels_the_previous_run(processes):
    processes.runbeat()
    fields = {"job": "await_cancellation", "backend": "asyncio", "overlap": "replace"}
    first = Entry.objects.create(name="e", schedule="@yearly", **fields).run_now()
    second = processes.wait_for_status(first, "running").entry.run_now()
    processes.wait_for_status(second, "running")
    assert processes.wait_for_status(first, "revoked").finished_at <= second.started_at


def test_a_job_that_blocks_the_loop_is_named_and_delays_no_other_backend(processes):
    beat = processes.runbeat(settings=AWKWARD)
    hog = on_the_loop("hog_the_loop")
    beat.wait_for_output("Job hog_the_loop is blocking the event loop.")
    assert "in hog\n" in beat.output
    waiting = on_the_loop("meet")
    processes.wait_for(lambda: "is blocking" in Run.objects.get(pk=waiting.pk).reason)
    processes.wait_for(lambda: "is blocking" in Node.objects.get().problem)
    for backend in ("thread", "process"):
        processes.wait_for_status(jobs.note.using(backend=backend).enqueue(), "succeeded")
    assert Run.objects.get(pk=waiting.pk).status == "pending"
    wait_until_all_succeed(processes, [hog, waiting])
    processes.wait_for(lambda: not Node.objects.get().problem)


def test_the_loop_outlives_a_job_that_stops_it_or_exits(processes):
    processes.runbeat(settings=AWKWARD)
    neighbour = processes.wait_for_status(on_the_loop("meet"), "running")
    processes.wait_for_status(on_the_loop("upset_the_loop", "stop"), "succeeded")
    for how in ("exit", "exit in a task"):
        run = processes.wait_for_status(on_the_loop("upset_the_loop", how), "failed")
        assert run.error.endswith("SystemExit: 3\n")
    wait_until_all_succeed(processes, [neighbour])


def test_an_async_task_of_django_tasks_runs_on_the_loop_under_once(processes):
    run = on_the_loop("tests.backends.awkward.tasks.halve", 5)
    assert processes.manage("runbeat", "--once", settings=AWKWARD).wait(40) == 0
    assert processes.wait_for_status(run, "succeeded").result == 2.5


def test_it_works_without_tables_and_is_never_early(processes):
    entry = {"job": "linger", "schedule": "every 200ms", "backend": "asyncio", "timeout": 0.05}
    entries = {"SCHEDULE": {"e": entry}}
    processes.runbeat("-S", "memory", settings=AWKWARD, periodic=entries)
    processes.wait_for(lambda: len(processes.starts()) >= 3)
    assert all(start["at"] >= start["scheduled_for"] for start in processes.starts())


def test_a_job_that_is_not_async_is_refused(db):
    with pytest.raises(ValidationError, match="runs only async def jobs, and note is not one"):
        jobs.note.using(backend="asyncio").enqueue()
