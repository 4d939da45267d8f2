"""The jobs that tests schedule. None is declared periodic, so each test starts with no entries."""

import asyncio
import json
import logging
import os
import signal
import subprocess
import sys
import time
from decimal import Decimal
from pathlib import Path

from django.contrib.auth.models import Group

from django_periodic import Skip, current_run, job

logger = logging.getLogger(__name__)


def witness(**extra):
    """Note this start in the file named by TEST_LOG: evidence apart from our own tables."""
    if path := os.environ.get("TEST_LOG"):
        run = current_run()
        line = {
            "at": time.time(),
            "run": run.id,
            "entry": run.entry_name,
            "job": run.job,
            "scheduled_for": run.scheduled_for.timestamp(),
            "attempt": run.attempt,
            "pid": os.getpid(),
            **extra,
        }
        with Path(path).open("a") as log:
            log.write(json.dumps(line) + "\n")


@job(name="note")
def note(*args, **kwargs):
    """Do nothing, with any arguments."""
    witness()


@job(name="add")
def add(a: int, b: int = 0):
    """Add two numbers."""
    witness()
    print(f"adding {a} and {b}")
    return a + b


@job(name="fail")
def fail(message="boom"):
    """Raise an error."""
    witness()
    raise RuntimeError(message)


@job(name="fail_until", retries=3, retry_delay="100ms")
def fail_until(attempt):
    witness()
    if current_run().attempt < attempt:
        raise RuntimeError("not yet")


#: The keys for which the job below fails, for tests in one process.
bad_keys = set()


@job(name="fail_for")
def fail_for(key):
    if key in bad_keys:
        raise RuntimeError(f"<b>no {key}</b>")


@job(name="grow", retries=3, retry_delay="100ms")
def grow(items):
    items.append(0)
    raise RuntimeError("grown")


#: What the job below calls, for tests in one process.
functions = []


@job(name="call_function")
def call_function(number):
    return functions[number]()


@job(name="sleep")
def sleep(seconds):
    """Sleep, and stop early when asked to."""
    witness()
    end = time.monotonic() + seconds
    while time.monotonic() < end and not current_run().cancelled:
        time.sleep(0.01)


@job(name="work")
def work(tenant, seconds):
    """Note both the start and the end."""
    witness(tenant=tenant, claimed=current_run()._record.started_at.timestamp())
    time.sleep(seconds)
    witness(ended=True)


@job(name="limited", rate_limit="5/s")
def limited():
    witness()


@job(name="spin")
def spin(deaf=False, spawn=False):
    """Loop for ever; `deaf` ignores the request to stop, `spawn` first starts two processes."""
    if deaf:
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    spawned = [
        subprocess.Popen(["sleep", "120"], start_new_session=detached).pid
        for detached in ((False, True) if spawn else ())
    ]
    print("spinning")
    witness(spawned=spawned)
    while True:
        pass


@job(name="crash")
def crash():
    witness()
    os._exit(7)


@job(name="chatter")
def chatter(text, times=1):
    for _ in range(times):
        print(text)
    print(f"{text} on stderr", file=sys.stderr)
    logger.warning("%s in the log", text)


@job(name="misbehave")
def misbehave(how):
    if how == "exit":
        sys.exit(3)
    if how == "exit zero":
        sys.exit(0)
    if how == "nul":
        print("a\0b\udc80")
        raise ValueError("c\0d")
    return {"set": {1}, "nan": float("nan"), "nul text": "a\0b", "huge": "x" * 100_000}[how]


@job(name="async_query")
async def async_query():
    await asyncio.sleep(0)
    print(f"attempt {current_run().attempt}")
    return await Group.objects.acount()


@job(name="clash")
def clash():
    Group.objects.bulk_create([Group(name="same"), Group(name="same")])


@job(name="await_cancellation")
async def await_cancellation():
    while not current_run().cancelled:
        await asyncio.sleep(0.02)


@job(name="describe_arguments")
def describe_arguments(*args, **kwargs):
    return repr((args, kwargs))


@job(name="describe_run")
def describe_run():
    run = current_run()
    return [at and at.isoformat() for at in (run.previous_occurrence, run.last_success)]


@job(name="skip")
def skip(reason="no new files"):
    raise Skip(reason)


@job(name="pages")
async def pages(gate):
    """Report a first page, and go on to the second once the file `gate` exists."""
    run = current_run()
    if run.cursor:
        return f"went on from {run.cursor!r}"
    print("page 1")
    run.progress(1, 4, "pages")
    run.checkpoint({"price": Decimal("1.10")})
    while not Path(gate).exists():
        await asyncio.sleep(0.02)
    print("page 2")
    run.progress(2, 4, "pages")
    while True:
        run.checkpoint({"price": Decimal("2.20")})
        await asyncio.sleep(0.02)


@job(name="walk_groups", retries=1, retry_delay=0)
def walk_groups(path):
    """Write each group's key to a file. It dawdles for as long as the file `slow` exists."""
    with Path(path).open("a", buffering=1) as log:
        for group in current_run().iterate(Group.objects.all()):
            log.write(f"{current_run().id} {group.pk}\n")
            if Path(path).with_name("slow").exists():
                time.sleep(0.002)
