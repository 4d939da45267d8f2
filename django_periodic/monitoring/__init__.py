"""Alerts, pings to `PING_URL`, probes and metrics. They run beside the scheduler's loop."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from django_periodic.beat import Service


def watch_service(sender: "Service", **kwargs: Any) -> None:
    """Add the alert and ping threads to a service. This is a receiver of `beat_init`.

    Each is imported only by a node that uses it.
    """
    if sender.scheduler.keeps_history:
        from django_periodic.monitoring.alerts import Alerter

        sender.add_part(Alerter(sender))
    if url := sender.settings.ping_url:
        from django_periodic.monitoring.ping import Pinger

        sender.add_part(Pinger(sender, url))
