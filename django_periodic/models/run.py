from contextlib import suppress
from datetime import timedelta
from typing import ClassVar

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_periodic import clock, telemetry
from django_periodic.core.backends import THREAD, backend_choices
from django_periodic.core.policies import Policy
from django_periodic.core.schedulers import require_database_scheduler
from django_periodic.core.statuses import UNFINISHED, Status, Trigger
from django_periodic.core.validation import MAX_JOB_LENGTH, MAX_NAME_LENGTH
from django_periodic.engine.runs import RunRecord, new_run
from django_periodic.errors import PeriodicError
from django_periodic.models.columns import InstantField, JSONField, SparseIndex
from django_periodic.models.records import columns_of
from django_periodic.models.routing import primary, wake_nodes


class RunQuerySet(models.QuerySet["Run"]):
    def submit(self, record: RunRecord) -> "Run":
        """Private: store a new run, and tell the nodes."""
        require_database_scheduler()
        run = self.using(primary()).create(
            **columns_of(record.but(telemetry=telemetry.of_caller()))
        )
        wake_nodes(primary())
        return run

    def revoke(self, *, terminate: bool = False, reason: str = "Revoked.") -> int:
        """Revoke those that have not started; with `terminate`, ask the started ones to stop."""
        count = self.filter(status__in=(Status.PENDING, Status.QUEUED)).update(
            status=Status.REVOKED,
            finished_at=clock.now(),
            reason=reason,
            owner=None,
            report_by=None,
        )
        if terminate:
            count += self.filter(status=Status.RUNNING).update(cancel_requested=True)
        if count:
            wake_nodes(primary())
        return count


