"""Announces that an entry is failing, is overdue or has recovered."""

import logging
from datetime import datetime, timedelta

from django.conf import settings as django_settings
from django.db import Error, reset_queries

from django_periodic import signals
from django_periodic.beat import Service
from django_periodic.core.conf import Settings
from django_periodic.core.logs import Throttle
from django_periodic.models import Entry
from django_periodic.monitoring import alert_state, health_queries
from django_periodic.monitoring.alert_state import AlertGroup, AlertKind
from django_periodic.monitoring.interval_thread import IntervalThread
from django_periodic.store.database import sql

logger = logging.getLogger("django_periodic")

RETRY_MAIL_AFTER = timedelta(seconds=30)
_SIGNALS = {
    AlertKind.FAILING: signals.entry_failing,
    AlertKind.OVERDUE: signals.entry_overdue,
    AlertKind.RECOVERED: signals.entry_recovered,
}


def send_alerts(settings: Settings, now: datetime) -> None:
    """Send a signal for each change that no node has announced, and one mail for them all."""
    cutoff = now - settings.overdue_after
    if health_queries.has_nothing_to_alert(cutoff):
        return
    for group in alert_state.record_changes(cutoff):
        _send_signals(group)
    if not (unmailed := alert_state.lease_unmailed(now)):
        return
    try:
        if settings.mail_admins and django_settings.ADMINS:
            from django_periodic.monitoring.mail import mail_alerts

            mail_alerts(unmailed)
    except Exception as error:  # a mail backend may raise anything
        logger.error("Could not mail ADMINS; trying again later: %r", error)
        alert_state.postpone_mail(unmailed, now + RETRY_MAIL_AFTER)
    else:
        alert_state.record_mailed(unmailed)


def _send_signals(group: AlertGroup) -> None:
    if (signal := _SIGNALS[group.kind]).has_listeners(Entry):
        for entry in sql.rows(Entry, group.entry_ids):
            signal.send_robust(Entry, entry=entry)


class Alerter(IntervalThread):
    """A thread that looks for alerts and sends them, once in each heartbeat interval."""

    name = "periodic-alerts"

    def __init__(self, service: Service) -> None:
        super().__init__(service, service.settings.heartbeat.total_seconds())
        self._log_throttle = Throttle()

    def step(self) -> None:
        scheduler = self.service.scheduler
        # The loop gets the first look: what piled up while it was away is about to be started.
        if scheduler.outage.cause or self.service.ticked_at is None:
            sql.drop_connection()
            return
        try:
            send_alerts(self.service.settings, scheduler.clock.now())
        except Error as error:
            sql.drop_connection()
            if self._log_throttle.allows(Error):
                logger.warning("Could not look for alerts; trying again: %s", error)
        except Exception:
            if self._log_throttle.allows(Exception):
                logger.exception("Could not send alerts; trying again.")
        reset_queries()
