"""The package as a user gets it: installed outside the checkout, into a new project."""

import os
import subprocess
import sys
import zipfile

import pytest

from tests.support.processes import ROOT

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(600)]

JOBS = """
from pathlib import Path

from django_periodic import periodic


@periodic("every 100ms")
def greet():
    Path("greeting").write_text("hello")
"""
INSPECT = """
import django_periodic
from django.contrib.staticfiles.finders import find
from django.template.loader import get_template
from django_periodic.models import Run

get_template("admin/django_periodic/overview.html")
print(django_periodic.__file__)
print(find("django_periodic/admin.css"))
print(*Run.objects.filter(status="succeeded").values_list("job", flat=True).distinct())
"""


def run(*command, cwd):
    """Its output, with nothing in the environment that points back at the checkout."""
    ours = ("DJANGO_SETTINGS_MODULE", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    env = {key: value for key, value in os.environ.items() if key not in ours}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, cwd=folder)
    (built,) = folder.glob("django_periodic-*.whl")
    return built


def test_the_wheel_holds_the_whole_package_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    files = (path for path in (ROOT / "django_periodic").rglob("*") if path.is_file())

    assert held == {str(path.relative_to(ROOT)) for path in files if path.suffix != ".pyc"}
    assert held >= {
        "django_periodic/migrations/0001_initial.py",
        "django_periodic/py.typed",
        "django_periodic/static/django_periodic/admin.css",
        "django_periodic/templates/admin/django_periodic/overview.html",
    }


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_once_installed_it_runs_a_job_in_a_new_project(source, request, tmp_path):
    requirement = f"git+{ROOT.as_uri()}" if source == "git" else request.getfixturevalue("wheel")
    environment, site = tmp_path / "environment", tmp_path / "mysite"
    python = environment / "bin" / "python"
    run(sys.executable, "-m", "venv", "--without-pip", environment, cwd=tmp_path)
    pip = (sys.executable, "-m", "pip", "--python", python)
    run(*pip, "install", "--no-compile", requirement, cwd=tmp_path)
    run(python, "-m", "django", "startproject", "mysite", cwd=tmp_path)
    run(python, "manage.py", "startapp", "polls", cwd=site)
    (site / "polls" / "jobs.py").write_text(JOBS)
    with (site / "mysite" / "settings.py").open("a") as settings:
        settings.write('INSTALLED_APPS += ["django_periodic", "polls"]\n')

    run(python, "manage.py", "migrate", cwd=site)
    for _ in range(2):  # the first creates the entry, and may find nothing due yet
        run(python, "manage.py", "runbeat", "--once", cwd=site)

    assert (site / "greeting").read_text() == "hello"
    report = run(python, "manage.py", "shell", "-v0", "-c", INSPECT, cwd=site)
    package, stylesheet, succeeded = report.splitlines()
    assert package.startswith(str(environment))
    assert stylesheet.startswith(str(environment))
    assert succeeded == "polls.jobs.greet"
