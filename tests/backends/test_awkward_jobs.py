"""Jobs that expect a process of their own, on each local backend, under a real `runbeat`.

docs/reference/backends.md describes the results that the table below requires.
"""

import subprocess
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from unittest.mock import ANY

import psutil
import pytest
from django.contrib.auth.models import Group
from django.db import connection

from django_periodic.models import Entry, Run
from tests.backends.support import AWKWARD, enqueue
from tests.support.processes import database_settings

pytestmark = pytest.mark.slow

BACKENDS = ("thread", "process", "isolated", "asyncio")
TO_ISOLATED, TO_ASYNCIO = 'backend="isolated"', 'backend="asyncio"'


@dataclass
class Ends:
    """How the last run of a case ends. Each of `error` and `logged` is text to be found."""

    status: str = "succeeded"
    result: object = field(default_factory=lambda: ANY)
    output: object = field(default_factory=lambda: ANY)
    error: str = ""
    logged: str = ""


class Case:
    """A job, its arguments, and how it ends on each backend that differs from `usually`."""

    def __init__(self, job, *args, times=1, usually=None, **ends):
        self.job, self.args, self.times = job, args, times
        self.ends = dict.fromkeys(BACKENDS, usually or Ends()) | ends


def warns(deed):
    return Ends(logged=f"{deed}, which affects other jobs. Use {TO_ISOLATED}")


def unharmed(gc_threshold):
    return Ends(
        result={"is_at_home": True, "root_handlers": 0, "gc_threshold": gc_threshold},
        output="still printing\nWARNING tests.backends.awkward.jobs: still logging\n",
        logged="look_around{suffix} succeeded",
    )


NEEDS_ISOLATED = Ends("failed", error=TO_ISOLATED)
ALL_OUTPUT = Ends(
    output="python\nshell\nshell error\nlibc\nown thread\n"
    "WARNING tests.backends.awkward.jobs: logged\n"
)
UNHARMED = Case("look_around", usually=unharmed(gc_threshold=50_000), isolated=unharmed(700))
TABLES = {
    "processes": [
        Case("use_a_pool", usually=Ends(result=[1, 2])),
        Case(
            "fork",
            "exit",
            usually=Ends(result=5, logged="forked the node, which can hang"),
            process=Ends(result=5),
            isolated=Ends(result=5),
        ),
        Case("fork", "return", usually=Ends(result=0)),
        Case("fork", "raise", usually=Ends(result=1)),
        Case("fork", "wait", usually=Ends(result=-15)),
        Case(
            "write_everywhere",
            usually=Ends(output="python\nWARNING tests.backends.awkward.jobs: logged\n"),
            process=ALL_OUTPUT,
            isolated=ALL_OUTPUT,
        ),
        Case("prompt", usually=Ends("failed", error="A job has no standard input.")),
        Case("return_a_bad_repr"),
    ],
    "shared state": [
        Case("change_directory", usually=warns("changed the directory"), isolated=Ends()),
        *(
            Case(
                "replace_stdout",
                how,
                usually=warns("replaced sys.stdout"),
                isolated=Ends(output="rewrapped\n"),
            )
            for how in ("wrap", "reopen", "detach")
        ),
        Case("configure_logging", usually=warns("disabled the other loggers"), isolated=Ends()),
        Case("log_to_a_file", "first.log", usually=Ends(result=1)),
        Case("log_to_a_file", "second.log", usually=Ends(result=1)),
        Case("log_to_the_root", usually=Ends(output="WARNING:root:said once\n")),
        Case("log_through_a_handler", usually=Ends(output="told once\n")),
        UNHARMED,
        Case(
            "knows_today",
            usually=Ends(result=False, logged="keeps TODAY from when"),
            isolated=Ends(result=True),
        ),
    ],
    "loops and signals": [
        Case(
            "handle_a_signal",
            usually=NEEDS_ISOLATED,
            process=warns("installed a signal handler"),
            isolated=Ends(),
        ),
        Case("get_the_event_loop", usually=NEEDS_ISOLATED, process=Ends(), isolated=Ends()),
        Case(
            "run_the_reactor",
            times=2,
            usually=NEEDS_ISOLATED,
            process=warns("installed a signal handler"),
            isolated=Ends(),
        ),
        Case(
            "use_a_shared_client",
            "{url}",
            times=2,
            usually=Ends("failed", error=TO_ASYNCIO),
            isolated=Ends(result=200),
            asyncio=Ends(result=200),
        ),
        Case("leave_atomic_open", usually=Ends("failed", error="left atomic() open")),
        Case("leave_autocommit_off", usually=Ends(logged="It left autocommit off")),
        Case("query_from_threads", usually=Ends(result=0)),
    ],
}
if sys.version_info >= (3, 14):  # where it no longer makes a loop, whatever the backend
    del TABLES["loops and signals"][1]


@pytest.fixture
def url():
    class KeepAlive(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), KeepAlive) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def run_to_end(processes, backend, job, *args):
    run = enqueue(job + "_async" * (backend == "asyncio"), *args, backend=backend)
    return processes.wait_for_status(run, "succeeded", "failed")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("table", TABLES)
