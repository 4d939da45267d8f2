"""What a run can be, and how it may change."""

from django.db.models import TextChoices
from django.utils.translation import gettext_lazy as _


class Trigger(TextChoices):
    SCHEDULE = "schedule", _("schedule")
    MANUAL = "manual", _("manual")
    BACKFILL = "backfill", _("backfill")
    CALL = "call", _("call")


class Status(TextChoices):
    PENDING = "pending", _("pending")
    QUEUED = "queued", _("queued")
    RUNNING = "running", _("running")
    SUCCEEDED = "succeeded", _("succeeded")
    FAILED = "failed", _("failed")
    TIMED_OUT = "timed_out", _("timed out")
    SKIPPED = "skipped", _("skipped")
    EXPIRED = "expired", _("expired")
    REVOKED = "revoked", _("revoked")
    LOST = "lost", _("lost")
    SENT = "sent", _("sent")


UNFINISHED = (Status.PENDING, Status.QUEUED, Status.RUNNING)
FAILURES = (Status.FAILED, Status.TIMED_OUT, Status.LOST)

_VERDICTS = {Status.SUCCEEDED, Status.FAILED, Status.TIMED_OUT, Status.REVOKED}
_NEVER_STARTED = {Status.SKIPPED, Status.EXPIRED, Status.REVOKED}

TRANSITIONS: dict[str, set[Status]] = {
    Status.PENDING: {Status.QUEUED, Status.RUNNING, *_NEVER_STARTED},
    # Queued again: the broker has confirmed the message, and the node lets go of the run.
    Status.QUEUED: {*UNFINISHED, Status.SENT, Status.LOST, Status.EXPIRED, *_VERDICTS},
    Status.RUNNING: {Status.PENDING, Status.SENT, Status.LOST, *_VERDICTS},
    # Lost and sent are admissions of not knowing, so whoever does know may correct them.
    Status.LOST: {*UNFINISHED, Status.SENT, *_NEVER_STARTED, *_VERDICTS},
    Status.SENT: {Status.RUNNING},
    # Another system's worker may start its own task after we have called the run off.
    Status.REVOKED: {Status.RUNNING},
    Status.EXPIRED: {Status.RUNNING},
}


def may_become(status: str, new_status: str) -> bool:
    return new_status in TRANSITIONS.get(status, ())
