"""The calendars of working days that people edit."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar

from django.core.exceptions import ValidationError
from django.db import models, router
from django.db.models import Case, F, Value, When
from django.utils.translation import gettext_lazy as _

from django_periodic.core.payloads import storable_text
from django_periodic.core.validation import MAX_CALENDAR_LENGTH, raise_problems
from django_periodic.core.wording import show
from django_periodic.engine.rules import Rule
from django_periodic.errors import ScheduleError
from django_periodic.models.columns import ExactCharField, Fingerprint
from django_periodic.models.routing import primary, wake_nodes
from django_periodic.schedules import Schedule
from django_periodic.schedules.wording import quote
from django_periodic.schedules.working_days import (
    CalendarError,
    WorkingDays,
    code_calendar,
    parse_calendar,
)

if TYPE_CHECKING:
    from django_periodic.models.entry import Entry

#: The fields that people set. Nodes of every release compute `FINGERPRINT`, so it cannot change.
CALENDAR_FIELDS = ("name", "country", "weekend", "days_off", "working_days")
FINGERPRINT = Fingerprint(*map(F, CALENDAR_FIELDS))
#: The fields of an entry that `schedule_of` reads.
SCHEDULE_FIELDS = ("schedule", "timezone", "starts_at", "calendar", "on_day_off")

#: Calendars by name. Text in place of one says why it cannot be used.
Calendars = Mapping[str, WorkingDays | str]


class CalendarQuerySet(models.QuerySet["Calendar"]):
    def get_by_natural_key(self, name: str) -> "Calendar":
        return self.get(name=name)

    def update(self, **kwargs: Any) -> int:
        if count := super().update(**kwargs):
            wake_nodes(self.db)
        return count

    def bulk_create(self, *args: Any, **kwargs: Any) -> list[Any]:
        calendars = super().bulk_create(*args, **kwargs)
        wake_nodes(self.db)
        return calendars

    def delete(self) -> tuple[int, dict[str, int]]:
        deleted = super().delete()
        wake_nodes(primary())
        return deleted

    # As in Django: `Calendar.objects.delete()` must not exist.
    delete.queryset_only = True  # type: ignore[attr-defined]


if TYPE_CHECKING:
    # Spelled out, since only mypy's Django plugin can see the methods that `from_queryset` adds.
    class CalendarManager(CalendarQuerySet, models.Manager["Calendar"]): ...

else:
    CalendarManager = models.Manager.from_queryset(CalendarQuerySet)


class Calendar(models.Model):
    """Says which days are working days, for the entries that name it."""

    name = ExactCharField(_("name"), max_length=MAX_CALENDAR_LENGTH, unique=True)
    country = models.CharField(_("country"), max_length=64, blank=True, default="", db_default="")
    weekend = models.CharField(_("weekend"), max_length=100, blank=True, default="", db_default="")
    days_off = models.TextField(_("days off"), blank=True, default="", db_default="")
    working_days = models.TextField(_("working days"), blank=True, default="", db_default="")

    # The rest is private to the scheduler. As with an entry, the database itself flags an edit.
    # The first node to see the flag clears it, and sets a new revision for the others to notice.
    revision = models.IntegerField(default=0, db_default=0, editable=False, serialize=False)
    planned_from = models.TextField(default="", db_default="", editable=False, serialize=False)
    is_edited = models.GeneratedField(
        expression=Case(When(planned_from=FINGERPRINT, then=None), default=Value(True)),
        output_field=models.BooleanField(null=True),
        db_persist=True,
        serialize=False,
    )

    objects: ClassVar[CalendarManager] = CalendarManager()

    class Meta:
        verbose_name = _("calendar")
        verbose_name_plural = _("calendars")
        indexes = [models.Index(fields=["revision", "is_edited"], name="periodic_calendar_edited")]

    def __str__(self) -> str:
        return str(self.name)

    def save(self, *, update_fields: Iterable[str] | None = None, **kwargs: Any) -> None:
        """Validate, then write the fields that people set and never the scheduler's state."""
        alias = kwargs.get("using") or router.db_for_write(Calendar, instance=self)
        values = self._field_values()
        written = [*CALENDAR_FIELDS] if update_fields is None else [*update_fields]
        stored = Calendar.objects.using(alias).filter(pk=self.pk).values(*CALENDAR_FIELDS)
        if self.pk is not None and (row := stored.first()):
            written = [name for name in written if name in CALENDAR_FIELDS]
            raise_problems(calendar_problems({**row, **{name: values[name] for name in written}}))
            super().save(update_fields=written, **kwargs)
        else:
            raise_problems(calendar_problems(values))
            self.revision, self.planned_from = 0, ""  # it may be a copy of another row
            super().save(update_fields=None if update_fields is None else written, **kwargs)
        wake_nodes(alias)

    def natural_key(self) -> tuple[str]:
        return (self.name,)

    def clean_fields(self, exclude: Any = None) -> None:
        """Use our validator in place of each field's own, so that every path gives one message."""
        problems = calendar_problems(self._field_values())
        if shown := {name: text for name, text in problems.items() if name not in (exclude or ())}:
            raise ValidationError(shown)

    def delete(self, *args: Any, **kwargs: Any) -> tuple[int, dict[str, int]]:
        deleted = super().delete(*args, **kwargs)
        wake_nodes(primary())
        return deleted

    def _field_values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in CALENDAR_FIELDS}


