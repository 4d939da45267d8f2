"""Jobs for the tests of the asyncio and isolated backends."""

import asyncio
import atexit
import contextvars
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from asgiref.sync import sync_to_async
from django.contrib.auth.models import Group
from django.db import connection, connections
from django.dispatch import receiver

from django_periodic import current_run, job, signals
from django_periodic.core.discovery import tasks_package
from tests.project.jobs import witness

tenant = contextvars.ContextVar("tenant", default=None)

if os.environ.get("TEST_RECEIVERS"):

    @receiver(signals.run_started)
    def enter_tenant(run, **kwargs):
        Group.objects.count()  # a receiver may query, whatever the backend
        tenant.set(run.id)

    @receiver(signals.run_finished)
    def leave_tenant(run, status, **kwargs):
        print(status, tenant.get() == run.id)


used_connections = []


def query():
    Group.objects.count()
    used_connections.append(connections["default"])
    return id(connection.connection)


@job(name="count_open")
async def count_open():
    return [len(used_connections), sum(bool(each.connection) for each in used_connections)]


@job(name="meet")
async def meet(queries=False):
    """Print before and after all the other runs have begun."""
    print("hello from", current_run().id)
    own = await sync_to_async(query)() if queries else None
    witness(loop=id(asyncio.get_running_loop()), connection=own)
    while not Path("go").exists():
        await asyncio.sleep(0.1)
    await asyncio.create_task(say_goodbye())
    return tenant.get()


async def say_goodbye():
    print("goodbye from", current_run().id)


@job(name="linger")
async def linger(ignored_cancellations=0):
    witness()
    try:
        for _ in range(ignored_cancellations):
            try:
                await asyncio.sleep(600)
            except asyncio.CancelledError:
                print("ignoring")
        await asyncio.sleep(600)
    finally:
        await asyncio.sleep(0)
        print("cleaned up")


@job(name="wait_in_a_thread")
async def wait_in_a_thread():
    def wait():
        Group.objects.count()
        witness()
        while not Path("go").exists():
            time.sleep(0.01)

    await asyncio.to_thread(wait)


@job(name="is_connected_in_a_thread")
async def is_connected_in_a_thread():
    return await asyncio.to_thread(lambda: connection.connection is not None)


@job(name="fork_in_a_task")
async def fork_in_a_task(how):
    async def fork():
        if pid := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        return sys.exit(4) if how == "exit" else None

    async def bystander():
        witness()

    return (await asyncio.gather(fork(), bystander(), return_exceptions=True))[0]


@job(name="hog_the_loop")
async def hog_the_loop():
    async def hog():
        while not Path("go").exists():
            time.sleep(0.01)

    await asyncio.create_task(hog())


@job(name="upset_the_loop")
async def upset_the_loop(how):
    async def leave():
        sys.exit(3)

    if how == "stop":
        asyncio.get_running_loop().stop()
    else:
        await (leave() if how == "exit" else asyncio.create_task(leave()))


@tasks_package().task
async def halve(number):
    await asyncio.sleep(0)
    return number / 2


@job(name="outlive")
def outlive(how):
    """Go on, in one way or another, after the function has returned."""
    witness()
    if how == "thread":
        threading.Timer(0.2, print, ["from the thread"]).start()
    elif how == "atexit":
        atexit.register(print, "at exit")
    elif how == "crash at exit":
        atexit.register(os._exit, 9)
    elif how == "killed":
        os.kill(os.getpid(), 9)
    elif how == "flood":
        while True:
            print("x" * 1000)
    elif how == "exec":
        os.execvp("sh", ["sh", "-c", "sleep 0.2; echo replaced"])
    elif how == "background":
        wait = "until [ -e go ]; do sleep 0.05; done; echo late; touch survived"
        subprocess.Popen(["sh", "-c", wait])


@job(name="list_modules")
def list_modules():
    return [name for name in sys.modules if name.startswith("tests.backends.awkward.")]
