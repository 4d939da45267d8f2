"""Looks for trouble, and announces it by signal and by mail."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache, partial

from django.conf import settings as django_settings
from django.db import Error, reset_queries
from django.db.models import Q

from django_periodic import signals
from django_periodic.backends.base import ActiveRun
from django_periodic.beat import Service
from django_periodic.core.conf import Settings
from django_periodic.core.logs import Throttle
from django_periodic.core.payloads import tail
from django_periodic.core.statuses import Status
from django_periodic.models import Entry, Family, Incident, Run, UnsentAlert, states
from django_periodic.models.alerts import AlertKind, FamilyIncident
from django_periodic.models.guards import unindexed
from django_periodic.models.routing import primary
from django_periodic.monitoring import entry_alerts, family_alerts, incident_alerts
from django_periodic.monitoring.health_queries import (
    MOST_COUNTED,
    StuckRun,
    families_of,
    runs_under_way,
    stuck_runs,
)
from django_periodic.monitoring.interval_thread import IntervalThread
from django_periodic.monitoring.looks import Alert, Look
from django_periodic.store.database import runs, sql
from django_periodic.store.database.batches import in_ascii, is_row_error
from django_periodic.store.database.sql import rows
from django_periodic.store.database.turns import TurnLostError

logger = logging.getLogger("django_periodic")

#: How long a node has to send a mail before another may, and the pause after one has failed.
MAIL_LEASE, RETRY_MAIL_AFTER = timedelta(minutes=10), timedelta(seconds=30)
_SIGNALS = {
    AlertKind.FAILING.value: signals.entry_failing,
    AlertKind.OVERDUE.value: signals.entry_overdue,
    AlertKind.STUCK.value: signals.entry_stuck,
    AlertKind.RECOVERED.value: signals.entry_recovered,
}
_INCIDENT_KINDS = ("stuck", "call_failed", "call_stranded", "retired")
_ABOUT_ENTRIES = {"failing", "broken", "alerted", "unclaimed", "waiting"}
_complaints = Throttle()
_STACK_HEADING = "It is stuck here (most recent call last):\n"


def send_alerts(settings: Settings, now: datetime, own: Mapping[int, ActiveRun] = {}) -> None:
    """Announce each change that no node has announced. `own` are this node's runs under way."""
    look = Look(settings, now, is_mailed=bool(settings.mail_admins and django_settings.ADMINS))
    with sql.dialect().tolerating_bad_text():
        steps, has_unsent = _steps(look, own)
        if not ((steps or has_unsent) and look.begin()):
            return
        unsent: list[UnsentAlert] = []
        try:
            with suppress(TurnLostError):
                for step in steps:
                    _take(step)
                unsent = _lease_unsent(look)
        finally:  # what has been committed is not found again
            with suppress(Error):
                look.end()
            _send_signals(look.alerts)
        if unsent:
            _mail(look, unsent)


def _steps(look: Look, own: Mapping[int, ActiveRun]) -> tuple[list[Callable[[], object]], bool]:
    """Return the steps that may find something, and whether any mail is waiting."""
    present = sql.which_hold(
        **_fixed_tests(primary()),
        unclaimed=sql.exists(rows(Entry).filter(next_run_at__lt=look.cutoff)),
        waiting=sql.exists(runs.pending().filter(due_at__lt=look.cutoff)),
    )
    stuck = stuck_runs(look.now, look.settings.overdue_after) if "under_way" in present else []
    described = _describe_stuck(look, stuck, own)
    families = families_of(stuck) if stuck and "member" in present else {}
    of_members = [(families[run.entry_id], run) for run in stuck if run.entry_id in families]
    stuck = [run for run in stuck if run.entry_id not in families]
    is_family_troubled = of_members or present & {"family_declaration", "family_incident"}
    needed = {
        partial(family_alerts.raise_changes, look, of_members, described): is_family_troubled
        or ("member" in present and present & _ABOUT_ENTRIES),
        partial(family_alerts.raise_departures, look): "departures" in present,
        partial(entry_alerts.raise_changes, look): present & _ABOUT_ENTRIES,
        partial(incident_alerts.raise_stuck, look, stuck, described): stuck or "stuck" in present,
        partial(incident_alerts.raise_failed_calls, look): "call_failed" in present,
        partial(incident_alerts.raise_stranded, look): present & {"waiting", "call_stranded"},
        partial(incident_alerts.raise_retired, look): "retired" in present,
    }
    return [step for step, is_needed in needed.items() if is_needed], "unsent" in present


