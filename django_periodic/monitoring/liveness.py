"""Whether a service's loop is still coming round."""

from django_periodic.beat import Scheduler, Service


def scheduler_of(service: Service) -> Scheduler | None:
    """None while it is being built, which is for the loop's own thread to do."""
    return vars(service).get("scheduler")


def longest_silence(service: Service) -> float:
    """The seconds without a tick after which the loop counts as stuck."""
    patience = service.settings.dead_after.total_seconds()
    scheduler = scheduler_of(service)
    # The database scheduler wakes for each heartbeat; the others may sleep their whole interval.
    if scheduler and not scheduler.keeps_history:
        return patience + scheduler.max_interval
    return patience
