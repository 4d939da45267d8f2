"""Hand-off to django.tasks, with the real worker of django-tasks-db."""

import pytest
from django_tasks_db.models import DBTaskResult

from django_periodic.core.discovery import tasks_package
from django_periodic.models import Entry, Run
from tests.jobs.following import use_each_feature
from tests.project import jobs

QUEUED = {
    "TASKS": {
        "default": {"BACKEND": "django_tasks_db.DatabaseBackend", "QUEUES": ["default", "mail"]}
    }
}


def run_now(task, **fields):
    job = task if task in ("add", "note") else f"tests.project.tasks.{task}"
    return Entry.objects.create(name=task, job=job, schedule="@yearly", **fields).run_now()


def test_a_worker_runs_tasks_and_our_jobs_and_reports_on_both(processes):
    processes.runbeat(settings=QUEUED)
    doubled = run_now("double", args=[4], options={"queue": "mail", "priority": 7})
    added = run_now("add", args=[2, 3], backend="tasks")
    exploded = run_now("explode", retries=1, retry_delay=0.1)
    misrouted = run_now("note", backend="tasks", options={"queue": "nowhere"})
    revoked = jobs.note.using(backend="tasks").enqueue()
    revoked_task = run_now("introspect", args=["never"])
    processes.wait_for(lambda: DBTaskResult.objects.count() == 5)
    assert revoked_task.revoke()
    assert "nowhere" in processes.wait_for_status(misrouted, "failed").error
    assert revoked.revoke()
    assert processes.wait_for_status(doubled.entry.run_now(), "skipped")
    task = DBTaskResult.objects.get(task_path="tests.project.tasks.double")
    assert (task.queue_name, task.priority) == ("mail", 7)
    DBTaskResult.objects.create(  # a second delivery
        **DBTaskResult.objects.values("task_path", "args_kwargs", "backend_name", "run_after").get(
            id=Run.objects.get(pk=added.pk).remote_id
        )
    )

    processes.manage(
        "db_worker",
        "--queue-name=*",
        "--interval=0.05",
        "--no-reload",
        "--no-startup-delay",
        settings=QUEUED,
    )
    processes.wait_for_status(doubled, "succeeded")
    assert (doubled.result, doubled.output, doubled.remote_id) == (8, "doubling\n", str(task.id))
    processes.wait_for_status(added, "succeeded")
    assert (added.result, added.output) == (5, "adding 2 and 3\n")
    assert "RuntimeError: task boom" in processes.wait_for_status(exploded, "failed").error
    processes.wait_for(exploded.entry.runs.filter(attempt=2, status="failed").exists)
    processes.wait_for(lambda: not DBTaskResult.objects.filter(finished_at=None).exists())
    assert sorted(start["run"] for start in processes.starts()) == [doubled.pk, added.pk]
    assert "was revoked" in DBTaskResult.objects.get(id=revoked_task.remote_id).traceback
    assert Run.objects.get(pk=revoked_task.pk).status == "revoked"

    waiting = jobs.await_cancellation.using(backend="tasks").enqueue()
    assert processes.wait_for_status(waiting, "running").revoke(terminate=True)
    processes.wait_for_status(waiting, "revoked")


def test_the_inline_backend_runs_off_the_loop(processes):
    processes.runbeat()
    blocking = processes.wait_for_status(jobs.sleep.using(backend="tasks").enqueue(600), "running")
    assert processes.wait_for_status(run_now("double", args=[4]), "succeeded").result == 8
    assert "task boom" in processes.wait_for_status(run_now("explode"), "failed").error
    with_context = processes.wait_for_status(
        run_now("introspect", args=["hi"]), "succeeded", "failed"
    )
    assert with_context.result == ["introspect", "hi"]
    assert Run.objects.get(pk=blocking.pk).status == "running"


def test_where_nothing_will_report_the_run_ends_at_sent(processes):
    dummy = f"{tasks_package().__name__}.backends.dummy.DummyBackend"
    processes.runbeat(settings={"TASKS": {"default": {"BACKEND": dummy}}})
    assert processes.wait_for_status(run_now("double", args=[4]), "sent").remote_id


FLAKY_QUEUE = """
from pathlib import Path
from {package}.backends.dummy import DummyBackend

class Flaky(DummyBackend):
    supports_get_result = {can_look_up}

    def get_result(self, result_id):
        if not Path("up").exists():
            raise TimeoutError("frozen")
        return super().get_result(result_id)

    def enqueue(self, task, args, kwargs):
        if not Path("up").exists():
            raise TimeoutError("frozen") if self.supports_get_result else ConnectionRefusedError()
        return super().enqueue(task, args, kwargs)
"""


@pytest.mark.parametrize("can_look_up", [True, False])
def test_runs_stay_pending_while_another_kind_of_queue_is_down(processes, tmp_path, can_look_up):
    source = FLAKY_QUEUE.format(package=tasks_package().__name__, can_look_up=can_look_up)
    (tmp_path / "flaky.py").write_text(source)
    beat = processes.runbeat(settings={"TASKS": {"default": {"BACKEND": "flaky.Flaky"}}})
    runs = [run_now("double", args=[4]), run_now("explode")]
    waiting = Run.objects.filter(status="pending", reason__startswith="Cannot send to tasks")
    processes.wait_for(lambda: waiting.count() == 2)
    (tmp_path / "up").touch()
    for run in runs:
        assert processes.wait_for_status(run, "sent", "lost").status == "sent"
    assert beat.output.count("stay pending until it answers") == 1


def test_a_worker_stores_progress_and_gives_a_job_its_entrys_past(processes, tmp_path):
    processes.runbeat(settings=QUEUED)
    worker = ("db_worker", "--interval=0.05", "--no-reload", "--no-startup-delay")
    processes.manage(*worker, settings=QUEUED)
    use_each_feature(processes, tmp_path, "tasks")
