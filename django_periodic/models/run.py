from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, ClassVar

from django.db import connections, models
from django.db.models.functions import Coalesce
from django.utils.translation import gettext_lazy as _

from django_periodic import clock, telemetry
from django_periodic.core.backends import THREAD, backend_choices
from django_periodic.core.concurrency import MAX_KEY_LENGTH
from django_periodic.core.policies import Policy
from django_periodic.core.queues import DEFAULT_QUEUE, MAX_QUEUE_LENGTH
from django_periodic.core.schedulers import require_database_scheduler
from django_periodic.core.statuses import CUT_OFF, UNFINISHED, UNSTARTED, Status, Trigger
from django_periodic.core.tuning import BATCH_ROWS
from django_periodic.core.validation import MAX_JOB_LENGTH, MAX_NAME_LENGTH
from django_periodic.engine.runs import RunRecord, new_run
from django_periodic.errors import PeriodicError
from django_periodic.models.columns import (
    BlockedIndex,
    ExactCharField,
    InstantField,
    JSONField,
    SparseIndex,
    SparsePrefixIndex,
    StartableIndex,
    TaggedField,
)
from django_periodic.models.records import columns_of
from django_periodic.models.retries import count_failures
from django_periodic.models.routing import primary, wake_nodes, write_transaction

if TYPE_CHECKING:
    from django_periodic.models.columns import Instant, OptionalInstant, OptionalText, Text

#: When a run took place. One that ended without starting took place at its end.
RAN_AT = Coalesce("started_at", "finished_at")
#: Orders ended runs. Running an old one again keeps its `scheduled_for`, so that cannot tell.
LAST_TO_RUN_FIRST = (RAN_AT.desc(), "-pk")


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
        runs = self.using(primary()).filter(status__in=UNFINISHED if terminate else UNSTARTED)
        found = runs.order_by().values_list("pk", flat=True)
        with write_transaction():
            ids = set(found)
            count = _revoke(ids, terminate, reason)
        if terminate and count < len(ids):  # one that has just ended may have left a successor
            with write_transaction():
                count += _revoke(set(found.all()) - ids, terminate, reason)
        return count


def _revoke(ids: set[int], terminate: bool, reason: str) -> int:
    """Lock the runs in the order of their ids, so that two callers cannot deadlock, and revoke."""
    runs, now = Run._base_manager.using(primary()), clock.now()
    no_key = connections[primary()].features.has_select_for_no_key_update
    locking = runs.select_for_update(no_key=no_key).order_by("pk")
    ended = {"finished_at": now, "reason": reason, "owner": None, "report_by": None}
    ordered, count, failed = sorted(ids), 0, []
    for start in range(0, len(ordered), BATCH_ROWS):
        batch = locking.filter(pk__in=ordered[start : start + BATCH_ROWS])
        locked = list(batch.only("status", "entry", "retry_of"))
        unstarted = [run for run in locked if run.status in UNSTARTED]
        running = [run.pk for run in locked if terminate and run.status == Status.RUNNING]
        runs.filter(pk__in=[run.pk for run in unstarted]).update(status=Status.REVOKED, **ended)
        runs.filter(pk__in=running).update(cancel_requested=True)
        failed += [run.retry_of for run in unstarted if run.entry_id]
        count += len(unstarted) + len(running)
    count_failures(failed, now)
    if count:
        wake_nodes(primary())
    return count


if TYPE_CHECKING:
    # Spelled out, as `EntryManager` is.
    class RunManager(RunQuerySet, models.Manager["Run"]): ...

