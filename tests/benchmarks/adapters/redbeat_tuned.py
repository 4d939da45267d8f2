"""celery-redbeat polling every 5 s, which also makes its lock expire after 25 s."""

from . import redbeat
from .redbeat import STORES_IN_DATABASE, UNSUPPORTED, USES_REDIS, add, seed, settings  # noqa: F401


def run():
    redbeat.run(beat_max_loop_interval=5)