class Run(models.Model):
    """One attempt at an occurrence or a one-off call. It holds all that it needs to start."""

    entry = models.ForeignKey(
        "Entry",
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="runs",
        db_constraint=False,
        db_index=False,
        verbose_name=_("entry"),
    )
    entry_name = models.CharField(_("entry name"), max_length=MAX_NAME_LENGTH, blank=True)
    job = models.CharField(_("job"), max_length=MAX_JOB_LENGTH)
    args = JSONField(_("arguments"), default=list, blank=True)
    kwargs = JSONField(_("keyword arguments"), default=dict, blank=True)
    trigger = models.CharField(_("trigger"), max_length=10, choices=Trigger, default=Trigger.CALL)
    scheduled_for = InstantField(_("scheduled for"), default=clock.now)
    #: When it may start: `scheduled_for` plus jitter, or the end of a retry's delay.
    due_at = InstantField(_("due"), default=clock.now)
    attempt = models.PositiveIntegerField(_("attempt"), default=1)
    status = models.CharField(_("status"), max_length=10, choices=Status, default=Status.PENDING)
    started_at = InstantField(_("started"), null=True, blank=True)
    finished_at = InstantField(_("finished"), null=True, blank=True)
    expires_at = InstantField(_("expires"), null=True, blank=True)
    #: Set when one skipped run stands for all occurrences from `scheduled_for` to this instant.
    covers_until = InstantField(_("covers until"), null=True, blank=True)
    #: Why it waits, or why it did not run to its end.
    reason = models.TextField(_("reason"), blank=True)
    output = models.TextField(_("output"), blank=True)
    error = models.TextField(_("error"), blank=True)
    result = JSONField(_("result"), null=True, blank=True)
    backend = models.CharField(
        _("backend"), max_length=10, choices=backend_choices(), default=THREAD
    )
    priority = models.IntegerField(_("priority"), default=0)
    node = models.CharField(_("node"), max_length=300, blank=True)
    #: Its id in Celery or django.tasks.
    remote_id = models.CharField(_("remote id"), max_length=191, null=True, blank=True)  # noqa: DJ001

    # The rest is private to the scheduler.
    policy = JSONField(default=dict)
    retry_of = models.BigIntegerField(null=True)
    #: Groups the pending runs that wait for the same things; see `records.py`.
    lane = models.BigIntegerField(default=1)
    #: The node that committed the start and has yet to report. A lost run keeps it.
    owner = models.BigIntegerField(null=True)
    #: True for scheduled runs and null for others, which the unique key then passes over.
    is_claim = models.BooleanField(null=True)
    #: Waits for an earlier run of its entry, where others would be skipped.
    is_patient = models.BooleanField(default=False)
    #: Sending it twice cannot start it twice.
    is_resendable = models.BooleanField(default=False)
    #: A corrected outcome must be neither counted nor retried a second time.
    is_counted = models.BooleanField(default=False, db_default=False)
    is_retried = models.BooleanField(default=False, db_default=False)
    cancel_requested = models.BooleanField(default=False)
    #: When to give up on a remote worker.
    report_by = InstantField(null=True)
    #: The run of its entry that it was skipped for, or had to wait for.
    blocked_by = models.BigIntegerField(null=True)
    #: The span that enqueued it, or its entry's Sentry monitor; see the `telemetry` package.
    telemetry = JSONField(null=True)

    objects: ClassVar = RunQuerySet.as_manager()

    class Meta:
        verbose_name = _("run")
        verbose_name_plural = _("runs")
        default_permissions = ("view",)
        permissions = [("revoke_run", "Can revoke run"), ("repeat_run", "Can run again")]
        constraints = [
            # Also the index of an entry's history.
            models.UniqueConstraint(
                fields=["entry", "scheduled_for", "attempt", "is_claim"], name="periodic_run_once"
            )
        ]
        indexes = [
            models.Index(fields=["status", "lane", "due_at"], name="periodic_run_lane"),
            models.Index(fields=["entry", "status", "lane"], name="periodic_run_entry_status"),
            SparseIndex(fields=["finished_at"], name="periodic_run_finished"),
            SparseIndex(fields=["status", "expires_at"], name="periodic_run_expiry"),
            SparseIndex(fields=["owner"], name="periodic_run_owner"),
            SparseIndex(fields=["report_by"], name="periodic_run_report_by"),
            SparseIndex(fields=["remote_id"], name="periodic_run_remote_id"),
        ]

    def __str__(self) -> str:
        return f"{self.entry_name or self.job} #{self.pk}"

    @property
    def is_finished(self) -> bool:
        return self.status not in UNFINISHED

    @property
    def lateness(self) -> timedelta | None:
        return self.started_at - self.due_at if self.started_at else None

    @property
    def duration(self) -> timedelta | None:
        return self.finished_at - self.started_at if self.started_at and self.finished_at else None

    def revoke(self, *, terminate: bool = False) -> bool:
        """Keep it from starting; with `terminate`, stop it if it has. False if it is too late."""
        revoked = Run.objects.using(primary()).filter(pk=self.pk).revoke(terminate=terminate)
        with suppress(Run.DoesNotExist):  # it ended long ago, and was pruned
            self.refresh_from_db(using=primary())
        return bool(revoked)

    def run_again(self) -> "Run":
        """Store a new run of the same job, arguments and `scheduled_for`, due now."""
        entries = self._meta.get_field("entry").related_model._base_manager  # type: ignore[union-attr]
        has_entry = entries.using(primary()).filter(pk=self.entry_id).exists()
        if self.status == Status.SKIPPED and self.is_claim is None and self.trigger == "schedule":
            raise PeriodicError("This is a record of missed occurrences; backfill them instead.")
        record = new_run(
            entry_id=self.entry_id if has_entry else None,
            entry_name=self.entry_name,
            job=self.job,
            args=self.args,
            kwargs=self.kwargs,
            policy=Policy.from_json(self.policy),
            trigger=Trigger.MANUAL if has_entry else Trigger.CALL,
            scheduled_for=self.scheduled_for,
            due_at=clock.now(),
            waits_on_overlap=True,
        )
        run: Run = Run.objects.submit(record)
        return run


class Token(models.Model):
    """Private: when a rate-limited job may next start, or a node may next look for alerts.

    The key is a digest of the job's name.
    """

    id = models.BigIntegerField(primary_key=True)
    ready_at = InstantField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"token {self.pk}"
