"""Keeps a node from working on another environment's database, and takes a database over."""

from datetime import timedelta
from typing import NamedTuple

from django.db.transaction import atomic

from django_periodic import clock
from django_periodic.core.conf import get_settings
from django_periodic.core.statuses import Status
from django_periodic.core.stoppages import Stoppage, foreign_database
from django_periodic.core.wording import show
from django_periodic.errors import ConfigurationError, PeriodicError
from django_periodic.models import Entry, Environment, Incident, Node, Run, UnsentAlert
from django_periodic.models.routing import primary, wake_nodes
from django_periodic.models.stoppages import stored_environment
from django_periodic.store.database import sql
from django_periodic.store.database.uptime import longest_gap


def check(own: str | None) -> Stoppage | None:
    """Return why this node must leave the database alone. The first name that comes is kept."""
    if (stored := stored_environment()) is None and own:
        sql.rows(Environment).bulk_create([Environment(name=own)], ignore_conflicts=True)
        stored = stored_environment()
    return foreign_database(stored, own)


class Adoption(NamedTuple):
    """What `adopt` has done."""

    previous: str | None
    revoked: int = 0
    paused: int = 0


def adopt(own: str | None, *, paused: bool, force: bool) -> Adoption:
    """Make the database this environment's, and call off all that the other one left unfinished."""
    if (previous := stored_environment()) == own:
        if own is None:
            raise ConfigurationError(
                "ENVIRONMENT is not set, and the database belongs to no environment, so there is "
                "nothing to take over. Set ENVIRONMENT first."
            )
        return Adoption(previous)
    if not force and (node := _ticking_node()):
        raise PeriodicError(
            f"The node {node} is working on this database, so it is not a copy, and nothing was "
            "changed. To take it over all the same, stop that node or add --force."
        )
    source = f"the environment {show(previous)}" if previous else "another environment"
    reason = f"The database was taken over from {source}."
    with atomic(primary()):
        sql.rows(Environment).delete()
        revoked = Run.objects.using(primary()).revoke(reason=reason)
        # Their nodes are not here, so they will be found lost, and must not be retried then.
        sql.rows(Run).filter(status=Status.RUNNING).update(is_retried=True)
        sql.rows(Incident).delete()
        sql.rows(UnsentAlert).delete()
        entries = Entry.objects.using(primary()).all()
        count = entries.pause(reason=reason) if paused else 0
        if paused:  # a pause with an end would resume its entry
            entries.filter(paused_until__isnull=False).update(paused_until=None)
        if own:
            sql.rows(Environment).create(name=own)
        wake_nodes(primary())
    return Adoption(previous, revoked, count)


def _ticking_node() -> Node | None:
    """Return a node that is really alive. In a fresh dump one only looks so, and never beats."""
    time, last_ticks = (
        clock.current(),
        {node.pk: node.last_tick_at for node in Node.objects.alive()},
    )
    deadline = time.monotonic() + longest_gap(get_settings()).total_seconds()
    while time.monotonic() < deadline and (alive := list(Node.objects.alive())):
        for node in alive:
            if node.last_tick_at != last_ticks.get(node.pk):
                return node
        time.sleep_until(time.now() + timedelta(seconds=0.2))
    return None