@cache
def _fixed_tests(alias: str) -> dict[str, sql.Clause]:
    """Return the tests that are the same in every look, compiled once for this database."""
    entries, incidents = rows(Entry), rows(Incident)
    lookups = {
        "failing": entries.filter(states.FAILING),
        "broken": entries.filter(states.BROKEN),
        "alerted": entries.filter(alerted__isnull=False),
        "unsent": rows(UnsentAlert),
        "under_way": runs_under_way(),
        "member": entries.filter(family__isnull=False),
        "family_declaration": rows(Family).filter(Q(retired=True) | ~Q(error="")),
        "family_incident": incidents.filter(kind__in=FamilyIncident.values),
        "departures": incidents.filter(kind=FamilyIncident.DEPARTURES),
        **{kind: incidents.filter(kind=kind) for kind in _INCIDENT_KINDS},
    }
    return {name: sql.exists(lookup) for name, lookup in lookups.items()}


def _take(step: Callable[[], object]) -> None:
    try:
        step()
    except TurnLostError:
        raise
    except Exception as error:  # one bad row must keep neither the other alerts nor the mail back
        if not is_row_error(error):
            raise
        if _complaints.allows(type(error)):
            logger.exception("Could not look for some alerts; trying again.")


def _describe_stuck(
    look: Look, stuck: Sequence[StuckRun], own: Mapping[int, ActiveRun]
) -> set[int]:
    """Store the stacks of this node's stuck runs. Return the runs whose alert need not wait."""
    for found in stuck:
        if (run := own.get(found.id)) and not run.is_stuck:
            if stack := (execution := run.execution) and execution.stack():
                running = rows(Run, [found.id]).filter(unindexed(status=Status.RUNNING))
                running.update(error=in_ascii(_STACK_HEADING + tail(stack)))
            logger.warning("Run %s of %r is stuck.\n%s", found.id, run.record.name, stack or "")
            run.is_stuck = True
    described = {run.id for run in stuck if run.id in own or run.owner is None}
    if others := {run.id for run in stuck} - described:
        # Their nodes get two heartbeats in which to add a stack.
        earlier = stuck_runs(look.now - 2 * look.settings.heartbeat, look.settings.overdue_after)
        described |= {run.id for run in earlier}
        described |= set(rows(Run, others).exclude(error="").values_list("id", flat=True))
    return described


def _send_signals(alerts: list[Alert]) -> None:
    for alert in alerts:
        if alert.entry and (signal := _SIGNALS.get(alert.kind)):
            signal.send_robust(Entry, entry=alert.entry)
    if alerts:
        signals.alerts_raised.send_robust(Alert, alerts=alerts)


def _lease_unsent(look: Look) -> list[UnsentAlert]:
    """Take the alerts that wait for a mail, so that no other node mails them for a while."""
    # One that is further off than any lease is from a clock that has been set back.
    leased = {"mail_from__gt": look.now, "mail_from__lte": look.now + 2 * MAIL_LEASE}
    if unsent := list(rows(UnsentAlert).exclude(**leased).order_by("id")[: 4 * MOST_COUNTED]):
        with look.raising():
            rows(UnsentAlert, (a.pk for a in unsent)).update(mail_from=look.now + MAIL_LEASE)
    return unsent


def _mail(look: Look, unsent: list[UnsentAlert]) -> None:
    ours = rows(UnsentAlert, (alert.pk for alert in unsent))
    try:
        if look.is_mailed:
            from django_periodic.monitoring.mail import mail_alerts

            mail_alerts(unsent)
    except Exception as error:  # a mail backend may raise anything
        logger.error("Could not mail ADMINS; trying again later: %r", error)
        ours.update(mail_from=look.now + RETRY_MAIL_AFTER)
    else:
        ours.delete()


class Alerter(IntervalThread):
    """A thread that looks for alerts and sends them, once in each heartbeat interval."""

    name = "periodic-alerts"

    def __init__(self, service: Service) -> None:
        super().__init__(service, service.settings.heartbeat.total_seconds())
        self._log_throttle = Throttle()

    def step(self) -> None:
        scheduler = self.service.scheduler
        # The loop gets the first look: what piled up while it was away is about to be started.
        if scheduler.outage.cause or scheduler.refusal or self.service.ticked_at is None:
            sql.drop_connection()
            return
        try:
            send_alerts(self.service.settings, scheduler.clock.now(), scheduler.active_runs)
        except Error as error:
            sql.drop_connection()
            if self._log_throttle.allows(Error):
                logger.warning("Could not look for alerts; trying again: %s", error)
        except Exception:
            if self._log_throttle.allows(Exception):
                logger.exception("Could not send alerts; trying again.")
        reset_queries()
