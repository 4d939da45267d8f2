"""Jobs that log their own starts, as evidence apart from the scheduler's tables."""

import json
import os
import time
from pathlib import Path

from django_periodic import current_run, job


def witness(**extra):
    run = current_run()
    line = {
        "at": time.time(),
        "release": os.environ["TEST_RELEASE"],
        "run": run.id,
        "entry": run.entry_name,
        "job": run.job,
        "args": run.args,
        "kwargs": run.kwargs,
        "trigger": run.trigger,
        "scheduled_for": run.scheduled_for.timestamp(),
        "attempt": run.attempt,
        **extra,
    }
    with Path(os.environ["TEST_LOG"]).open("a") as log:
        log.write(json.dumps(line) + "\n")


@job(name="note")
def note(*args, **kwargs):
    witness()


@job(name="add")
def add(a, b=0):
    witness()
    print(f"adding {a} and {b} \N{SNOWMAN}")
    return {"sum": a + b}


@job(name="fail_until")
def fail_until(attempt):
    witness()
    if current_run().attempt < attempt:
        raise RuntimeError("not yet")


@job(name="hold")
def hold(*args):
    """Keep running for as long as the file "hold" exists."""
    flag = Path(os.environ["TEST_LOG"]).with_name("hold")
    witness(is_held=flag.exists())
    while flag.exists() and not current_run().cancelled:
        time.sleep(0.02)


@job(name="five_a_second", rate_limit="5/s")
def five_a_second(number):
    witness()


@job(name="one_a_day", rate_limit="1/d")
def one_a_day(number):
    witness()


def _exclusive(name):
    @job(name=name)
    def exclusive(*args, **kwargs):
        witness()

    return exclusive


#: A node leaves alone a job that only another node knows, so these pick the node for a run.
exclusive = {name: _exclusive(name) for name in os.environ["TEST_EXCLUSIVE_JOBS"].split()}
