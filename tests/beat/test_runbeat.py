"""`manage.py runbeat` as a real process."""

import os
import random
import signal
import time
from datetime import timedelta

import psutil
import pytest
from django.db import connection
from django.utils import timezone

from django_periodic.models import Entry, Node, Run
from tests.project import jobs
from tests.support.processes import database_settings

DECLARED = {"SCHEDULE": {"tick": {"job": "note", "schedule": "every 200ms"}}}
NO_DATABASE = {"DATABASES": {}}


def soon(seconds):
    return f"at {(timezone.now() + timedelta(seconds=seconds)).isoformat()}"


def test_it_prints_a_banner_runs_on_the_grid_and_logs_a_line_a_run(processes):
    Entry.objects.create(
        name="slow", job="sleep", args=[0.4], schedule="every 300ms", overlap="allow"
    )
    beat = processes.runbeat()
    processes.wait_for(lambda: len(processes.starts()) >= 6)
    assert beat.stop() == 0

    starts = processes.starts()
    assert all(start["at"] >= start["scheduled_for"] for start in starts)
    assert all(round(start["scheduled_for"] * 1000) % 300 == 0 for start in starts)
    assert Run.objects.filter(status="succeeded").count() == len(starts)
    assert beat.output.count("slow succeeded in") == len(starts)
    assert "DatabaseScheduler" in beat.output
    assert ('"transaction_mode": "IMMEDIATE"' in beat.output) == (connection.vendor == "sqlite")
    assert Entry.objects.get().run_count == len(starts)
    assert not Node.objects.exists()


def test_a_run_is_not_repeated_after_sigkill_and_a_restart(processes):
    beat = processes.runbeat()
    Entry.objects.create(name="once", job="note", schedule=soon(1))
    processes.wait_for(lambda: processes.starts("once"))
    beat.kill()
    beat.wait()

    processes.runbeat(periodic=DECLARED)
    processes.wait_for(lambda: Run.objects.get(entry_name="once").is_finished)
    processes.wait_for(lambda: len(processes.starts("tick")) >= 3)
    assert len(processes.starts("once")) == 1


def test_a_run_cut_off_by_sigkill_is_lost_and_later_slots_run(processes):
    Entry.objects.create(name="long", job="sleep", args=[60], schedule="every 500ms")
    beat = processes.runbeat()
    [first] = processes.wait_for(processes.starts)
    beat.kill()

    processes.runbeat()
    run = processes.wait_for_status(Run.objects.get(pk=first["run"]), "lost")
    assert f":{beat.pid}, stopped answering" in run.reason
    processes.wait_for(lambda: len(processes.starts()) == 2)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_the_group_lets_running_jobs_finish(processes, number):
    beat = processes.runbeat()
    for backend in ("thread", "process"):
        Entry.objects.create(
            name=backend, job="sleep", args=[1.5], schedule="@yearly", backend=backend
        )
    Entry.objects.get(name="process").run_now()
    processes.wait_for(processes.starts)
    Entry.objects.get(name="thread").run_now()
    processes.wait_for(lambda: processes.starts("thread"))
    os.killpg(beat.pid, number)
    beat.wait_for_output("Waiting for")
    late = Entry.objects.get(name="thread").run_now()

    assert beat.wait(40) == 0
    assert [run.status for run in Run.objects.order_by("id")] == [
        "succeeded",
        "succeeded",
        "pending",
    ]
    assert late.pk not in {start["run"] for start in processes.starts()}


@pytest.mark.parametrize("backend", ["thread", "process"])
def test_jobs_that_outlast_the_grace_are_recorded_as_lost(processes, backend):
    run = Entry.objects.create(name="e", job="spin", schedule="@yearly", backend=backend).run_now()
    beat = processes.runbeat(periodic={"SHUTDOWN_GRACE": 0.2})
    processes.wait_for(processes.starts)
    assert beat.stop() == 0
    run.refresh_from_db()
    assert (run.status, run.reason) == ("lost", "Its node shut down before it ended.")


def test_a_second_signal_exits_at_once(processes):
    Entry.objects.create(name="e", job="sleep", args=[600], schedule="@yearly").run_now()
    beat = processes.runbeat(periodic={"SHUTDOWN_GRACE": 600})
    processes.wait_for(processes.starts)
    beat.terminate()
    beat.wait_for_output("Waiting for 1 running")
    assert beat.stop() == 128 + signal.SIGTERM


