"""Celery's own PersistentScheduler: a static beat_schedule and a shelve file."""

import pickle
from pathlib import Path

from tests.benchmarks.population import entries_of

from . import _celery

USES_REDIS = True
STORES_IN_DATABASE = False
UNSUPPORTED = {"edit", "startup", "dbkill_idle", "dbkill_busy"}
SCHEDULE = Path("beat_schedule.pickle")


def settings():
    return {}


def seed(groups):
    schedule = {
        e.name: {
            "task": _celery.TASK,
            "args": [e.name],
            "schedule": e.every,
            "last_run_at": e.last_run,
        }
        for e in entries_of(groups)
    }
    SCHEDULE.write_bytes(pickle.dumps(schedule))


def run():
    app = _celery.make_app(beat_schedule=pickle.loads(SCHEDULE.read_bytes()))
    _celery.run_beat(app, "celery.beat:PersistentScheduler")
