"""Many entries leave the database as a file, and come back."""

import subprocess
import sys
import time
from pathlib import Path

from tests.benchmarks.trial import NoResultError

# The child reads its own peak, since the one that `wait4` reports is never below its parent's.
_MANAGE = """
from django.core.management import execute_from_command_line
execute_from_command_line()
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
_DELETE = "from django_periodic.models import Entry; Entry.objects.all().delete()"


def transfer(trial, n):
    """The time and peak memory of exporting n entries, deleting them and importing them again."""
    figures = _measure(trial, "export", "periodic", "export", "-o", "export.json")
    figures["file_mb"] = Path(trial.env["BENCH_DIR"], "export.json").stat().st_size / 2**20
    figures |= _measure(trial, "delete", "shell", "-c", _DELETE)
    _expect_entries(trial, 0)
    try:
        figures |= _measure(trial, "import", "periodic", "import", "json", "export.json")
    except NoResultError as error:  # the released version refuses a file of over 100 MB
        return figures | {"no_result": str(error)}
    _expect_entries(trial, n)
    return figures


def _measure(trial, name, *arguments):
    """Run a management command in a process of its own. The time includes its start-up."""
    command, began = [sys.executable, "-c", _MANAGE, *arguments], time.monotonic()
    done = subprocess.run(
        command, cwd=trial.env["BENCH_DIR"], env=trial.env, capture_output=True, text=True
    )
    if done.returncode:
        raise NoResultError(f"{name} ended with {done.returncode}: {done.stderr.strip()[-200:]}")
    peak_kb = int(done.stdout.split()[-1])
    return {f"{name}_s": time.monotonic() - began, f"{name}_mb": peak_kb / 1024}


def _expect_entries(trial, count):
    if (found := trial.database.query("SELECT COUNT(*) FROM django_periodic_entry")[0][0]) != count:
        raise NoResultError(f"{found} entries are stored, not {count}")