def calendar_problems(values: Mapping[str, Any]) -> dict[str, str]:
    """Return the problem with each bad field, given a value for each of `CALENDAR_FIELDS`."""
    problems = {}
    for name in CALENDAR_FIELDS:
        value, longest = values[name], getattr(Calendar._meta.get_field(name), "max_length", None)
        if not isinstance(value, str):
            problems[name] = f"{show(value)} is not text."
        elif storable_text(value) != value:
            problems[name] = f"{show(value)} holds a NUL or a lone surrogate."
        elif longest and len(value) > longest:
            problems[name] = f"It has {len(value):,} characters; the limit is {longest}."
        elif name == "name" and not value:
            problems[name] = "This field is required."
        elif name == "name" and value.strip().splitlines() != [value]:
            problems[name] = f"{show(value)} is not one line of text without spaces around it."
    parsed = _parse(*("" if name in problems else values[name] for name in CALENDAR_FIELDS))
    return parsed.problems | problems if isinstance(parsed, CalendarError) else problems


def find_calendars(names: Iterable[str]) -> dict[str, WorkingDays | str]:
    """Return, in one query, each name's row or else its code, or else the text of the error."""
    if not (wanted := {name for name in names if name}):
        return {}
    storable = [name for name in wanted if isinstance(name, str) and storable_text(name) == name]
    rows = Calendar.objects.using(primary()).filter(name__in=storable).values(*CALENDAR_FIELDS)
    stored = {row["name"]: row for row in rows} if storable else {}
    return {
        name: calendar_from(stored[name]) if name in stored else _from_code(name) for name in wanted
    }


def calendar_from(row: Mapping[str, Any]) -> WorkingDays | str:
    """Return the calendar in a row of `CALENDAR_FIELDS`, or the text of its error."""
    parsed = _parse(*(str(row[name] or "") for name in CALENDAR_FIELDS))
    if isinstance(parsed, CalendarError):
        return f"the calendar {quote(str(row['name']))} cannot be used: {parsed}"
    return parsed


def schedule_of(fields: Mapping[str, Any], calendars: Calendars | None = None) -> Schedule:
    """Return the complete schedule for an entry's `SCHEDULE_FIELDS`, or raise ScheduleError.

    It makes one query if the entry has a calendar, unless `calendars` is given.
    """
    rule = Rule(fields["schedule"], fields["timezone"], fields["starts_at"])
    if name := fields["calendar"]:
        days = (find_calendars([name]) if calendars is None else calendars).get(name)
        rule = rule._replace(calendar=days or _from_code(name), on_day_off=fields["on_day_off"])
    return rule.parsed()


def schedule_of_entry(entry: "Entry", calendars: Calendars | None = None) -> Schedule:
    """Do as `schedule_of` does, for an instance."""
    return schedule_of({name: getattr(entry, name) for name in SCHEDULE_FIELDS}, calendars)


@lru_cache(maxsize=4096)
def _parse(*fields: str) -> WorkingDays | CalendarError:
    try:
        return parse_calendar(*fields)
    except CalendarError as error:
        return CalendarError(error.problems)  # without the traceback, which the cache would keep


def _from_code(name: str) -> WorkingDays | str:
    try:
        return code_calendar(str(name))
    except ScheduleError as error:
        return f"no calendar is named {quote(str(name))}, and {error}"