else:
    RunManager = models.Manager.from_queryset(RunQuerySet)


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
    args = TaggedField(_("arguments"), default=list, blank=True)
    kwargs = TaggedField(_("keyword arguments"), default=dict, blank=True)
    trigger = models.CharField(_("trigger"), max_length=10, choices=Trigger, default=Trigger.CALL)
    scheduled_for: "Instant" = InstantField(_("scheduled for"), default=clock.now)
    #: When it may start: `scheduled_for` plus jitter, or the end of a retry's delay.
    due_at: "Instant" = InstantField(_("due"), default=clock.now)
    attempt = models.PositiveIntegerField(_("attempt"), default=1)
    status = models.CharField(_("status"), max_length=10, choices=Status, default=Status.PENDING)
    started_at: "OptionalInstant" = InstantField(_("started"), null=True, blank=True)
    finished_at: "OptionalInstant" = InstantField(_("finished"), null=True, blank=True)
    expires_at: "OptionalInstant" = InstantField(_("expires"), null=True, blank=True)
    #: Set when one skipped run stands for all occurrences from `scheduled_for` to this instant.
    covers_until: "OptionalInstant" = InstantField(_("covers until"), null=True, blank=True)
    #: Why it waits, or why it did not run to its end.
    reason = models.TextField(_("reason"), blank=True)
    output = models.TextField(_("output"), blank=True)
    error = models.TextField(_("error"), blank=True)
    result = JSONField(_("result"), null=True, blank=True)
    backend = models.CharField(
        _("backend"), max_length=10, choices=backend_choices(), default=THREAD
    )
    priority = models.IntegerField(_("priority"), default=0)
    queue: "Text" = ExactCharField(
        _("queue"), max_length=MAX_QUEUE_LENGTH, default=DEFAULT_QUEUE, db_default=DEFAULT_QUEUE
    )
    #: The key with its arguments filled in, from when a node first finds the run due.
    concurrency_key: "OptionalText" = ExactCharField(
        _("concurrency key"), max_length=MAX_KEY_LENGTH, null=True, blank=True
    )
    node = models.CharField(_("node"), max_length=300, blank=True)
    #: Its id in Celery or django.tasks.
    remote_id = models.CharField(_("remote id"), max_length=191, null=True, blank=True)  # noqa: DJ001
    #: What `using(key=...)` was given, or the id of its result in django.tasks.
    key: "OptionalText" = ExactCharField(
        _("key"), max_length=MAX_NAME_LENGTH, null=True, blank=True
    )
    #: `{"done": 13, "total": 40, "note": "orders"}`, as the job last reported it.
    progress = JSONField(_("progress"), null=True, blank=True)

    # The rest is private to the scheduler.
    policy = JSONField(default=dict)
    #: The run that it retries, or that it continues.
    retry_of = models.BigIntegerField(null=True)
    #: The run of its entry's parent that started it, or that kept it from starting.
    parent_run = models.BigIntegerField(null=True)
    #: Groups the pending runs that wait for the same things; see `records.py`.
    lane = models.BigIntegerField(default=1)
    #: The node that committed the start and has yet to report. A lost run keeps it.
    owner = models.BigIntegerField(null=True)
    #: True for scheduled runs and null for others, which the unique key then passes over.
    #: A suspended run hands it on to its successor.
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
    #: Its last checkpoint, or else the one that it has inherited.
    cursor = TaggedField(null=True)
    #: When its progress or its cursor last changed, and when it was then expected to end.
    progressed_at = InstantField(null=True)
    expected_end: "OptionalInstant" = InstantField(null=True)
    #: Set if it continues a suspended run: how many suspensions in a row have not moved the cursor.
    idle_suspensions = models.IntegerField(null=True)
    #: How it was enqueued, if that was through `TaskBackend`.
    task = JSONField(null=True)
    error_class = models.TextField(null=True)  # noqa: DJ001

    objects: ClassVar[RunManager] = RunManager()
    #: Private, and known only for the runs that come from `with_cut_off`.
    is_cut_off = False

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
            StartableIndex(
                fields=["status", "cancel_requested", "due_at"], name="periodic_run_due"
            ),
            BlockedIndex(
                fields=["status", "lane", "entry", "is_patient", "id"], name="periodic_run_blocked"
            ),
            SparseIndex(fields=["finished_at"], name="periodic_run_finished"),
            SparseIndex(fields=["status", "expires_at"], name="periodic_run_expiry"),
            SparseIndex(fields=["owner"], name="periodic_run_owner"),
            SparseIndex(fields=["report_by"], name="periodic_run_report_by"),
            SparseIndex(fields=["remote_id"], name="periodic_run_remote_id"),
            SparsePrefixIndex(fields=["key", "status"], name="periodic_run_key"),
            SparsePrefixIndex(
                fields=["concurrency_key", "lane", "due_at", "id"], name="periodic_run_concurrency"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.entry_name or self.job} #{self.pk}"

    @property
    def is_finished(self) -> bool:
        return self.status not in UNFINISHED

    @property
    def shown_status(self) -> str:
        """Private: its status, unless that says that it is running and its node is dead."""
        return CUT_OFF if self.is_cut_off else self.status

    @property
    def lateness(self) -> timedelta | None:
        return self.started_at - self.due_at if self.started_at else None

    @property
    def duration(self) -> timedelta | None:
        if self.status == Status.LOST:  # `finished_at` is only when that was noticed
            return None
        return self.finished_at - self.started_at if self.started_at and self.finished_at else None

    @property
    def time_left(self) -> timedelta | None:
        """Private: an estimate from its progress, for as long as that is plausible."""
        if self.shown_status != Status.RUNNING or not self.expected_end:
            return None
        return left if (left := self.expected_end - clock.now()) > timedelta() else None

    def next_run(self) -> "Run | None":
        """Private: return the run that retries or continues this one."""
        runs = Run.objects.using(primary()).filter(entry=self.entry_id, retry_of=self.pk)
        run: Run | None = runs.filter(scheduled_for=self.scheduled_for).first()
        return run

    def revoke(self, *, terminate: bool = False) -> bool:
        """Keep it from starting; with `terminate`, stop it if it has. False if it is too late."""
        revoked = Run.objects.using(primary()).filter(pk=self.pk).revoke(terminate=terminate)
        with suppress(Run.DoesNotExist):  # it ended long ago, and was pruned
            self.refresh_from_db(using=primary())
        if not revoked and self.status == Status.SUSPENDED and (successor := self.next_run()):
            return successor.revoke(terminate=terminate)
        return bool(revoked)

    def run_again(self) -> "Run":
        """Store a new run of the same job, arguments and `scheduled_for`, due now."""
        entries = self._meta.get_field("entry").related_model._base_manager  # type: ignore[union-attr]
        has_entry = entries.using(primary()).filter(pk=self.entry_id).exists()
        is_unclaimed = self.trigger == "schedule" and not (self.is_claim or self.parent_run)
        if self.status == Status.SKIPPED and is_unclaimed:
            raise PeriodicError("This is a record of missed occurrences; backfill them instead.")
        run: Run = Run.objects.submit(self._repeated(has_entry=has_entry))
        return run

    def _repeated(self, *, has_entry: bool) -> RunRecord:
        return new_run(
            entry_id=self.entry_id if has_entry else None,
            entry_name=self.entry_name,
            job=self.job,
            args=self.args,
            kwargs=self.kwargs,
            policy=Policy.from_json(self.policy),
            parent_run=self.parent_run,
            trigger=Trigger.MANUAL if has_entry else Trigger.CALL,
            scheduled_for=self.scheduled_for,
            due_at=clock.now(),
            waits_on_overlap=True,
            # A task's result follows its runs, so running it again can mend that result.
            key=self.key if self.task else None,
            task=self.task,
        )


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


class KeyLock(models.Model):
    """Private: a row to lock, so that those who work on one key take turns.

    Its id is a digest of a call's key, or of a concurrency key. It holds no state, so deleting it
    does no harm.
    """

    id = models.BigIntegerField(primary_key=True)
    used_at = InstantField(db_index=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"key lock {self.pk}"
