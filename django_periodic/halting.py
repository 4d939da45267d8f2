"""`halt` and `unhalt`, the one switch for everything."""

from datetime import datetime

from django_periodic import clock
from django_periodic.core.actors import current_actor
from django_periodic.core.payloads import storable_text
from django_periodic.core.queues import parse_queue
from django_periodic.core.schedulers import require_database_scheduler
from django_periodic.core.validation import InvalidFieldsError, to_instant

#: Every poll reads the reason, so it is bounded.
LONGEST_REASON = 1000


def halt(reason: str = "", until: datetime | None = None, queue: str | None = None) -> None:
    """Have no node start anything until `unhalt()`, or until that time. Started runs go on.

    With a `queue`, only that one is stopped. Halts add up, so that a short one cannot end somebody
    else's.
    """
    # This module is imported before the apps are loaded.
    from django_periodic.models import Halt
    from django_periodic.models.routing import primary, wake_nodes

    require_database_scheduler("Halts")
    if not isinstance(reason, str) or len(reason) > LONGEST_REASON:
        raise InvalidFieldsError(
            {"reason": f"It must be text, up to {LONGEST_REASON:,} characters."}
        )
    try:
        if until is not None and (until := to_instant(until)) <= clock.now():
            raise ValueError(f"{until} is in the past.")
    except ValueError as error:
        raise InvalidFieldsError({"until": str(error)}) from None
    Halt.objects.using(primary()).create(
        queue=_clean_queue(queue),
        since=clock.now(),
        until=until,
        reason=storable_text(reason),
        by=current_actor(),
    )
    wake_nodes(primary())


def unhalt(queue: str | None = None) -> bool:
    """End every halt, or only those of one queue, and return whether there was any."""
    from django_periodic.models import Halt
    from django_periodic.models.routing import primary, wake_nodes

    halts = Halt.objects.in_force(now := clock.now())
    if queue is not None:
        halts = halts.filter(queue=_clean_queue(queue))
    if count := halts.update(is_lifted=True, until=now):
        wake_nodes(primary())
    return bool(count)


def _clean_queue(queue: str | None) -> str:
    try:
        return "" if queue is None else parse_queue(queue)
    except ValueError as error:
        raise InvalidFieldsError({"queue": str(error)}) from None
