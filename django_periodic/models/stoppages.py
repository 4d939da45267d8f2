"""The tables that keep every node from starting runs: halts, and the database's environment."""

from datetime import datetime
from typing import ClassVar

from django.apps import apps
from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from django_periodic import clock
from django_periodic.core.conf import get_settings
from django_periodic.core.discovery import all_jobs
from django_periodic.core.queues import DEFAULT_QUEUE, MAX_QUEUE_LENGTH
from django_periodic.core.statuses import Status
from django_periodic.core.stoppages import (
    Stoppage,
    StoppageKind,
    blackouts_during,
    foreign_database,
)
from django_periodic.core.wording import show, suggest
from django_periodic.models.columns import ExactCharField, InstantField
from django_periodic.models.routing import primary


class HaltQuerySet(models.QuerySet["Halt"]):
    def in_force(self, now: datetime) -> "HaltQuerySet":
        return self.ending_after(now).filter(is_lifted=False)

    def ending_after(self, instant: datetime) -> "HaltQuerySet":
        return self.using(primary()).filter(Q(until=None) | Q(until__gt=instant))


class Halt(models.Model):
    """Private: one call of `halt()`. The row outlasts the halt, for `periodic explain`."""

    since = InstantField()
    until = InstantField(null=True)
    reason = models.TextField(blank=True)
    by = models.TextField(blank=True, db_column="halted_by")
    #: The one queue that it stops. If it is empty, it stops everything.
    queue = ExactCharField(max_length=MAX_QUEUE_LENGTH, blank=True, default="", db_default="")
    #: Set by `unhalt()`. Unlike `until`, it holds whatever any clock says.
    is_lifted = models.BooleanField(default=False)

    objects: ClassVar = HaltQuerySet.as_manager()

    class Meta:
        verbose_name = _("halt")
        default_permissions = ()
        permissions = [("halt_scheduler", "Can halt and unhalt the scheduler")]

    def __str__(self) -> str:
        return str(self.stoppage)

    @property
    def stoppage(self) -> Stoppage:
        queues = (self.queue,) if self.queue else ()
        return Stoppage(StoppageKind.HALT, self.since, self.until, self.reason, self.by, queues)


class Environment(models.Model):
    """Private: the ENVIRONMENT that this database belongs to. There is at most one row."""

    id = models.BigIntegerField(primary_key=True, default=1)
    name = models.TextField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name


def stored_environment() -> str | None:
    return Environment.objects.using(primary()).values_list("name", flat=True).first()


def current_stoppages() -> list[Stoppage]:
    """Return all that keeps a node with this process's settings from starting some runs now."""
    now, settings = clock.now(), get_settings()
    found = (
        foreign_database(stored_environment(), settings.environment),
        *(halt.stoppage for halt in Halt.objects.in_force(now).order_by("id")),
        *blackouts_during(settings.blackouts, now, now),
    )
    return [stoppage for stoppage in found if stoppage]


def unused_queue_warning(queue: str | None) -> str:
    """Say so if nothing is known to use a queue that was halted, since its name may be misspelt."""
    known = {DEFAULT_QUEUE, *(job.default_policy.queue for job in all_jobs().values())}
    if not queue or queue in known:
        return ""
    for name in ("Entry", "Run"):
        table = apps.get_model("django_periodic", name)._base_manager.using(primary())
        rows = table.filter(status=Status.PENDING) if name == "Run" else table
        known.update(rows.exclude(queue="").values_list("queue", flat=True).distinct())
    unused = f"No job, entry or waiting run uses the queue {show(queue)}.{suggest(queue, known)}"
    return "" if queue in known else unused
