"""Each function is the job of its name, and also `<name>_async` for the asyncio backend."""

import asyncio
import contextlib
import ctypes
import functools
import gc
import inspect
import io
import logging
import logging.config
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from asgiref.sync import sync_to_async
from django.contrib.auth.models import Group
from django.db import connection, transaction

from django_periodic import current_run, job
from tests.backends.awkward import dated  # noqa: F401
from tests.project.jobs import witness

logger = logging.getLogger(__name__)


def awkward(function, *, queries=False):
    async def on_the_loop(*args):
        result = await sync_to_async(function)(*args) if queries else function(*args)
        return await result if inspect.isawaitable(result) else result

    job(name=f"{function.__name__}_async")(on_the_loop)
    return job(name=function.__name__)(function)


awkward_with_queries = functools.partial(awkward, queries=True)


def wait_for_file(name):
    while not Path(name).exists():
        time.sleep(0.01)


@awkward
def use_a_pool():
    with multiprocessing.get_context("fork").Pool(4) as pool:
        pool.map_async(time.sleep, [600] * 3)  # so that leaving the block has to terminate them
        return pool.map(abs, [-1, -2])


@awkward
def fork(how):
    if (pid := os.fork()) == 0:
        if how == "wait":
            time.sleep(600)
        return sys.exit(5) if how == "exit" else 1 / 0 if how == "raise" else None
    if how == "wait":
        os.kill(pid, signal.SIGTERM)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@awkward
def write_everywhere():
    print("python")
    subprocess.run(["sh", "-c", "echo shell; echo shell error >&2"], check=True)
    ctypes.CDLL(None).puts(b"libc")
    (helper := threading.Thread(target=print, args=["own thread"])).start()
    helper.join()
    logger.warning("logged")


@awkward
def change_directory():
    os.chdir("/")


@awkward
def replace_stdout(how):
    if how == "wrap":
        sys.stdout = io.TextIOWrapper(sys.stdout.buffer)
    elif how == "reopen":
        sys.stdout = os.fdopen(sys.stdout.fileno(), "w", 1)
    else:
        sys.stdout = io.TextIOWrapper(sys.stdout.detach())
        sys.stderr = io.TextIOWrapper(sys.stderr.detach())
    print("rewrapped")


@awkward
def look_around():
    """Report what the jobs before it may have left changed."""
    gc.collect()
    print("still printing", flush=True)
    logger.warning("still logging")
    subprocess.run(["true"], stdout=sys.stdout, check=True)
    assert os.path.sameopenfile(1, 2), "a standard descriptor has been closed or reused"
    return {
        "is_at_home": Path("starts.jsonl").exists(),
        "root_handlers": len(logging.root.handlers),
        "gc_threshold": gc.isenabled() and gc.get_threshold()[0],
    }


@awkward
def handle_a_signal():
    signal.signal(signal.SIGALRM, lambda *_: None)


@awkward
def get_the_event_loop():
    return asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, "ran"))


@awkward
def run_the_reactor():
    from twisted.internet import reactor

    reactor.callLater(0, reactor.stop)
    reactor.run(installSignalHandlers=threading.current_thread() is threading.main_thread())


@awkward
def prompt():
    input("Are you sure? ")


@awkward
def configure_logging():
    logging.config.dictConfig({"version": 1})


@awkward
def log_to_a_file(name):
    logging.basicConfig(filename=name, format="%(message)s")
    logger.warning("into the file")
    return Path(name).read_text().count("into the file")


@awkward
def log_to_the_root():
    logging.warning("said once")


@awkward
def log_through_a_handler():
    (own := logging.getLogger("own")).handlers = [logging.StreamHandler()]
    own.warning("told once")


class Garbage:
    pass


@awkward
def drop_a_cycle(fails):
    """Drop a cycle that has grown too old for the collector's frequent passes."""
    garbage = Garbage()
    garbage.itself, garbage.payload = garbage, bytearray(5_000_000)
    weakref.finalize(garbage, Path(f"freed-{current_run().id}").touch)
    gc.collect()
    assert not fails


@awkward_with_queries
def lose_the_connection():
    """Query, and have the connection die once the run has ended."""
    count = Group.objects.count()
    if connection.vendor == "sqlite":
        return count
    is_postgresql = connection.vendor == "postgresql"
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()" if is_postgresql else "SELECT CONNECTION_ID()")
        witness(connection=cursor.fetchone()[0])
    return count


@awkward_with_queries
def query_from_threads():
    with ThreadPoolExecutor(10) as threads:
        return sum(threads.map(lambda _: Group.objects.count(), range(10)))


@awkward_with_queries
def leave_atomic_open():
    transaction.atomic().__enter__()
    Group.objects.create(name="rolled back")


@awkward_with_queries
def leave_autocommit_off():
    transaction.set_autocommit(False)
    Group.objects.count()


class Exiting:
    def __repr__(self):
        sys.exit(1)


@awkward
def return_a_bad_repr():
    return Exiting()


@functools.cache
def shared_client():
    import httpx

    return httpx.AsyncClient(trust_env=False)


@awkward
async def use_a_shared_client(url):
    return (await shared_client().get(url)).status_code


@job(name="linger_elsewhere")
def linger_elsewhere():
    os.chdir("/")
    os.environ["LEAKED"] = "1"
    witness()
    time.sleep(600)


@job(name="where")
def where():
    return [Path("starts.jsonl").exists(), os.environ.get("LEAKED")]


@awkward
def redirect(name):
    with Path(f"{name}.out").open("w") as file, contextlib.redirect_stdout(file):
        print(name)
        witness()
        wait_for_file(f"{name}.go")


@job(name="block")
def block(how):
    witness()
    if how == "executor":
        with ThreadPoolExecutor(1) as threads:
            threads.submit(time.sleep, 600).result()
    elif how == "leftover":
        threading.Thread(target=time.sleep, args=[600], daemon=False).start()


@job(name="block_async")
async def block_async(how):
    witness()
    await (asyncio.to_thread(time.sleep, 600) if how == "to_thread" else asyncio.sleep(600))
