"""A Celery app, for processes that are given a broker in TEST_BROKER_URL."""

import os
import time

from celery import Celery
from celery.exceptions import Reject

app = Celery("tests", broker=os.environ.get("TEST_BROKER_URL", "memory://"), set_as_current=False)
app.conf.update(
    task_default_queue=os.environ.get("TEST_QUEUE", "celery"),
    result_backend=os.environ.get("TEST_RESULT_BACKEND"),
    worker_enable_remote_control=False,
)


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
