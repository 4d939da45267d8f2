"""Alerts, the dead-man's switch, probes and metrics. All of it runs beside the loop."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from django_periodic.beat import Service


def watch_service(sender: "Service", **kwargs: Any) -> None:
    """Receives `beat_init`. Each part is imported only by a node that uses it."""
    if sender.scheduler.keeps_history:
        from django_periodic.monitoring.alerts import Alerter

        sender.add_part(Alerter(sender))
    if url := sender.settings.ping_url:
        from django_periodic.monitoring.ping import Pinger

        sender.add_part(Pinger(sender, url))
