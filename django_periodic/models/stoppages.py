"""The tables that keep every node from starting runs: halts, and the database's environment."""

from datetime import datetime
from typing import ClassVar

from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from django_periodic import clock
from django_periodic.core.conf import get_settings
from django_periodic.core.stoppages import Stoppage, StoppageKind, blackout_during, foreign_database
from django_periodic.models.columns import InstantField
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
        return Stoppage(StoppageKind.HALT, self.since, self.until, self.reason, self.by)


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
    """Return all that keeps a node with this process's settings from starting runs now."""
    now, settings = clock.now(), get_settings()
    found = (
        foreign_database(stored_environment(), settings.environment),
        *(halt.stoppage for halt in Halt.objects.in_force(now).order_by("id")),
        blackout_during(settings.blackouts, now, now),
    )
    return [stoppage for stoppage in found if stoppage]