@pytest.mark.slow
def test_sigterm_at_random_moments_always_exits_cleanly(processes):
    for n in range(10):
        Entry.objects.create(name=f"e{n}", job="sleep", args=[n / 50], schedule="every 100ms")
    moments = random.Random(0)
    for _ in range(int(os.environ.get("TEST_SIGTERMS", 4))):
        beat = processes.runbeat()
        time.sleep(moments.uniform(0, 0.4))
        assert beat.stop() == 0
        assert not Run.objects.filter(status__in=["running", "lost", "failed"]).exists()
    started = sorted(start["run"] for start in processes.starts())
    assert started == sorted(Run.objects.filter(status="succeeded").values_list("id", flat=True))


def test_once_runs_what_is_due_waits_for_it_and_exits(processes):
    Entry.objects.create(name="fast", job="sleep", args=[0.3], schedule="every 100ms")
    Entry.objects.create(name="rare", job="note", schedule="@yearly", backend="process").run_now()
    assert processes.manage("runbeat", "--once").wait(40) == 0
    finished = Run.objects.exclude(status="skipped").values_list("entry_name", "status")
    assert sorted(finished) == [("fast", "succeeded"), ("rare", "succeeded")]


def test_unmigrated_tables_are_explained(processes, tmp_path):
    empty = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "empty.sqlite3")}
    beat = processes.manage("runbeat", settings={"DATABASES": {"default": empty}})
    assert beat.wait(40) == 1
    assert 'Run "manage.py migrate"' in beat.output
    assert "Traceback" not in beat.output


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-c", "0"], "--concurrency is '0': it must be a whole number"),
        (["--autoscale", "2,8"], "the larger number first"),
        (["--max-interval", "soon"], "--max-interval is 'soon'"),
        (["-S", "shelf"], 'Did you mean "shelve"?'),
        (["-S", "json.JSONDecoder"], "is not a subclass"),
        (["-l", "loud"], "--loglevel is 'loud'"),
        (["-f", "/no/such/folder/log"], "Cannot open the log file"),
    ],
)
def test_a_bad_flag_is_named(flags, message):
    from django.core.management import CommandError, call_command

    with pytest.raises(CommandError) as error:
        call_command("runbeat", *flags)
    assert message in str(error.value)


def test_a_flag_beats_the_environment_which_beats_settings(processes):
    beat = processes.runbeat(
        "-c3",
        periodic={"CONCURRENCY": 1, "MAX_INTERVAL": 0.1},
        env={"PERIODIC_CONCURRENCY": "2", "PERIODIC_MAX_INTERVAL": "300ms"},
    )
    assert "up to 3 threads" in beat.output
    assert "every 0.3s" in beat.output


def test_logfile_and_pidfile(processes, tmp_path):
    log, pidfile = tmp_path / "beat.log", tmp_path / "beat.pid"
    beat = processes.manage("runbeat", "-f", log, "--pidfile", pidfile, periodic=DECLARED)
    processes.wait_for(lambda: log.exists() and "tick succeeded" in log.read_text())
    assert pidfile.read_text() == f"{beat.pid}\n"
    assert psutil.Process(beat.pid).cmdline()[0].startswith("django_periodic:")

    second = processes.manage("runbeat", "--pidfile", pidfile)
    assert second.wait(40) == 1
    assert f"Another scheduler (process {beat.pid})" in second.output
    assert beat.stop() == 0
    assert "succeeded" not in beat.output
    assert not pidfile.exists()


def test_the_shelve_scheduler_needs_no_database_and_survives_sigkill(processes):
    once = {"once": {"job": "note", "schedule": soon(4)}}
    options = {"periodic": {"SCHEDULE": DECLARED["SCHEDULE"] | once}, "settings": NO_DATABASE}
    beat = processes.runbeat("-S", "shelve", "-s", "state", **options)
    second = processes.manage("runbeat", "-S", "shelve", "-s", "state", **options)
    assert second.wait(40) == 1
    assert "is using the schedule file" in second.output
    processes.wait_for(lambda: processes.starts("once"))
    beat.kill()
    beat.wait()

    before = len(processes.starts())
    beat = processes.runbeat("-S", "shelve", "-s", "state", **options)
    processes.wait_for(lambda: len(processes.starts()) > before + 2)
    slots = [(start["entry"], start["scheduled_for"]) for start in processes.starts()]
    assert len(slots) == len(set(slots))
    assert "cannot be read" not in beat.output


SUBCLASS = """
from django_periodic import beat

class Mine(beat.{base}):
    def apply_entry(self, entry):
        print("applying", entry.name)
        super().apply_entry(entry)

    def sync(self):
        print("my sync")
        super().sync()
"""


