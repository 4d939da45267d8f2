"""Logs when this node was ticking."""

import json
from datetime import datetime, timedelta

from django_periodic.core.conf import Settings
from django_periodic.core.stoppages import Blackout, parse_blackouts
from django_periodic.models import Period
from django_periodic.models.periods import json_object
from django_periodic.store.database.sql import rows


def longest_gap(settings: Settings) -> timedelta:
    """Return the longest time between two heartbeats of a node that is ticking."""
    return 2 * settings.heartbeat + timedelta(seconds=1)


class UptimeLog:
    """Keeps one `Period` for each stretch in which the node's heartbeats came without a gap."""

    def __init__(self, node_id: int, settings: Settings) -> None:
        self._longest_gap = longest_gap(settings)
        blackouts = [
            blackout._asdict() | {"duration": blackout.duration.total_seconds()}
            for blackout in settings.blackouts
        ]
        details = {"node": node_id, "blackouts": blackouts, "queues": settings.queues}
        self._details = json.dumps(details)
        self._period: Period | None = None

    def extend(self, now: datetime) -> None:
        period = self._period
        goes_on = period and timedelta() <= now - period.until <= self._longest_gap
        if period and goes_on and rows(Period, [period.pk]).update(until=now):
            period.until = now
        else:
            self._period = rows(Period).create(since=now, until=now, details=self._details)


def node_of(period: Period) -> object:
    return json_object(period.details).get("node")


def queues_of(period: Period) -> object:
    """Return the node's `Node.queues`."""
    return json_object(period.details).get("queues")


def blackouts_of(period: Period) -> tuple[Blackout, ...]:
    """Return the blackouts that the node had then, whatever the settings say today."""
    try:
        return parse_blackouts(json_object(period.details).get("blackouts"))
    except ValueError:
        return ()
