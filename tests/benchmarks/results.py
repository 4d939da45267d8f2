"""Looks figures up in the JSON lines of one run."""

import json
import math
import statistics

NAMES = {
    "periodic": "django_periodic",
    "released": "its first release",
    "periodic_celery": "django_periodic to Celery",
    "pgq_tuned": "PgQueuer",
    "aps": "APScheduler",
    "aps_tuned": "APScheduler",
    "dcb": "django-celery-beat",
    "redbeat": "RedBeat",
}
#: The sizes that do not follow `--size`: milliseconds each way, backlogs, and entries.
DELAYS = (0, 2, 10, 40)
BACKLOGS = {
    "beside_calls": 20_000,
    "beside_backfill": 20_000,
    "beside_burst": 100_000,
    "beside_catch_up": 2_000,
}
TRANSFERS = (50_000, 500_000)


class Results:
    """A figure is the median of its trials, or NaN if one of them did not give it."""

    def __init__(self, path):
        self.setting, *self._lines = map(json.loads, path.read_text().splitlines())
        self.small, self.large, self.huge = self.setting["sizes"]

    def get(self, figure, scenario, n, peer="periodic", database="postgresql"):
        found = self.each(figure, scenario, n, peer, database)
        return statistics.median(found) if found and not any(map(math.isnan, found)) else math.nan

    def each(self, figure, scenario, n, peer="periodic", database="postgresql"):
        wanted = {"scenario": scenario, "n": n, "peer": peer, "database": database}.items()
        trials = (line for line in self._lines if wanted <= line.items())
        return [math.nan if "exited" in line else line.get(figure, math.nan) for line in trials]
