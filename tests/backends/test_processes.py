"""The process backend, under a real `runbeat`."""

import psutil
import pytest

from django_periodic.models import Entry, Node, Run
from tests.project import jobs


def run_now(job, name=None, **fields):
    fields = {"backend": "process", "schedule": "@yearly", **fields}
    return Entry.objects.create(name=name or job, job=job, **fields).run_now()


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def workers(beat):
    found = []
    for child in psutil.Process(beat.pid).children():
        if not is_gone(child.pid) and "django_periodic: worker" in " ".join(child.cmdline()):
            found.append(child.pid)
    return found


def test_a_child_runs_jobs_with_django_set_up_and_reports_in_full(processes):
    beat = processes.runbeat()
    runs = [
        run_now("add", args=[2, 3]),
        run_now("fail"),
        run_now("async_query"),
        run_now("chatter", args=["é"]),
    ]
    added, failed, queried, chatted = (
        processes.wait_for_status(r, "succeeded", "failed") for r in runs
    )
    assert (added.result, added.output) == (5, "adding 2 and 3\n")
    assert failed.error.endswith("RuntimeError: boom\n")
    assert (queried.status, queried.result) == ("succeeded", 0)
    assert chatted.output == "é\né on stderr\nWARNING tests.project.jobs: é in the log\n"
    assert beat.pid not in {start["pid"] for start in processes.starts()}
    assert beat.output.count("fail failed") == beat.output.count("add succeeded") == 1


@pytest.mark.parametrize("deaf", [False, True])
def test_a_timeout_kills_the_job_and_all_it_spawned_and_spares_its_neighbour(processes, deaf):
    processes.runbeat()
    spinner = run_now("spin", kwargs={"deaf": deaf, "spawn": True}, timeout="1s", backend="")
    neighbour = run_now("sleep", args=[2])
    processes.wait_for_status(spinner, "timed_out")
    assert spinner.reason == "It ran for longer than its timeout of 1s."
    assert spinner.output == "spinning\n"
    assert spinner.duration.total_seconds() >= 1
    assert ("in spin" in spinner.error) is not deaf, "a job that listens shows where it was"
    [start] = processes.starts("spin")
    assert len(start["spawned"]) == 2
    processes.wait_for(lambda: all(map(is_gone, [start["pid"], *start["spawned"]])))
    processes.wait_for_status(neighbour, "succeeded")


def test_a_crash_fails_only_its_own_run_and_the_child_is_replaced(processes):
    processes.runbeat("-c2")
    beside = run_now("sleep", args=[2])
    crashed = processes.wait_for_status(run_now("crash"), "failed")
    assert crashed.error == "The worker process exited with status 7."
    processes.wait_for_status(beside, "succeeded")
    for name in ("after", "after that"):
        processes.wait_for_status(run_now("note", name), "succeeded")


def test_children_stay_warm_and_are_replaced_after_their_runs(processes):
    beat = processes.runbeat("-c1", periodic={"MAX_RUNS_PER_CHILD": 2})
    open_files = []
    for _ in range(6):
        processes.wait_for_status(jobs.note.using(backend="process").enqueue(), "succeeded")
        open_files.append(psutil.Process(beat.pid).num_fds())
    pids = [start["pid"] for start in processes.starts()]
    assert pids[0::2] == pids[1::2]
    assert len(set(pids)) == 3
    assert open_files[4] == open_files[0]


def test_children_and_what_they_spawned_die_with_their_parent(processes):
    beat = processes.runbeat()
    run_now("spin", kwargs={"deaf": True, "spawn": True})
    [start] = processes.wait_for(processes.starts)
    in_group, detached = start["spawned"]
    try:
        beat.kill()
        processes.wait_for(lambda: is_gone(start["pid"]) and is_gone(in_group))
    finally:
        psutil.Process(detached).kill()


def test_terminate_kills_a_process_run_and_tells_a_thread_run(processes):
    processes.runbeat()
    runs = [run_now("spin", retries=2), run_now("sleep", args=[600], backend="thread")]
    processes.wait_for(lambda: len(processes.starts()) == 2)
    for run in runs:
        assert run.revoke() is False
        assert run.revoke(terminate=True) is True
    for run in runs:
        assert processes.wait_for_status(run, "revoked").reason == "Revoked while it ran."
    assert Run.objects.count() == 2


def test_overlap_replace_kills_the_previous_run(processes):
    processes.runbeat()
    first = run_now("spin", overlap="replace")
    processes.wait_for(processes.starts)
    second = first.entry.run_now()
    processes.wait_for_status(second, "running")
    first.refresh_from_db()
    assert (first.status, first.reason) == ("revoked", "A later run of this entry replaced it.")
    assert first.finished_at <= second.started_at


def test_autoscale_grows_with_waiting_work_and_shrinks_after_a_quiet_spell(processes):
    beat = processes.runbeat("--autoscale", "3,1", periodic={"AUTOSCALE_IDLE": 0.5})
    processes.wait_for(lambda: len(workers(beat)) == 1)
    runs = [jobs.sleep.using(backend="process").enqueue(600) for _ in range(4)]
    processes.wait_for(lambda: len(processes.starts()) == 3)
    beat.wait_for_output("The process pool is full")
    assert len(workers(beat)) == 3
    Run.objects.revoke(terminate=True)
    for run in runs:
        processes.wait_for_status(run, "revoked")
    processes.wait_for(lambda: len(workers(beat)) == 3)
    processes.wait_for(lambda: len(workers(beat)) == 1)
    processes.wait_for_status(run_now("note"), "succeeded")


def test_a_job_may_use_multiprocessing(processes, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "__init__.py").touch()
    (tmp_path / "app" / "jobs.py").write_text(
        "import multiprocessing, django_periodic\n"
        "@django_periodic.periodic('every 500ms', backend='process')\n"
        "def parallel():\n"
        "    with multiprocessing.get_context('spawn').Pool(1) as pool:\n"
        "        return pool.map(abs, [-1, -2])\n"
    )
    processes.runbeat(settings={"INSTALLED_APPS": ["django_periodic", "app"], "ROOT_URLCONF": None})
    run = processes.wait_for(Run.objects.filter(status__in=["succeeded", "failed"]).first)
    assert (run.result, run.error) == ([1, 2], "")


def test_children_that_cannot_start_leave_their_runs_pending_with_the_cause(processes, tmp_path):
    (tmp_path / "fussy.py").write_text(
        "from django_periodic.backends.spawning import is_child\nassert not is_child()\n"
    )
    apps = [
        "django.contrib.auth",
        "django.contrib.contenttypes",
        "django_periodic",
        "tests.project",
        "fussy",
    ]
    processes.runbeat(settings={"INSTALLED_APPS": apps, "ROOT_URLCONF": None})
    run = run_now("note")
    processes.wait_for(lambda: "while starting" in Run.objects.get(pk=run.pk).reason)
    processes.wait_for(lambda: "while starting" in Node.objects.get().problem)
    processes.wait_for_status(jobs.note.enqueue(), "succeeded")
    assert Run.objects.get(pk=run.pk).status == "pending"
