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
from django.db import connection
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


@job(name="meet")
async def meet(queries=False):
    """Print before and after all the other runs have begun."""
    print("hello from", current_run().id)
    own = (
        await sync_to_async(lambda: Group.objects.count() + id(connection.connection))()
        if queries
        else None
    )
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
    elif how == "exec":
        os.execvp("sh", ["sh", "-c", "sleep 0.2; echo replaced"])
    elif how == "background":
        wait = "until [ -e go ]; do sleep 0.05; done; echo late; touch survived"
        subprocess.Popen(["sh", "-c", wait])


@job(name="list_modules")
def list_modules():
    return [name for name in sys.modules if name.startswith("tests.backends.awkward.")]
