"""Shared by the Celery adapters. A dispatch is after_task_publish; no worker runs."""

import os

from tests.benchmarks import probe

TASK = "bench.job"


def make_app(**conf):
    from celery import Celery

    # The variable takes precedence over any configuration, so it is the one to set.
    os.environ["CELERY_BROKER_URL"] = url = os.environ["BENCH_REDIS_URL"]
    app = Celery("bench", broker=url)
    app.conf.update(timezone="UTC", task_default_queue=os.environ["BENCH_ID"], **conf)
    return app


def record_publishing():
    from celery.signals import after_task_publish

    @after_task_publish.connect(weak=False)
    def published(sender, body, **kwargs):
        if sender == TASK:
            probe.dispatched(body[0][0])


def run_beat(app, scheduler):
    record_publishing()
    app.start(["beat", "--scheduler", scheduler, "--loglevel", "WARNING"])
