"""The one log line that each run gets when it ends."""

import logging
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from django_periodic import telemetry
from django_periodic.core.statuses import FAILURES, Status
from django_periodic.core.stoppages import Stoppage, StoppageKind
from django_periodic.core.wording import printable

if TYPE_CHECKING:
    from django_periodic.engine.runs import Outcome

logger = logging.getLogger("django_periodic.runs")
_LEVELS: dict[str, int] = {
    **dict.fromkeys(FAILURES, logging.ERROR),
    **dict.fromkeys((Status.SKIPPED, Status.EXPIRED), logging.WARNING),
}


def log_outcome(
    outcome: "Outcome",
    exception: BaseException | None = None,
    attempt: "telemetry.Attempt | None" = None,
) -> None:
    """Log the outcome if its run has ended, and report it to Sentry and OpenTelemetry."""
    if not outcome.has_ended:
        return
    telemetry.report(outcome, exception, attempt)
    run, level = outcome.run, _LEVELS.get(outcome.status, logging.INFO)
    if outcome.status == Status.SKIPPED and outcome.activity:
        level = logging.INFO  # the job itself has said that there was nothing to do
    if not logger.isEnabledFor(level):
        return
    duration = outcome.duration
    logger.log(
        level,
        "%s %s%s (run %s, attempt %s, for %s)%s",
        run.name,
        outcome.status,
        "" if duration is None else f" in {duration:.3f}s",
        run.id,
        run.attempt,
        run.scheduled_for.isoformat(),
        f": {outcome.reason}" if outcome.reason else "",
        exc_info=exception,
        extra={
            "periodic_entry": run.entry_name,
            "periodic_job": run.job,
            "periodic_run_id": run.id,
            "periodic_status": str(outcome.status),
            "periodic_attempt": run.attempt,
            "periodic_duration": duration,
        },
    )


def log_broken(name: str, error: str) -> None:
    logging.getLogger("django_periodic").error("Entry %r is broken: %s", name, error)


def log_stoppages(before: Sequence[Stoppage], now: Sequence[Stoppage]) -> None:
    """Log each stoppage that has begun, and the end of the last one."""
    own, known = logging.getLogger("django_periodic"), {_gist(each) for each in before}
    for new in (each for each in now if _gist(each) not in known):
        level = logging.ERROR if new.kind == StoppageKind.ENVIRONMENT else logging.WARNING
        where = " in some queues" if new.queues else ""
        own.log(level, "This node starts nothing%s. %s", where, printable(str(new)))
    if before and not now:
        own.warning("This node starts runs again.")


def _gist(stoppage: Stoppage) -> tuple[object, ...]:
    return stoppage.kind, stoppage.reason, stoppage.queues


class Throttle:
    """Lets a message through at most once a minute."""

    def __init__(self) -> None:
        self._last: dict[object, float] = {}

    def allows(self, key: object) -> bool:
        now = time.monotonic()
        if key in self._last and now - self._last[key] < 60:
            return False
        self._last[key] = now
        return True
