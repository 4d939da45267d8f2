"""Helpers for deciding whether a service's loop is still ticking."""

from django_periodic.beat import Scheduler, Service


def scheduler_of(service: Service) -> Scheduler | None:
    """Return the service's scheduler, or None if it is not built yet.

    Reading `service.scheduler` would build it, which only the loop's own thread may do.
    """
    return vars(service).get("scheduler")


def max_tick_age(service: Service) -> float:
    """Return the seconds without a tick after which the loop counts as stuck."""
    max_age = service.settings.dead_after.total_seconds()
    scheduler = scheduler_of(service)
    # The database scheduler wakes for each heartbeat; the others may sleep their whole interval.
    if scheduler and not scheduler.keeps_history:
        return max_age + scheduler.max_interval
    return max_age
