"""A Celery app, for processes that are given a broker in TEST_BROKER_URL."""

import contextlib
import json
import os
import sys
import time

from celery import Celery
from celery.exceptions import Ignore, Reject

from django_periodic import current_run

app = Celery("tests", broker=os.environ.get("TEST_BROKER_URL", "memory://"), set_as_current=False)
app.conf.update(
    task_default_queue=os.environ.get("TEST_QUEUE", "celery"),
    result_backend=os.environ.get("TEST_RESULT_BACKEND"),
    worker_enable_remote_control=False,
)
app.conf.update(json.loads(os.environ.get("TEST_CELERY", "{}")))


@app.task(name="celery_echo", bind=True, shared=False)
def echo(self, *args, **kwargs):
    from tests.project.jobs import witness

    witness()
    print("echoing")
    delivery = self.request.delivery_info
    return {
        "args": args,
        "kwargs": kwargs,
        "headers": self.request.headers,
        "routing_key": delivery["routing_key"],
        "priority": delivery["priority"],
        "expires": str(self.request.expires),
    }


@app.task(name="celery_fail", shared=False)
def fail():
    raise RuntimeError("remote boom")


@app.task(name="celery_retry", bind=True, shared=False)
def retry(self):
    if not self.request.retries:
        raise self.retry(countdown=0)
    return "second time"


@app.task(name="celery_hang", shared=False)
def hang():
    time.sleep(600)


@app.task(name="celery_reject", shared=False)
def reject():
    raise Reject("no", requeue=False)


@app.task(name="celery_end", bind=True, shared=False)
def end(self, how):
    """Come to one of the endings that Celery knows."""
    from tests.project.jobs import witness

    witness()
    is_first_delivery = not self.request.delivery_info.get("redelivered")
    if how == "hang" and is_first_delivery:
        time.sleep(600)
    elif how == "crash" and is_first_delivery:
        os._exit(7)
    elif how == "requeue" and is_first_delivery:
        raise Reject("later", requeue=True)
    elif how == "ignore the soft limit":
        while True:
            with contextlib.suppress(Exception):
                time.sleep(600)
    elif how == "exit":
        sys.exit(0)
    elif how == "ignore":
        raise Ignore
    elif how == "replace":
        return self.replace(retry.si())
    elif how == "retry":
        raise self.retry(countdown=2)
    return "done"


def nothing():
    pass


if os.environ.get("TEST_SINGLETON"):
    from celery_singleton import Singleton

    app.task(name="celery_single", base=Singleton, shared=False)(nothing)
if os.environ.get("TEST_NEWER_CODE"):
    app.task(name="celery_newer", shared=False)(nothing)


@app.task(name="celery_describe")
def describe(*args):
    current_run().progress(len(args))
    return repr(args)
