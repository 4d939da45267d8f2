from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar

from django.core.exceptions import ValidationError
from django.db import models, router, transaction
from django.db.models import Case, Q, Value, When
from django.utils.translation import gettext_lazy as _

from django_periodic import clock
from django_periodic.core.actors import current_actor
from django_periodic.core.backends import backend_choices
from django_periodic.core.concurrency import MAX_KEY_LENGTH
from django_periodic.core.declarations import fields_from_json
from django_periodic.core.discovery import get_job
from django_periodic.core.policies import CatchUp, OnDayOff, Overlap
from django_periodic.core.queues import MAX_QUEUE_LENGTH
from django_periodic.core.statuses import Status, Trigger
from django_periodic.core.times import default_timezone
from django_periodic.core.validation import (
    ENTRY_FIELDS,
    MAX_CALENDAR_LENGTH,
    MAX_JOB_LENGTH,
    MAX_NAME_LENGTH,
    TIMING_FIELDS,
    past_one_off_problem,
    raise_problems,
    validate_entry,
)
from django_periodic.core.wording import sentences
from django_periodic.engine.runs import RunRecord, Stage, new_run
from django_periodic.errors import ScheduleError
from django_periodic.models import chains
from django_periodic.models.calendar import SCHEDULE_FIELDS, schedule_of
from django_periodic.models.columns import (
    DurationField,
    ExactCharField,
    InstantField,
    JSONField,
    SparseIndex,
    SparsePrefixIndex,
    TaggedField,
    UtcNow,
)
from django_periodic.models.edits import EDIT_FLAGS, FINGERPRINT, watch_later_fields
from django_periodic.models.entry_query import EntryManager, prepare_deletion
from django_periodic.models.forecast import STATE_COLUMNS, entry_state
from django_periodic.models.routing import primary, wake_nodes
from django_periodic.models.run import Run
from django_periodic.schedules import parent_in

if TYPE_CHECKING:
    from django_periodic.models.columns import OptionalInstant, OptionalText, Text

#: All that `save()` writes to an existing row, so that a stale instance rewinds nothing.
EDITABLE_FIELDS = (*ENTRY_FIELDS, "pause_reason", "paused_until")

# Optional columns have database defaults, so raw SQL need only give name, job and schedule.
_TEXT: dict[str, Any] = {"blank": True, "default": "", "db_default": ""}
_NULL: dict[str, Any] = {"blank": True, "null": True}
_STATE: dict[str, Any] = {"editable": False}
# Left out of dumps: a loaded entry is planned afresh, so loading fires nothing.
_PLAN: dict[str, Any] = {"editable": False, "serialize": False}


