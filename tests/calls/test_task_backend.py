"""`TaskBackend`, through the interface of django.tasks."""

import sys
from datetime import datetime, timedelta
from decimal import Decimal

import pytest
from asgiref.sync import async_to_sync
from django.core.checks import run_checks
from django.db import transaction

from django_periodic import PeriodicError
from django_periodic.models import Entry, Run
from django_periodic.task_backend import TaskBackend
from django_periodic.task_backend.package import InvalidTask, base, exceptions, signals
from tests.admin.pages import url
from tests.project import jobs, tasks

pytestmark = pytest.mark.django_db
OURS = {"BACKEND": "django_periodic.task_backend.TaskBackend", "QUEUES": ["default", "mail"]}


@pytest.fixture(autouse=True)
def use_options(settings):
    def use(**options):
        settings.TASKS = {"default": OURS | {"OPTIONS": options}, "other": OURS}

    use()
    return use


@pytest.fixture
def heard():
    events = []

    def receive(signal, sender, task_result, **_):
        events.append((sender, task_result.id, task_result.status, sys.exc_info()[0]))

    for signal in (
        all_three := (signals.task_enqueued, signals.task_started, signals.task_finished)
    ):
        signal.connect(receive)
    yield events
    for signal in all_three:
        signal.disconnect(receive)


def refreshed(result):
    result.refresh()
    return result


def test_a_task_waits_runs_and_gives_its_result(node, clock, heard, admin_client):
    enqueued_at, due = clock.now(), clock.now() + timedelta(hours=1)
    task = tasks.double.using(run_after=due, queue_name="mail", priority=5, backend="other")
    result = task.enqueue(number=4)
    node.run_for(3599)
    assert (refreshed(result).status, result.attempts, result.started_at) == ("READY", 0, None)
    node.run_for(1)
    result = tasks.double.get_result(result.id)
    assert (result.return_value, result.task, result.backend) == (8, task, "other")
    assert (result.args, result.kwargs, result.errors, result.attempts) == (
        [],
        {"number": 4},
        [],
        1,
    )
    assert (result.enqueued_at, result.started_at, result.finished_at) == (enqueued_at, due, due)
    assert heard == [
        (TaskBackend, result.id, status, None) for status in ("READY", "RUNNING", "SUCCESSFUL")
    ]
    page = admin_client.get(url("run_change", Run.objects.get())).text
    assert all(text in page for text in ("tasks.double", "doubling", "mail", result.id))


def test_a_tasks_queue_name_decides_which_node_starts_it(start_node):
    results = [tasks.double.using(queue_name=name).enqueue(1) for name in ("default", "mail")]
    start_node(queues={"mail": None}).tick()
    assert [refreshed(result).status for result in results] == ["READY", "SUCCESSFUL"]


def test_higher_priorities_start_first(start_node):
    for priority in (0, -100, 100.0):
        tasks.double.using(priority=priority).enqueue(int(priority))
    (node := start_node(concurrency=1)).tick()
    assert [run.args for run in node.runs()] == [[100], [0], [-100]]


def test_a_failure_gives_its_class_and_traceback(node, heard):
    result = tasks.explode.enqueue()
    node.tick()
    [error] = refreshed(result).errors
    assert (result.status, error.exception_class) == ("FAILED", RuntimeError)
    assert isinstance(error, base.TaskError)
    assert error.traceback.endswith("RuntimeError: task boom\n")
    assert heard[-1] == (TaskBackend, result.id, "FAILED", RuntimeError)
    Run.objects.get().run_again()
    assert refreshed(result).status == "READY"


def test_an_async_task_has_its_context_and_one_result_for_all_attempts(node, use_options, heard):
    use_options(retries=2, backend="asyncio")
    task = tasks.fail_at_first.using(queue_name="mail", priority=1)
    result = async_to_sync(task.aenqueue)(3)
    tasks.double.enqueue(1)
    assert sorted(Run.objects.values_list("backend", flat=True)) == ["asyncio", "thread"]
    node.tick()
    assert (refreshed(result).status, result.finished_at, result.attempts) == ("READY", None, 1)
    node.run_for(60)
    result = async_to_sync(task.aget_result)(result.id)
    assert result.return_value == [result.id, "mail", 1, "RUNNING", [3]]
    assert (result.attempts, [e.exception_class for e in result.errors]) == (3, [LookupError] * 2)
    assert result.last_attempted_at - result.started_at == timedelta(seconds=30)
    finished = [status for _, id, status, _ in heard if id == result.id][2::2]
    assert finished == ["FAILED", "FAILED", "SUCCESSFUL"]


