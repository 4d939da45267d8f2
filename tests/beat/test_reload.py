"""`manage.py runbeat --reload`."""

import os
import signal
import time

import pytest
from django.core.management import CommandError, call_command

from django_periodic.models import Node, Run

JOBS = """
import time
from django_periodic import periodic

@periodic("every 200ms")
def version():
    time.sleep(0.15)
    return {}
"""


def test_a_change_restarts_the_node_and_a_broken_file_only_pauses_it(processes, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "__init__.py").touch()
    jobs = tmp_path / "app" / "jobs.py"
    apps = {"INSTALLED_APPS": ["django_periodic", "app"], "ROOT_URLCONF": None}
    beat = processes.runbeat("--reload", "--pidfile", "beat.pid", settings=apps)

    def save(code):
        """Save it again until that is noticed. Django first has to see how old each file is."""
        reloads = beat.output.count("jobs.py changed, reloading.")
        jobs.write_text(JOBS.format(code))

        def is_noticed():
            os.utime(jobs, (now := time.time() // 2 * 2, now))
            return beat.output.count("jobs.py changed, reloading.") > reloads

        processes.wait_for(is_noticed)

    jobs.write_text(JOBS.format(1))
    processes.wait_for(Run.objects.filter(result=1).exists)
    save("1 +")
    beat.wait_for_output("It starts again when a file changes.")
    assert "SyntaxError" in beat.output
    save("222")
    processes.wait_for(Run.objects.filter(result=222).exists)

    os.killpg(beat.pid, signal.SIGINT)
    assert beat.wait(40) == 0
    assert not Run.objects.filter(status__in=["running", "lost"]).exists()
    assert not Node.objects.exists()


def test_the_node_stops_when_its_terminal_closes(processes):
    beat = processes.runbeat("--reload")
    beat.send_signal(signal.SIGHUP)
    assert beat.wait(40) == 0
    assert not Node.objects.exists()


def test_it_cannot_be_combined_with_once():
    with pytest.raises(CommandError, match="cannot be used with --reload"):
        call_command("runbeat", "--reload", "--once")
