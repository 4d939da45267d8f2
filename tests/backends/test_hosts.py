"""Nodes and their children in programs and projects that set themselves up in their own way."""

import signal
from pathlib import Path

import pytest
from django.conf import settings

from django_periodic.models import Node, Run
from tests.backends.support import enqueue
from tests.support.processes import ROOT, free_port

pytestmark = pytest.mark.slow

MANAGE = """
{before}
import sys
if __name__ == "__main__":
    from {package} import execute_from_command_line
    execute_from_command_line(sys.argv)
"""
CONFIGURATION = """
from configurations import Configuration
import tests.project.settings as usual

Site = type("Site", (Configuration,), {k: v for k, v in vars(usual).items() if k.isupper()})
"""
STARTS_WHEN_READY = """
from django.apps import AppConfig

class Config(AppConfig):
    name = "starter"

    def ready(self):
        from django_periodic.beat import EmbeddedService

        EmbeddedService().start()
"""
UNGUARDED = """
import time, django
django.setup()
from django_periodic.beat import EmbeddedService

(service := EmbeddedService()).start()
service.join()
"""


def run_on_each_process_backend(processes):
    for run in [enqueue("add", 1, 2, backend=backend) for backend in ("process", "isolated")]:
        assert processes.wait_for_status(run, "succeeded").output == "adding 1 and 2\n"


def test_children_start_in_a_project_that_uses_django_configurations(processes, tmp_path):
    (tmp_path / "site_settings.py").write_text(CONFIGURATION)
    (tmp_path / "manage.py").write_text(
        MANAGE.format(before="", package="configurations.management")
    )
    env = {"DJANGO_SETTINGS_MODULE": "site_settings", "DJANGO_CONFIGURATION": "Site"}
    processes.python("manage.py", "runbeat", env=env)
    run_on_each_process_backend(processes)


def test_a_node_works_and_stops_under_gevent_and_refuses_only_asyncio(processes, tmp_path):
    patch = "from gevent import monkey; monkey.patch_all()"
    (tmp_path / "manage.py").write_text(
        MANAGE.format(before=patch, package="django.core.management")
    )
    declared = {"e": {"job": "async_query", "schedule": "@yearly", "backend": "asyncio"}}
    beat = processes.python("manage.py", "runbeat", periodic={"SCHEDULE": declared})
    run_on_each_process_backend(processes)
    processes.wait_for_status(enqueue("spin", backend="process", timeout=0.3), "timed_out")
    refused = enqueue("async_query", backend="asyncio")
    processes.wait_for(lambda: "gevent has patched" in Run.objects.get(pk=refused.pk).reason)
    assert "django_periodic.W002" in beat.output

    running = processes.wait_for_status(enqueue("sleep", 1), "running")
    assert beat.stop() == 0
    assert processes.wait_for_status(running, "succeeded")
    assert not Node.objects.exists()


def test_an_embedded_child_started_when_apps_are_ready_is_one_node_with_children(
    processes, tmp_path
):
    (tmp_path / "starter.py").write_text(STARTS_WHEN_READY)
    apps = {"INSTALLED_APPS": [*settings.INSTALLED_APPS, "starter.Config"]}
    host = processes.python(
        "-c", "import django, time; django.setup(); time.sleep(600)", settings=apps
    )
    run_on_each_process_backend(processes)
    processes.wait_for_status(enqueue("spin", backend="process", timeout=0.3), "timed_out")
    assert Node.objects.count() == 1
    host.kill()
    processes.wait_for(lambda: not Node.objects.exists())


def test_a_host_without_a_main_guard_is_told_so(processes, tmp_path):
    (tmp_path / "host.py").write_text(UNGUARDED)
    host = processes.python("host.py")
    assert host.wait(40) == 0
    assert 'must be started under `if __name__ == "__main__":`' in host.output


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_the_documented_lifespan_hook_drains_a_node_under_uvicorn(processes, tmp_path, number):
    page = Path(ROOT, "docs", "how-to", "deploying.md").read_text()
    example = page.partition("```python\n# asgi.py\n")[2].partition("```")[0]
    (tmp_path / "asgi.py").write_text(example)
    server = processes.python("-m", "uvicorn", "asgi:application", "--port", free_port())
    run = processes.wait_for_status(enqueue("sleep", 1.5), "running")
    server.send_signal(number)
    server.wait(40)
    run.refresh_from_db()
    assert run.status == "succeeded"
    assert not Node.objects.exists()
