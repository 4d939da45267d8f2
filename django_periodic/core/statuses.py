"""What can start a run, and the statuses that it can have."""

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
    SUSPENDED = "suspended", _("suspended")


#: Never stored. It is shown for a running run whose node is dead; see `models/cut_off.py`.
CUT_OFF = "cut_off"
UNFINISHED = (Status.PENDING, Status.QUEUED, Status.RUNNING)
#: No job has been called for a run in one of these, so it can still be revoked.
UNSTARTED = (Status.PENDING, Status.QUEUED)
#: A run in one of these has been admitted, and has not ended.
UNDER_WAY = (Status.QUEUED, Status.RUNNING)
FAILURES = (Status.FAILED, Status.TIMED_OUT, Status.LOST)
#: A run that ends in one of these is not its entry's last run, and is left out of `run_count`.
UNCOUNTED = (Status.SKIPPED, Status.EXPIRED, Status.SUSPENDED)
