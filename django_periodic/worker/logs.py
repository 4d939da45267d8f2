"""The one log line that each run gets, and where the log goes."""

import logging
import sys
import time
from dataclasses import dataclass
from logging.handlers import WatchedFileHandler

from django_periodic.core.statuses import FAILURES, UNFINISHED, Status
from django_periodic.core.tickets import Ticket
from django_periodic.worker.capture import CaptureHandler

logger = logging.getLogger("django_periodic.runs")


def log_run(ticket: Ticket, exception: BaseException | None = None) -> None:
    if ticket.status in UNFINISHED:
        return
    level = logging.INFO
    if ticket.status in FAILURES:
        level = logging.ERROR
    elif ticket.status in (Status.SKIPPED, Status.EXPIRED):
        level = logging.WARNING
    if not logger.isEnabledFor(level):
        return
    took = ""
    if ticket.started_at and ticket.finished_at:
        took = f" in {(ticket.finished_at - ticket.started_at).total_seconds():.3f}s"
    logger.log(
        level,
        "%s %s%s (run %s, attempt %s, for %s)%s",
        ticket.name,
        ticket.status,
        took,
        ticket.id,
        ticket.attempt,
        ticket.scheduled_for.isoformat(),
        f": {ticket.reason}" if ticket.reason else "",
        exc_info=exception,
        extra={"periodic_entry": ticket.entry_name, "periodic_job": ticket.job},
    )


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


@dataclass(frozen=True)
class LogSetup:
    """What the flags ask for. A project's own LOGGING stands wherever they are silent."""

    level: str | None = None
    file: str | None = None

    def apply(self) -> None:
        global applied
        applied = self
        root, ours = logging.root, logging.getLogger("django_periodic")
        root_has_handlers = any(not isinstance(h, CaptureHandler) for h in root.handlers)
        if self.file or not (root_has_handlers or ours.handlers):
            handler = (
                WatchedFileHandler(self.file, encoding="utf-8", errors="backslashreplace")
                if self.file
                else logging.StreamHandler(sys.__stderr__)
            )
            handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
            (root if ours.propagate else ours).addHandler(handler)
        if self.level or ours.level == logging.NOTSET:
            ours.setLevel(self.level or logging.INFO)
        if not root_has_handlers:
            root.setLevel(self.level or logging.INFO)


#: What this process applied, for its children to apply too.
applied: LogSetup | None = None
