"""What mypy makes of the public names in a user's project."""

import os
import subprocess
import sys

import pytest

from tests.support.processes import ROOT

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(600)]

PROGRAM = """
from datetime import datetime
from decimal import Decimal
from typing import assert_type
from uuid import UUID

from django.contrib.auth.models import Group

from django_periodic import CurrentRun, Skip, current_run, job
from django_periodic.models import Entry, Run
from django_periodic.task_backend import TaskBackend
from django_periodic.testing import ManualScheduler, running


@job
def remind(user: UUID, amount: Decimal) -> None:
    run: CurrentRun = current_run()
    assert_type(run.previous_occurrence, datetime | None)
    assert_type(run.last_success, datetime | None)
    run.progress(13, 40, "orders")
    run.checkpoint({"page": run.cursor["page"] + 1})
    for group in run.iterate(Group.objects.filter(name="a")):
        assert_type(group, Group)
    for group in current_run().iterate(Group.objects):
        print(group.name)
    run.progress("13")  # type: ignore[arg-type]
    raise Skip("no new files")


def call(user: UUID) -> None:
    run = remind.using(key="k", replace=True, countdown="3 days").enqueue(user, Decimal(1))
    assert_type(run, Run)
    assert_type(run.key, str | None)
    assert_type(run.due_at, datetime)
    assert_type(run.started_at, datetime | None)
    print(run.progress and run.progress["done"], TaskBackend)
    assert_type(remind.enqueue_many([(user, Decimal(1)), {"user": user, "amount": 1}]), int)
    assert_type(Run.objects.filter(key="k").revoke(), int)
    remind.using(key="k").enqueue("7", Decimal(1))  # type: ignore[arg-type]
    remind.enqueue_many([user])  # type: ignore[list-item]


def read() -> None:
    entry = Entry.objects.create(name="e", job="j", schedule="@daily", starts_at="2027-01-01")
    entry.timeout, entry.ends_at = "5m", "2028-01-01"
    assert_type(entry.next_run_at, datetime | None)
    entries = Entry.objects.all()
    entries = entries.with_state()
    for each in entries.filter(enabled=True):
        assert_type(each.state, str)
        assert_type(each.next_run_at, datetime | None)
    assert_type(Entry.objects.failing().with_state().get().state, str)
    assert_type(Entry.objects.with_state().pause(), int)


def test() -> None:
    with running(cursor=1, last_success="2027-01-01") as run, ManualScheduler(travel=True):
        assert_type(run, CurrentRun)
    running(curser=1)  # type: ignore[call-arg]
"""
PLUGIN = """
plugins = mypy_django_plugin.main
[mypy.plugins.django-stubs]
django_settings_module = site_settings
"""
SETTINGS = """
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "django_periodic"]
"""


@pytest.mark.parametrize("plugin", [PLUGIN, ""], ids=["with the plugin", "with the stubs alone"])
def test_a_users_program_checks_and_its_mistakes_do_not(tmp_path, plugin):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "site_settings.py").write_text(SETTINGS)
    (tmp_path / "mypy.ini").write_text(f"[mypy]\nstrict = True\n{plugin}")
    (installed := tmp_path / "site-packages").mkdir()
    (installed / "django_periodic").symlink_to(ROOT / "django_periodic")
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(installed), str(tmp_path)])}
    command = [sys.executable, "-m", "mypy", "program.py"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
