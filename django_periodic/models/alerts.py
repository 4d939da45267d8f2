"""The tables by which each alert is raised once and mailed once."""

from django.db import models

from django_periodic.models.columns import InstantField


class AlertKind(models.TextChoices):
    FAILING = "failing"
    OVERDUE = "overdue"
    STUCK = "stuck"
    RECOVERED = "recovered"
    RETIRED = "retired"
    CALL_FAILED = "call_failed"
    CALL_STRANDED = "call_stranded"
    REFRESH_FAILED = "refresh_failed"


class FamilyIncident(models.TextChoices):
    """The kinds of `Incident` that are about a family, whose name is then in `job`."""

    FAILING = "family_failing"
    OVERDUE = "family_overdue"
    STUCK = "family_stuck"
    REFRESH_FAILED = "family_refresh"
    RETIRED = "family_retired"
    #: One refresh has retired many members. The row goes once that has been announced.
    DEPARTURES = "family_departures"


class _AboutRun(models.Model):
    """An alert's subject. These are no foreign keys, since the subject may be deleted first."""

    kind = models.CharField(max_length=20)
    entry_id = models.BigIntegerField(null=True)
    run_id = models.BigIntegerField(null=True)
    summary = models.TextField(blank=True)

    class Meta:
        abstract = True
        default_permissions = ()

    def __str__(self) -> str:
        return self.summary


class Incident(_AboutRun):
    """Private: trouble that has not ended. For failing and overdue entries, see `Entry.alerted`.

    The transaction that retires an entry or fails a call adds a row, for a node to announce.
    """

    job = models.TextField(blank=True)
    #: How many calls have failed, and when the trouble last occurred.
    count = models.BigIntegerField(default=1)
    occurred_at = InstantField()
    alerted_at = InstantField(null=True)
    #: How far the runs have been searched for a call of the job that has succeeded since.
    searched_until = InstantField(null=True)


class UnsentAlert(_AboutRun):
    """Private: an alert that has been raised and has yet to be mailed."""

    headline = models.TextField(blank=True)
    #: From when any node may mail it. A node that is sending it moves this on.
    mail_from = InstantField()
