"""Looks figures up in the JSON lines of one run."""

import json
import math

NAMES = {
    "periodic": "django_periodic",
    "periodic_celery": "django_periodic to Celery",
    "aps": "APScheduler",
    "aps_tuned": "APScheduler",
    "dcb": "django-celery-beat",
    "redbeat": "RedBeat",
}


class Results:
    """A figure that was not measured is NaN, so that every comparison with it is false."""

    def __init__(self, path):
        self._lines = [json.loads(line) for line in path.read_text().splitlines()]
        self.setting = self._last(scenario="setting")
        self.small, self.large, self.huge = self.setting["sizes"]
        self.driver_rate = self._last(scenario="limit").get("claimed_and_finished_per_s", math.nan)

    def get(self, figure, scenario, n, peer="periodic", database="postgresql"):
        found = self._last(scenario=scenario, n=n, peer=peer, database=database)
        return math.nan if "exited" in found else found.get(figure, math.nan)

    def burst_s(self, n, peer="periodic"):
        """Only for a burst that was dispatched in full and, if it is ours, recorded in full."""
        counts = ("dispatched", "recorded") if peer.startswith("periodic") else ("dispatched",)
        is_whole = all(self.get(count, "burst", n, peer) == n for count in counts)
        return self.get("last_s", "burst", n, peer) if is_whole else math.nan

    def _last(self, **wanted):
        return next((line for line in self._lines[::-1] if wanted.items() <= line.items()), {})