class Entry(models.Model):
    """A named job with its arguments, schedule, policies and last-run state."""

    name = models.CharField(_("name"), max_length=MAX_NAME_LENGTH)
    job = models.CharField(_("job"), max_length=MAX_JOB_LENGTH)
    schedule = models.CharField(_("schedule"), max_length=1000)
    timezone = models.CharField(
        _("time zone"), max_length=64, blank=True, default=default_timezone, db_default=""
    )
    args = TaggedField(_("arguments"), blank=True, default=list, db_default=[])
    kwargs = TaggedField(_("keyword arguments"), blank=True, default=dict, db_default={})
    enabled = models.BooleanField(_("enabled"), default=True, db_default=True)
    description = models.TextField(_("description"), **_TEXT)
    starts_at: "OptionalInstant" = InstantField(_("starts"), **_NULL)
    ends_at: "OptionalInstant" = InstantField(_("ends"), **_NULL)
    calendar: "Text" = ExactCharField(_("calendar"), max_length=MAX_CALENDAR_LENGTH, **_TEXT)
    on_day_off = models.CharField(_("on a day off"), max_length=10, choices=OnDayOff, **_TEXT)
    pause_reason = models.TextField(_("reason for the pause"), **_TEXT)
    paused_until: "OptionalInstant" = InstantField(_("paused until"), **_NULL)

    catch_up = models.CharField(_("catch-up"), max_length=10, choices=CatchUp, **_TEXT)
    overlap = models.CharField(_("overlap"), max_length=10, choices=Overlap, **_TEXT)
    expires = DurationField(_("expires"), **_NULL)
    jitter = DurationField(_("jitter"), **_NULL)
    timeout = DurationField(_("timeout"), **_NULL)
    retries = models.IntegerField(_("retries"), **_NULL)
    retry_delay = DurationField(_("retry delay"), **_NULL)
    priority = models.IntegerField(_("priority"), **_NULL)
    backend = models.CharField(_("backend"), max_length=10, choices=backend_choices(), **_TEXT)
    options = JSONField(_("options"), blank=True, default=dict, db_default={})
    pause_after_failures = models.IntegerField(_("pause after failures"), **_NULL)
    stuck_after = DurationField(_("stuck after"), **_NULL)
    queue: "Text" = ExactCharField(_("queue"), max_length=MAX_QUEUE_LENGTH, **_TEXT)
    concurrency = models.IntegerField(_("concurrency"), **_NULL)
    concurrency_key = models.CharField(_("concurrency key"), max_length=MAX_KEY_LENGTH, **_TEXT)

    next_run_at: "OptionalInstant" = InstantField(_("next run"), **_NULL, **_PLAN)
    last_run_at: "OptionalInstant" = InstantField(_("last run"), **_NULL, **_STATE)
    last_status = models.CharField(
        _("last outcome"), max_length=10, choices=Status, **_TEXT, **_STATE
    )
    run_count = models.BigIntegerField(_("run count"), default=0, db_default=0, **_STATE)
    error = models.TextField(_("error"), **_TEXT, **_PLAN)
    failure_streak = models.IntegerField(_("failures in a row"), default=0, db_default=0, **_STATE)
    failing_since: "OptionalInstant" = InstantField(_("failing since"), **_NULL, **_STATE)
    last_success_at: "OptionalInstant" = InstantField(_("last success"), **_NULL, **_STATE)
    retired = models.BooleanField(_("retired"), default=False, db_default=False, **_STATE)
    #: The name of the `for_each` declaration that made it, if one did.
    family: "OptionalText" = ExactCharField(
        _("family"), max_length=MAX_NAME_LENGTH, **_NULL, **_STATE
    )

    # The rest is private to the scheduler.
    #: The name and fields that code last gave it. A field that differs is an override. After a
    #: rename the name is the alias, so that the older code finds its entry in a rollback.
    declared_name = models.CharField(max_length=MAX_NAME_LENGTH, **_NULL, **_STATE)
    declared = JSONField(**_NULL, **_STATE)
    #: A member's key in its family, as text, and a digest of all that code last gave it. It has no
    #: `declared_name`, since nodes of the first release would retire it.
    family_key = ExactCharField(max_length=MAX_NAME_LENGTH, **_NULL, **_STATE)
    family_digest = models.BigIntegerField(**_NULL, **_STATE)
    #: The latest `scheduled_for` that has succeeded, backfills aside. Nodes of the first release
    #: do not write these two, so it is out of date if the count differs from `run_count`.
    last_success_for = InstantField(**_NULL, **_STATE)
    noted_run_count = models.BigIntegerField(**_NULL, **_STATE)
    #: "failing" or "overdue", from that alert until the entry has recovered.
    alerted = models.CharField(max_length=10, **_NULL, **_STATE)
    #: Who paused it. It is empty after `update()` or raw SQL.
    paused_by = models.TextField(**_TEXT, **_STATE)
    #: The `Timing` that a node last logged for it, and when that began, if that is known.
    logged_timing = models.TextField(**_TEXT, **_PLAN)
    logged_since = InstantField(**_NULL, **_PLAN)
    #: When it was created or its timing was saved, until a node has planned from that instant.
    changed_at = InstantField(default=clock.now, db_default=UtcNow(), **_NULL, **_PLAN)
    #: The jitter within `next_run_at`.
    delay_ms = models.BigIntegerField(default=0, db_default=0, **_PLAN)
    #: No occurrence up to here is ever claimed again, whatever history has been pruned.
    claimed_through = InstantField(**_NULL, **_PLAN)
    #: Set while it is broken: where to go on from once it is mended.
    owed_from = InstantField(**_NULL, **_PLAN)
    #: When a node last planned or claimed it, by which a clock that was set back is noticed.
    planned_at = InstantField(**_NULL, **_PLAN)
    #: A digest of the schedule, zone and start that `next_run_at` was worked out from.
    planned_grid = models.BigIntegerField(default=0, db_default=0, **_PLAN)
    #: A digest of the calendar that it was planned with. It is zero if that could not be used.
    planned_calendar = models.BigIntegerField(**_NULL, **_PLAN)
    #: How many days off that calendar moves to the day of the next occurrence, or else the last.
    days_moved = models.IntegerField(**_NULL, **_PLAN)
    #: The name in a schedule such as "after extract", and the id of that entry if it can be used.
    parent_name = ExactCharField(max_length=MAX_NAME_LENGTH, **_NULL, **_PLAN)
    parent_id = models.BigIntegerField(**_NULL, **_PLAN)
    #: A dependent's policy, for a process that stores its parent's success and lacks its job.
    planned_policy = JSONField(**_NULL, **_PLAN)
    #: The lane of its runs, by which jobs take turns when many entries are due.
    lane = models.BigIntegerField(default=0, db_default=0, **_PLAN)
    #: This and `needs_planning` are explained in `edits.py`.
    planned_from = models.TextField(**_TEXT, **_PLAN)
    needs_planning = models.GeneratedField(
        expression=Case(
            When(Q(changed_at=None, planned_from=FINGERPRINT), then=None), default=Value(True)
        ),
        output_field=models.BooleanField(null=True),
        db_persist=True,
        null=True,
        serialize=False,
    )
    #: True or null. Unlike `error` itself, it can be indexed on every database.
    has_error = models.GeneratedField(
        expression=Case(When(error="", then=None), default=Value(True)),
        output_field=models.BooleanField(null=True),
        db_persist=True,
        serialize=False,
    )

    objects: ClassVar[EntryManager] = EntryManager()
    #: Only the entries that come from `with_state()` have it.
    state: str

    class Meta:
        verbose_name = _("entry")
        verbose_name_plural = _("entries")
        permissions = [("run_entry", "Can run entry now"), ("pause_entry", "Can pause entry")]
        constraints = [models.UniqueConstraint(fields=["name"], name="periodic_entry_name")]
        indexes = [
            SparseIndex(fields=["next_run_at"], name="periodic_entry_next_run"),
            SparseIndex(fields=["next_run_at", "priority"], name="periodic_entry_priority"),
            SparseIndex(fields=["lane", "next_run_at"], name="periodic_entry_lane"),
            SparseIndex(fields=["has_error"], name="periodic_entry_error"),
            SparseIndex(fields=["needs_planning"], name="periodic_entry_edited"),
            SparseIndex(fields=["owed_from"], name="periodic_entry_broken"),
            SparseIndex(fields=["paused_until"], name="periodic_entry_pause_end"),
            SparseIndex(fields=["declared_name"], name="periodic_entry_declared"),
            SparseIndex(fields=["failing_since"], name="periodic_entry_failing"),
            SparseIndex(fields=["alerted"], name="periodic_entry_alerted"),
            SparseIndex(fields=["calendar", "planned_calendar"], name="periodic_entry_calendar"),
            SparseIndex(fields=["parent_id"], name="periodic_entry_parent"),
            SparseIndex(fields=["parent_name"], name="periodic_entry_parent_name"),
            SparsePrefixIndex(fields=["family", "family_key"], name="periodic_entry_family"),
        ]

    def __str__(self) -> str:
        return self.name

    def save(self, *, update_fields: Iterable[str] | None = None, **kwargs: Any) -> None:
        """Validate, then write the editable fields and never the scheduler's state."""
        alias = kwargs.get("using") or router.db_for_write(Entry, instance=self)
        written = set(EDITABLE_FIELDS)
        if update_fields is not None:
            written.intersection_update(update_fields)
        stored = self._stored_timing(alias)
        values, problems = self._validate(stored)
        raise_problems({name: problem for name, problem in problems.items() if name in written})
        for name in written.intersection(values):
            setattr(self, name, values[name])
        if self.enabled and "enabled" in written:
            self.pause_reason, self.paused_until = "", None
            written |= {"pause_reason", "paused_until"}
        if stored is None and (self._state.adding or self.pk is None):
            self._start_afresh()
            self.paused_by = "" if self.enabled else current_actor()
            super().save(update_fields=update_fields, **kwargs)
        else:
            if stored and any(stored[n] != values[n] for n in written.intersection(TIMING_FIELDS)):
                self.changed_at = clock.now()
                written.add("changed_at")
                if stored["enabled"] and not self.enabled and "enabled" in written:
                    self.paused_by = current_actor()
                    written.add("paused_by")
            with transaction.atomic(alias):
                super().save(update_fields=written, **kwargs)
                if stored and "name" in written and stored["name"] != self.name:
                    chains.follow_rename(stored["name"], self.name)
        if "schedule" in written:
            chains.link_now({self.pk: self.schedule})
        self._note_next_run(alias)
        wake_nodes(alias)

    def natural_key(self) -> tuple[str]:
        return (self.name,)

    def clean_fields(self, exclude: Any = None) -> None:
        """Use our validator in place of each field's own, so that every path gives one message."""
        problems = self._validate(self._stored_timing(primary()))[1]
        if shown := {name: text for name, text in problems.items() if name not in (exclude or ())}:
            raise ValidationError(shown)

    def delete(self, *args: Any, **kwargs: Any) -> tuple[int, dict[str, int]]:
        with transaction.atomic(primary()):
            prepare_deletion([self.pk])
            return super().delete(*args, **kwargs)

    def run_now(self) -> Run:
        """Add a run that is due now, paused or not. The schedule does not move."""
        now = clock.now()
        run: Run = Run.objects.submit(self._new_run(Trigger.MANUAL, now).but(stage=Stage.NEW))
        return run

    def pause(self, *, reason: str = "", until: datetime | None = None) -> None:
        """Pause this entry. If it is paused already, it takes the new reason and end."""
        Entry.objects.filter(pk=self.pk)._set_pause(reason, until)
        self.refresh_from_db(primary(), ["enabled", "pause_reason", "paused_until", "paused_by"])
        self._note_next_run(primary())

    def resume(self) -> None:
        Entry.objects.filter(pk=self.pk).resume()
        self.refresh_from_db(primary(), ["enabled", "pause_reason", "paused_until"])
        self._note_next_run(primary())

    @property
    def overrides(self) -> dict[str, Any]:
        """The fields in which a declared entry differs from code, with the values in code."""
        in_code = fields_from_json(self.declared) if self.declared else {}
        return {name: value for name, value in in_code.items() if getattr(self, name) != value}

    def reset_to_code(self, fields: Iterable[str] | None = None) -> None:
        """Drop the overrides of these fields, or of all."""
        self.refresh_from_db(primary())
        overrides = self.overrides
        for name in overrides.keys() & (overrides if fields is None else set(fields)):
            setattr(self, name, overrides[name])
        self.save()

    def _note_next_run(self, alias: str) -> None:
        """Set `next_run_at` to what a node will make of the row as it now stands."""
        own = Entry._base_manager.using(alias).filter(pk=self.pk)
        if (row := own.values(*STATE_COLUMNS, *EDIT_FLAGS).first()) is None:
            return
        self.next_run_at = row["next_run_at"]
        if not any(row[flag] for flag in EDIT_FLAGS):
            return
        state, now = entry_state(row), clock.now()
        with suppress(TypeError, OverflowError):  # raw SQL has spoiled the row, as a node will say
            is_owed = state.error or (state.next_occurrence and state.next_occurrence <= now)
            state.replan(now, now)
            self.next_run_at = state.next_run_at
            # A node plans from `changed_at`, and reads the old time only to record it as missed.
            if row["changed_at"] and not is_owed and state.next_run_at != row["next_run_at"]:
                unplanned = own.filter(changed_at=row["changed_at"])
                unplanned.update(next_run_at=state.next_run_at, delay_ms=state.delay_ms)

    def _field_values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ENTRY_FIELDS}

    def _stored_timing(self, alias: str) -> dict[str, Any] | None:
        if self.pk is None:
            return None
        stored = (
            Entry._base_manager.using(alias)
            .filter(pk=self.pk)
            .values("name", *TIMING_FIELDS)
            .first()
        )
        return stored and {**stored, "timezone": stored["timezone"] or default_timezone()}

    def _validate(self, stored: dict[str, Any] | None) -> tuple[dict[str, Any], dict[str, str]]:
        values, problems = validate_entry(self._field_values())
        known_schedules = (stored and stored["schedule"], (self.declared or {}).get("schedule"))
        is_readable = problems.keys().isdisjoint(("schedule", "timezone"))
        if is_readable and values["schedule"] not in known_schedules:
            problems |= past_one_off_problem(values, clock.now())
        if "schedule" not in problems and (parent := parent_in(values["schedule"])):
            problem = chains.find_links({self.pk: parent})[self.pk].problem
            problems |= {"schedule": problem} if problem else {}
        if values["calendar"] and problems.keys().isdisjoint(SCHEDULE_FIELDS):
            try:
                schedule_of(values)
            except ScheduleError as error:
                problems["calendar"] = sentences(error)
        return values, problems

    def _start_afresh(self) -> None:
        if not self._state.adding:  # a copy of another row, made by clearing the key
            for field in self._meta.concrete_fields:
                if not field.editable and not field.generated:
                    setattr(self, field.attname, field.get_default())
        self.changed_at = clock.now()

    def _new_run(self, trigger: Trigger, now: datetime) -> RunRecord:
        values, problems = validate_entry(self._field_values())
        problems.pop("schedule", None)
        raise_problems(problems)
        return new_run(
            entry_id=self.pk,
            entry_name=self.name,
            job=self.job,
            args=values["args"],
            kwargs=values["kwargs"],
            policy=get_job(self.job).policy(values),
            trigger=trigger,
            scheduled_for=now,
            due_at=now,
        )


watch_later_fields(Entry)