@pytest.mark.parametrize(
    ("base", "choice"), [("Scheduler", "mine.Mine"), ("DatabaseScheduler", "own")]
)
def test_a_subclass_chosen_by_path_or_entry_point_gets_its_hooks_called(
    processes, tmp_path, base, choice
):
    (tmp_path / "mine.py").write_text(SUBCLASS.format(base=base))
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[django_periodic.schedulers]\nown = mine:Mine\n")
    beat = processes.runbeat("-S", choice, periodic=DECLARED)
    beat.wait_for_output("applying tick")
    beat.wait_for_output("my sync")
    processes.wait_for(processes.starts)
    syncs = beat.output.count("my sync")
    assert beat.stop() == 0
    assert beat.output.count("my sync") > syncs


HOST = """
import signal, sys, time, django
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it for background jobs
django.setup()
from django_periodic import signals
from django_periodic.beat import EmbeddedService

signals.beat_init.connect(lambda sender, **_: print("init", type(sender).__name__), weak=False)
signals.beat_embedded_init.connect(lambda **_: print("embedded"), weak=False)

if __name__ == "__main__":
    service = EmbeddedService(thread=sys.argv[1] == "thread")
    service.start()
    try:
        time.sleep(600)
    except KeyboardInterrupt:
        service.stop()
        print("alive after stop:", service.is_alive())
"""


@pytest.mark.parametrize("mode", ["thread", "process"])
def test_the_loop_runs_inside_a_host_program(processes, tmp_path, mode):
    (tmp_path / "host.py").write_text(HOST)
    host = processes.python("host.py", mode, periodic=DECLARED)
    start, *_ = processes.wait_for(processes.starts)
    assert (start["pid"] == host.pid) == (mode == "thread")
    host.send_signal(signal.SIGINT)
    assert host.wait(40) == 0
    assert host.output.splitlines()[:2] == ["init Service", "embedded"]
    assert "alive after stop: False" in host.output
    assert not Node.objects.exists()


def test_an_embedded_process_stops_when_its_host_is_killed(processes, tmp_path):
    (tmp_path / "host.py").write_text(HOST)
    host = processes.python("host.py", "process", periodic=DECLARED)
    start, *_ = processes.wait_for(processes.starts)
    assert "django_periodic: beat" in " ".join(psutil.Process(start["pid"]).cmdline())
    host.kill()
    processes.wait_for(lambda: not Node.objects.exists())


def test_importing_and_checking_start_nothing_and_query_nothing(processes):
    unreachable = database_settings(NAME="/no/such/database", PORT=1)
    script = (
        "import threading, django; django.setup(); import django_periodic.beat;"
        "from django.core.management import call_command; from django.db import connection;"
        "call_command('check', tags=['django_periodic']);"
        "print(threading.active_count(), connection.connection)"
    )
    check = processes.python(
        "-c", script, settings={"DATABASES": {"default": unreachable}}, periodic=DECLARED
    )
    assert check.wait(40) == 0
    assert check.output.splitlines()[-1] == "1 None"


def test_a_fork_of_the_host_exits_without_stopping_the_embedded_service(processes, tmp_path):
    forking = (
        "    import os\n    print(os.waitpid(os.fork() or sys.exit(), 0)[1], 'forked')\n    try:"
    )
    (tmp_path / "host.py").write_text(HOST.replace("    try:", forking))
    host = processes.python("host.py", "process", periodic=DECLARED)
    host.wait_for_output("0 forked")
    processes.wait_for(lambda: len(processes.starts()) >= 2)


def test_once_from_a_test_runs_process_jobs_on_the_test_database(processes):
    script = (
        "import django, sys; django.setup(); from django.db import connection;"
        "connection.settings_dict['NAME'] = sys.argv[1];"
        "from django.core.management import call_command; call_command('runbeat', once=True)"
    )
    run = jobs.async_query.using(backend="process").enqueue()
    elsewhere = {"DATABASES": {"default": database_settings(NAME="not_the_test_database")}}
    assert (
        processes.python("-c", script, database_settings()["NAME"], settings=elsewhere).wait(40)
        == 0
    )
    run.refresh_from_db()
    assert (run.status, run.result) == ("succeeded", 0)


def test_what_only_the_urlconf_imports_is_declared_even_without_checks(processes, tmp_path):
    (tmp_path / "urls.py").write_text(
        "from django_periodic import periodic\nfrom tests.project.jobs import note\n"
        "periodic('every 200ms')(note)\nurlpatterns = []\n"
    )
    processes.runbeat("--skip-checks", settings={"ROOT_URLCONF": "urls"})
    processes.wait_for(processes.starts)