def test_an_awkward_job_ends_as_documented_and_its_neighbour_misses_nothing(
    processes, url, table, backend
):
    # Its input stays open and silent, as a terminal's does.
    beat = processes.runbeat("-c3", settings=AWKWARD, stdin=subprocess.PIPE)
    neighbour = Entry.objects.create(name="neighbour", job="note", schedule="every 1s")
    processes.wait_for(processes.starts)
    for case in TABLES[table]:
        args = [arg.format(url=url) for arg in case.args]
        run = [run_to_end(processes, backend, case.job, *args) for _ in range(case.times)][-1]
        ends = case.ends[backend]
        seen = (case.job, run.status, run.result, run.output)
        assert seen == (case.job, ends.status, ends.result, ends.output), run.error
        assert ends.error in run.error
        beat.wait_for_output(ends.logged.format(suffix="_async" * (backend == "asyncio")))
    so_far = len(processes.starts("neighbour"))
    processes.wait_for(lambda: len(processes.starts("neighbour")) > so_far)
    assert beat.stop() == 0

    slots = [start["scheduled_for"] for start in processes.starts("neighbour")]
    assert {later - earlier for earlier, later in pairwise(slots)} == {1}
    assert set(neighbour.runs.values_list("status", flat=True)) <= {"succeeded", "pending"}
    assert not Group.objects.exists()
    if backend == "isolated":
        assert TO_ISOLATED not in beat.output
    assert beat.output.count("said once") == (table == "shared state")


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_job_gets_a_live_connection_and_its_garbage_is_freed(processes, tmp_path, backend):
    persistent = {"DATABASES": {"default": database_settings(CONN_MAX_AGE=None)}}
    processes.runbeat("-c1", settings=AWKWARD | persistent)
    for _ in range(2):
        assert run_to_end(processes, backend, "lose_the_connection").error == ""
        for start in processes.starts()[-1:]:
            close_from_the_server(start["connection"])
    for fails in (False, True):
        run = run_to_end(processes, backend, "drop_a_cycle", fails)
        processes.wait_for((tmp_path / f"freed-{run.pk}").exists)


def close_from_the_server(number):
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute("SELECT pg_terminate_backend(%s, 5000)", [number])
        elif cursor.execute("SELECT 1 FROM information_schema.processlist WHERE id = %s", [number]):
            cursor.execute(f"KILL {number}")


def test_a_fork_does_not_run_the_calls_that_wait(processes):
    for _ in range(100):
        enqueue("note")
        enqueue("fork", "exit") if Run.objects.count() % 20 == 0 else None
    assert processes.manage("runbeat", "--once", settings=AWKWARD).wait(60) == 0
    assert len(processes.starts()) == 100
    assert set(Run.objects.values_list("status", flat=True)) == {"succeeded"}


@pytest.mark.parametrize("backend", ["thread", "process"])
def test_overlapping_redirects_harm_no_other_run(processes, tmp_path, backend):
    beat = processes.runbeat("-c3", settings=AWKWARD)
    runs = {}
    for name in ("first", "second"):
        runs[name] = enqueue("redirect", name, backend=backend)
        processes.wait_for(lambda: len(processes.starts()) == len(runs))
    beside = run_to_end(processes, backend, "look_around")
    for name, run in runs.items():  # the order that leaves a closed file in sys.stdout
        (tmp_path / f"{name}.go").touch()
        processes.wait_for_status(run, "succeeded")
    after = run_to_end(processes, backend, "look_around")
    child = run_to_end(processes, "isolated", "look_around")

    for run in (beside, after, child):
        assert (run.status, run.output) == ("succeeded", UNHARMED.ends[backend].output)
    assert [(tmp_path / f"{name}.out").read_text() for name in runs] == ["first\n", "second\n"]
    assert beat.output.count("still printing") == 3
    assert ("Job redirect replaced sys.stdout, which" in beat.output) == (backend == "thread")


@pytest.mark.parametrize(
    ("job", "how", "backend"),
    [
        ("block", "executor", "thread"),
        ("block", "executor", "process"),
        ("block", "leftover", "isolated"),
        ("block_async", "sleep", "thread"),
        ("block_async", "to_thread", "thread"),
        ("block_async", "to_thread", "asyncio"),
    ],
)
def test_a_job_that_is_recorded_as_lost_has_gone_with_its_node(processes, job, how, backend):
    run = enqueue(job, how, backend=backend)
    beat = processes.runbeat(settings=AWKWARD, periodic={"SHUTDOWN_GRACE": 0.1})
    [start] = processes.wait_for(processes.starts)
    assert beat.stop() == 0
    assert processes.wait_for_status(run, "lost").reason == "Its node shut down before it ended."
    assert not psutil.pid_exists(start["pid"])


def test_a_thread_that_a_finished_job_left_behind_does_not_keep_the_node(processes):
    beat = processes.runbeat(settings=AWKWARD)
    processes.wait_for_status(enqueue("block", "leftover"), "succeeded")
    assert beat.stop() == 0
