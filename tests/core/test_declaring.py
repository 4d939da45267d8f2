"""@job, @periodic, settings, and what `manage.py check` says of them."""

import importlib.util
import inspect
import pickle
import sys
from datetime import UTC, datetime, timedelta

import pytest
from celery import Celery
from django.core.checks import run_checks
from django.db import connections

from django_periodic import ConfigurationError, ScheduleError, job, next_runs, periodic
from django_periodic.checks import check_project
from django_periodic.core import discovery, registry
from django_periodic.core.conf import get_settings
from django_periodic.core.declarations import declared_entries
from django_periodic.core.policies import POLICY_FIELDS
from django_periodic.decorators import Policies
from tests.project import jobs, tasks

HERE = "tests.core.test_declaring"


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    discovery.all_jobs()
    monkeypatch.setattr(registry, "decorated_jobs", dict(registry.decorated_jobs))
    monkeypatch.setattr(registry, "decorated_entries", {})
    yield
    discovery.forget_jobs()
    get_settings.cache_clear()


def plain(tenant=None):
    return "called"


def complaints():
    return "\n".join(message.msg for message in check_project())


def summary():
    return {name: (entry["job"], entry["schedule"]) for name, entry in declared_entries().items()}


def test_the_test_project_is_sound():
    assert complaints() == ""


def test_names_default_to_the_dotted_path_and_the_function_stays_callable():
    decorated = periodic("@daily")(plain)
    assert decorated() == "called"
    assert summary() == {f"{HERE}.plain": (f"{HERE}.plain", "@daily")}
    assert inspect.signature(decorated) == inspect.signature(plain)


def test_periodic_stacks_and_goes_on_either_side_of_job():
    inner = periodic("@daily", name="a", kwargs={"tenant": 1})(plain)
    periodic(timedelta(minutes=5), name="b")(job(name="report", retries=2)(inner))
    assert summary() == {"a": ("report", "@daily"), "b": ("report", "every 5m")}
    assert f"{HERE}.plain" not in discovery.all_jobs()


def test_stacking_without_names_is_an_error():
    periodic("@daily")(periodic("@hourly")(plain))
    assert "is also declared by @periodic at tests.core.test_declaring, line" in complaints()


def test_periodic_goes_on_top_of_other_frameworks_tasks(settings, monkeypatch):
    app = Celery(set_as_current=False)
    monkeypatch.setattr(discovery, "celery_app", lambda: app)
    celery_task = app.task(name="theirs", shared=False)(plain)
    assert periodic("@daily")(celery_task) is celery_task
    assert periodic("@daily", args=[1])(tasks.double) is tasks.double
    assert set(summary()) == {"theirs", "tests.project.tasks.double"}
    assert not {"celery.chain", "celery.map", "django_periodic.run"} & discovery.all_jobs().keys()


def test_an_async_job_still_looks_async():
    from asgiref.sync import iscoroutinefunction

    assert iscoroutinefunction(jobs.async_query)
    assert not iscoroutinefunction(jobs.add)


@pytest.mark.parametrize(
    ("schedule", "fields", "message"),
    [
        ("0 24 * * *", {}, "line .*: schedule: .*24"),
        ("@daily", {"timezone": "Mars"}, "timezone: .*Mars"),
    ],
)
def test_periodic_refuses_a_bad_schedule_where_it_is_written(schedule, fields, message):
    with pytest.raises(ScheduleError, match=message):
        periodic(schedule, **fields)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rate_limit": "fast"}, 'rate_limit: .* such as "10/s"'),
        ({"retrys": 1}, 'Did you mean "retries"'),
    ],
)
def test_job_refuses_a_bad_option(options, message):
    with pytest.raises(ConfigurationError, match=message):
        job(**options)(plain)


def test_two_jobs_with_one_name_are_an_error():
    job(name="add")(plain)
    assert "2 jobs are named 'add'" in complaints()


def test_a_timeout_on_an_explicit_thread_backend_is_an_error():
    job(timeout=5, backend="thread")(plain)
    assert "timeout: A thread cannot be killed" in complaints()


