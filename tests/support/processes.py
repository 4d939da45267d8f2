"""Real processes that share the test's database."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
from django.db import connection

ROOT = Path(__file__).parents[2]
#: Short enough for a test to wait out a node's death.
BRISK = {"MAX_INTERVAL": 0.2, "HEARTBEAT": 0.3, "DEAD_AFTER": 3, "KILL_GRACE": 0.5}


def wait_for(condition, timeout=40, explain=lambda: ""):
    """The condition's value, once it is true."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting\n{explain()}"
        time.sleep(0.03)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def database_settings(**changes):
    keys = ("ENGINE", "NAME", "USER", "PASSWORD", "HOST", "PORT", "OPTIONS")
    return {key: connection.settings_dict[key] for key in keys} | changes


class Process(subprocess.Popen):
    output_path: Path

    @property
    def output(self):
        return self.output_path.read_text(errors="replace")

    def wait_for_output(self, text):
        def seen():
            has_exited = self.poll() is not None
            assert text in self.output or not has_exited, f"it exited:\n{self.output}"
            return text in self.output

        wait_for(seen, explain=lambda: self.output)

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        self.terminate()
        return self.wait(40)


class Processes:
    """Starts processes, and ends those that it started."""

    def __init__(self, folder):
        self.folder = folder
        self.started = []
        self.log_path = folder / "starts.jsonl"
        self.log_path.touch()

    def spawn(self, *command, settings=None, periodic=None, env=None, **streams):
        """Start any program. `settings` replaces Django settings; `periodic` adds to PERIODIC."""
        changed = {
            "DATABASES": {"default": database_settings()},
            "PERIODIC": BRISK | (periodic or {}),
            **(settings or {}),
        }
        environment = {
            **os.environ,
            "DJANGO_SETTINGS_MODULE": "tests.project.settings",
            "PYTHONPATH": os.pathsep.join([str(ROOT), str(self.folder)]),
            "PYTHONUNBUFFERED": "1",
            "PYTHONDONTWRITEBYTECODE": "",
            "TEST_SETTINGS": json.dumps(changed),
            "TEST_LOG": str(self.log_path),
            **(env or {}),
        }
        path = self.folder / f"process-{len(self.started)}.log"
        with path.open("w") as output:
            process = Process(
                [str(part) for part in command],
                cwd=self.folder,
                env=environment,
                **{"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output} | streams,
                start_new_session=True,
            )
        process.output_path = path
        self.started.append(process)
        return process

    def python(self, *arguments, **options):
        return self.spawn(sys.executable, *arguments, **options)

    def manage(self, *arguments, **options):
        return self.python("-m", "django", *arguments, **options)

    def runbeat(self, *flags, **options):
        """Start `runbeat`, and wait until it ticks."""
        process = self.manage("runbeat", *flags, **options)
        process.wait_for_output("is ready")
        return process

    def starts(self, entry=None):
        """What `witness` wrote for each start of a job, or of one entry's job."""
        lines = map(json.loads, self.log_path.read_text().split("\n")[:-1])
        return [line for line in lines if entry in (None, line["entry"])]

    def wait_for(self, condition, timeout=40):
        return wait_for(
            condition, timeout, lambda: "\n---\n".join(p.output[-4000:] for p in self.started)
        )

    def wait_for_status(self, run, *statuses):
        def has_status():
            run.refresh_from_db()
            return run.status in statuses

        self.wait_for(has_status)
        return run

    def close(self):
        for process in self.started:
            if process.poll() is None:
                leader = psutil.Process(process.pid)
                for member in [*leader.children(recursive=True), leader]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        member.kill()
            process.communicate()