def test_a_task_can_be_revoked_by_its_id_and_is_rolled_back_with_its_transaction():
    result = tasks.double.enqueue(1)
    assert Run.objects.filter(key=result.id).revoke() == 1
    [error] = refreshed(result).errors
    assert (result.status, error.exception_class) == ("FAILED", PeriodicError)
    assert "ended revoked" in error.traceback
    with transaction.atomic():
        result = tasks.double.enqueue(1)
        transaction.set_rollback(True)
    with pytest.raises(exceptions.TaskResultDoesNotExist):
        result.refresh()


@pytest.mark.parametrize(("what", "cause"), [("set", "Unsupported type"), ("huge", "64 KB")])
def test_a_return_value_that_cannot_be_read_back_fails_the_task(node, what, cause):
    bad, good = tasks.give.enqueue(what), tasks.give.enqueue("bytes")
    node.tick()
    assert cause in refreshed(bad).errors[0].traceback
    assert refreshed(good).return_value == ["ok"]


def test_bad_calls_are_refused_at_once():
    with pytest.raises(TypeError, match="Unsupported type"):
        tasks.double.enqueue(Decimal(1))
    with pytest.raises(PeriodicError, match="do not fit"):
        tasks.double.enqueue(1, 2)
    with pytest.raises(InvalidTask, match="nowhere"):
        tasks.double.using(queue_name="nowhere")
    with pytest.raises(InvalidTask, match="No node can find"):
        tasks.task(jobs.witness).enqueue()
    assert not Run.objects.exists()


def test_only_ids_of_tasks_give_results():
    jobs.note.using(key="mine").enqueue()
    for unknown in ("mine", "", "\0", "x" * 1000, 7):
        with pytest.raises(exceptions.TaskResultDoesNotExist):
            tasks.double.get_result(unknown)
    with pytest.raises(exceptions.TaskResultMismatch):
        tasks.double.get_result(tasks.explode.enqueue().id)


def test_no_path_from_the_database_is_imported(node, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("class Error(Exception): pass")
    monkeypatch.syspath_prepend(tmp_path)
    failed = tasks.explode.enqueue()
    node.tick()
    renamed = tasks.double.enqueue(1)
    Run.objects.filter(key=failed.id).update(error_class="planted.Error")
    Run.objects.filter(key=renamed.id).update(job="planted.task")
    node.tick()
    with pytest.raises(ValueError, match="has been imported"):
        refreshed(failed).errors[0].exception_class  # noqa: B018
    with pytest.raises(exceptions.TaskResultDoesNotExist, match="no known task"):
        renamed.refresh()
    assert (Run.objects.get(key=renamed.id).status, "planted" in sys.modules) == ("pending", False)


def test_without_use_tz_its_times_are_naive_as_djangos_are(node, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Tokyo"
    result = tasks.double.using(run_after=datetime(2027, 1, 4, 10)).enqueue(1)
    node.run_for(3600)
    assert refreshed(result).started_at == datetime(2027, 1, 4, 10)


@pytest.mark.parametrize(
    ("options", "periodic", "cause"),
    [
        ({"retrys": 1}, {}, 'Did you mean "retries"'),
        ({"timeout": "soon"}, {}, "timeout"),
        ({"backend": "celery"}, {}, "runs on a node"),
        ({"backend": "thread", "timeout": 1}, {}, "A thread cannot be killed"),
        ({}, {"SCHEDULER": "shelve"}, "need the database scheduler"),
    ],
)
def test_the_checks_name_a_bad_setting(use_options, settings, options, periodic, cause):
    def errors():
        return [error.msg for error in run_checks() if error.id == "django_periodic.E006"]

    assert errors() == []
    use_options(**options)
    settings.PERIODIC = periodic
    assert cause in errors()[0]


def test_runbeat_is_the_worker_for_tasks_and_for_entries_of_them(processes, use_options):
    beat = processes.runbeat(settings={"TASKS": {"default": OURS}})
    enqueued = []
    for backend in ("thread", "process", "isolated", "asyncio"):
        use_options(backend=backend, retries=1, retry_delay=0)
        enqueued.append(tasks.fail_at_first.enqueue(2))
    fields = {"job": "tests.project.tasks.introspect", "args": ["hi"], "schedule": "@yearly"}
    run = Entry.objects.create(name="e", **fields).run_now()
    assert processes.wait_for_status(run, "succeeded").result == ["introspect", "hi"]
    for result in enqueued:
        processes.wait_for(lambda result=result: refreshed(result).is_finished)
        assert (result.return_value[0], result.errors[0].exception_class) == (
            result.id,
            LookupError,
        )
    assert (Run.objects.count(), beat.stop()) == (9, 0)


def test_a_policy_outside_options_and_a_missing_app_are_named(settings):
    settings.TASKS = {"default": OURS | {"RETRIES": 3}}
    assert "Policies go in OPTIONS" in tasks.double.get_backend().check()[0].msg
    settings.INSTALLED_APPS = ["django.contrib.contenttypes"]
    with pytest.raises(PeriodicError, match="INSTALLED_APPS"):
        tasks.double.enqueue(1)