def entry(**fields):
    return {"SCHEDULE": {"e": {"job": "note", "schedule": "@daily", **fields}}}


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ([], "PERIODIC is []: it must be a dict"),
        ({"CONCURENCY": 4}, 'is not a setting. Did you mean "CONCURRENCY"?'),
        ({"CONCURRENCY": True}, 'PERIODIC["CONCURRENCY"] is True: it must be a whole number'),
        ({"KEEP_RUNS": "a week"}, "PERIODIC[\"KEEP_RUNS\"] is 'a week'"),
        ({"MAX_INTERVAL": 0}, "longer than zero"),
        ({"HEARTBEAT": 20}, "DEAD_AFTER must be at least twice HEARTBEAT"),
        ({"COMMANDS": "check"}, "must be a list of names"),
        ({"COMMANDS": ["clearsession"]}, 'Did you mean "clearsessions"?'),
        ({"SCHEDULER": "databse"}, 'Did you mean "database"?'),
        ({"CELERY_APP": "no.such.app"}, "CELERY_APP is 'no.such.app'"),
        ({"PING_URL": "file:///etc/passwd"}, "http or https"),
        ({"SCHEDULE": {"e": "@daily"}}, "must be a dict of entry fields"),
        (entry(schedule="0 0 31 2 *"), "PERIODIC[\"SCHEDULE\"]['e']: schedule: "),
        (entry(job="noet"), "job: No job is named 'noet'. Did you mean \"note\"?"),
        (entry(job="add"), "args: The arguments do not fit add(a: int, b: int = 0)"),
        (entry(timezon="UTC"), 'timezon: There is no such field. Did you mean "timezone"?'),
    ],
)
def test_check_names_a_bad_setting_and_the_cause(settings, block, message):
    settings.PERIODIC = block
    assert message in complaints()


def test_a_name_in_both_settings_and_a_decorator_is_an_error(settings):
    settings.PERIODIC = entry()
    periodic("@daily", name="E")(plain)
    assert "name: 'e' is also declared by @periodic" in complaints()


@pytest.mark.parametrize(
    ("backend", "missing"), [("celery", {"celery"}), ("tasks", {"django.tasks", "django_tasks"})]
)
def test_a_missing_extra_is_a_check_error_with_the_install_command(
    settings, monkeypatch, backend, missing
):
    settings.PERIODIC = entry(backend=backend)
    discovery.all_jobs()
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: None if name in missing else find_spec(name)
    )
    assert f'pip install "./django-periodic[{backend}]"' in complaints()


def test_the_environment_beats_settings_and_is_read_strictly(settings, monkeypatch):
    monkeypatch.setenv("PERIODIC_KEEP_RUNS", "5m")
    settings.PERIODIC = {"KEEP_RUNS": 1}
    assert get_settings().keep_runs == timedelta(minutes=5)
    monkeypatch.setenv("PERIODIC_NOTIFY", "ture")
    assert "PERIODIC_NOTIFY in the environment is 'ture': it must be true or false" in complaints()


@pytest.mark.parametrize("text", ["check,flush", " check, flush, ", "check\r\nflush\r\n"])
def test_a_list_can_come_from_the_environment(settings, monkeypatch, text):
    monkeypatch.setenv("PERIODIC_COMMANDS", text)
    settings.PERIODIC = {"COMMANDS": ["clearsessions"]}
    assert get_settings().commands == ("check", "flush")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_secret_can_come_from_a_file(settings, monkeypatch, tmp_path, encoding):
    (secret := tmp_path / "url").write_text("https://example.com/secret\r\n", encoding)
    monkeypatch.setenv("PERIODIC_PING_URL_FILE", str(secret))
    monkeypatch.setenv("PERIODIC_SCHEDULE_FILE", "not/a/secret")
    settings.PERIODIC = {}
    assert get_settings().ping_url == "https://example.com/secret"
    assert get_settings().schedule_file == "not/a/secret"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"\xff\xfe", "cannot be read"),
        (b"", "must be text"),
        (b"hunter2", "http or https"),
    ],
)
def test_a_bad_secret_file_is_named_and_never_quoted(monkeypatch, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "url").write_bytes(content)
    monkeypatch.setenv("PERIODIC_PING_URL_FILE", str(tmp_path / "url"))
    assert "PERIODIC_PING_URL_FILE" in complaints()
    assert cause in complaints()
    assert "hunter2" not in complaints()


