"""celery-redbeat, default settings (sleeps up to 300 s, lock expires after 1500 s)."""

import json
import os

from tests.benchmarks.population import entries_of

from . import _celery

USES_REDIS = True
STORES_IN_DATABASE = False
UNSUPPORTED = {"dbkill_idle", "dbkill_busy"}


def settings():
    return {}


def _app(**conf):
    return _celery.make_app(
        redbeat_redis_url=os.environ["BENCH_REDIS_URL"],
        redbeat_key_prefix=os.environ["BENCH_ID"] + ":",
        **conf,
    )


def seed(groups):
    """Write, in one pipeline, the state that entries have after a normal run."""
    from celery.schedules import schedule
    from redbeat.decoder import RedBeatJSONEncoder
    from redbeat.schedulers import ensure_conf, get_redis

    app = _app()
    conf, encode = ensure_conf(app), RedBeatJSONEncoder
    pipe = get_redis(app).pipeline(transaction=False)
    for e in entries_of(groups):
        key = conf.key_prefix + e.name
        definition = {
            "name": e.name,
            "task": _celery.TASK,
            "args": [e.name],
            "schedule": schedule(e.every),
        }
        pipe.hset(key, "definition", json.dumps(definition, cls=encode))
        pipe.hset(key, "meta", json.dumps({"last_run_at": e.last_run}, cls=encode))
        pipe.zadd(conf.schedule_key, {key: int(e.due.timestamp())})
    pipe.execute()


def add(entry):
    from redbeat import RedBeatSchedulerEntry

    RedBeatSchedulerEntry(
        entry.name, _celery.TASK, entry.every, [entry.name], last_run_at=entry.last_run, app=_app()
    ).save()


def run(**conf):
    import redbeat  # noqa: F401  (connects the signal handler that takes the lock)

    _celery.run_beat(_app(**conf), "redbeat.RedBeatScheduler")