def test_next_runs_gives_aware_instants():
    found = next_runs(
        "0 9 * * mon-fri", timezone="Asia/Tokyo", after=datetime(2027, 1, 1, tzinfo=UTC), count=2
    )
    assert found == [datetime(2027, 1, 4, tzinfo=UTC), datetime(2027, 1, 5, tzinfo=UTC)]
    assert next_runs("at 2020-01-01 00:00") == []


def test_a_tasks_setting_that_lacks_the_backend_is_a_check_error(settings):
    settings.PERIODIC = entry(backend="tasks")
    settings.TASKS = {"default": {"BACKEND": "no.such.Backend"}}
    assert 'backend: TASKS["default"] cannot be used' in complaints()


def test_finding_celerys_tasks_does_not_set_django_up_again(monkeypatch):
    app, calls = Celery(set_as_current=False), []
    monkeypatch.setattr(discovery, "celery_app", lambda: app)
    monkeypatch.setattr("django.setup", lambda: calls.append("setup"))
    discovery.forget_jobs()
    assert "celery.backend_cleanup" in discovery.all_jobs()
    assert calls == []


def test_a_job_pickles_by_name():
    assert pickle.loads(pickle.dumps(jobs.add)) is jobs.add


def test_an_unknown_key_hides_no_other_mistake_and_is_still_refused(settings):
    settings.PERIODIC = {
        "CONCURENCY": 2,
        "COMMANDS": ["chekc"],
        "SCHEDULE": {"e": {"job": "NOTE", "schedule": "@daily"}},
    }
    key, command, declared = complaints().splitlines()
    assert 'Did you mean "CONCURRENCY"' in key
    assert 'Did you mean "check"' in command
    assert 'Did you mean "note"' in declared
    for refusing in (get_settings, discovery.all_jobs):
        with pytest.raises(ConfigurationError, match="CONCURENCY"):
            refusing()


@pytest.mark.parametrize("block", [[], {"CELERY_APP": "no.such.app"}])
def test_a_setting_that_stops_everything_is_reported_once(settings, block):
    settings.PERIODIC = block
    assert [message.id for message in check_project()] == ["django_periodic.E001"]


def check_ids(**options):
    return [message.id for message in run_checks(tags=["django_periodic"], **options)]


@pytest.mark.parametrize("vendor", ["oracle", "microsoft"])
def test_a_database_that_is_not_supported_is_a_check_error(settings, monkeypatch, vendor):
    monkeypatch.setattr(connections["default"], "vendor", vendor)
    assert check_ids() == ["django_periodic.E005"]
    settings.PERIODIC = {"SCHEDULER": "shelve"}
    assert check_ids() == []


def test_a_timeout_on_windows_is_a_check_warning(settings, monkeypatch):
    settings.PERIODIC = entry(timeout=5)
    assert check_ids() == []
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        [warning] = check_project()
    assert warning.id == "django_periodic.W002"
    assert "does not work on Windows" in warning.msg


@pytest.mark.skipif(connections["default"].vendor != "sqlite", reason="it is about SQLite")
def test_the_deploy_check_gives_the_line_that_sqlite_needs(monkeypatch):
    [warning] = run_checks(tags=["django_periodic"], include_deployment_checks=True)
    assert '"OPTIONS": {"transaction_mode": "IMMEDIATE"}' in warning.msg
    monkeypatch.setitem(
        connections["default"].settings_dict["OPTIONS"], "transaction_mode", "immediate"
    )
    assert check_ids(include_deployment_checks=True) == []


def test_the_decorators_types_list_every_policy():
    assert set(Policies.__annotations__) == set(POLICY_FIELDS)
