"""The inputs of the entry form: their labels, help and layout."""

from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from django import forms
from django.utils import timezone
from django.utils.html import escape
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_periodic.admin import fields
from django_periodic.core.discovery import all_jobs
from django_periodic.core.policies import DEFAULT_POLICY, POLICY_FIELDS
from django_periodic.core.validation import ENTRY_FIELDS
from django_periodic.fields.limits import usable_zone
from django_periodic.fields.widgets import ScheduleBuilder
from django_periodic.models import Entry
from django_periodic.schedules import parse_zone

if TYPE_CHECKING:
    _ModelForm = forms.ModelForm[Entry]
else:
    _ModelForm = forms.ModelForm

_COLLAPSED = ["collapse"]
_POLICY_NOTE = _("A policy left empty comes from the job. Write durations like 90s, 5m or 1h30m.")
FIELDSETS: Any = [
    (_("What"), {"fields": ["name", "job", "description"]}),
    (_("Arguments as JSON"), {"fields": ["args", "kwargs"], "classes": _COLLAPSED}),
    (_("When"), {"fields": ["schedule", "timezone", "enabled"]}),
    (_("Working days"), {"fields": ["calendar", "on_day_off"], "classes": _COLLAPSED}),
    (_("Start and end"), {"fields": ["starts_at", "ends_at"], "classes": _COLLAPSED}),
    (_("Policies"), {"fields": POLICY_FIELDS, "classes": _COLLAPSED, "description": _POLICY_NOTE}),
]
_POLICY_HELP = {
    "catch_up": _("What to run after a time with no scheduler."),
    "overlap": _("What to do while the previous run is unfinished."),
    "expires": _("Drop a run that cannot start within this long."),
    "jitter": _("Delay each run by a fixed part of this long."),
    "timeout": _("Stop a run that takes longer than this."),
    "retries": _("Further attempts after a failure."),
    "retry_delay": _("The wait before a retry; each doubles it."),
    "priority": _("Among due runs, the higher number starts first."),
    "backend": _("Where the job runs."),
    "options": _('For Celery or django.tasks, such as {"queue": "reports"}.'),
    "pause_after_failures": _("Pause the entry after this many failures in a row."),
    "stuck_after": _("Alert when a run lasts this long. If empty: once it blocks later runs."),
    "queue": _("Only the nodes that serve this queue start its runs."),
    "concurrency": _("How many runs with the same concurrency key may be under way at once."),
    "concurrency_key": _("Such as erp:{tenant_id}. If empty: the job's name."),
}
_INPUTS: dict[str, Any] = {
    "DurationField": fields.DurationTextField,
    "IntegerField": fields.NumberField,
    "JSONField": partial(fields.JSONTextField, kind=dict),
}
# Not autocomplete="off", with which Back would restore the other inputs but not these.
_CODE = {"spellcheck": "false", "autocapitalize": "off"}


def label_of(name: str) -> str:
    label = str(Entry._meta.get_field(name).verbose_name)  # type: ignore[union-attr]
    return label[:1].upper() + label[1:]


def _policy_input(name: str) -> Any:
    """Return the input that suits a policy's column, so that a new policy needs no form code."""
    column: Any = Entry._meta.get_field(name)
    kind = _INPUTS.get(column.get_internal_type(), fields.TextField)
    help_text = _POLICY_HELP.get(name, column.help_text)
    return (fields.SelectField if column.choices else kind)(help_text=help_text)


class BaseEntryForm(_ModelForm):
    """The entry form's inputs and their initial values. `EntryForm` adds the validation."""

    name = fields.TextField(required=True)
    job = fields.TextField(required=True, attrs={**_CODE, "list": "periodic-jobs"})
    args = fields.JSONTextField(kind=list, help_text=_('A JSON list, such as [7, "eu"].'))
    kwargs = fields.JSONTextField(kind=dict, help_text=_('A JSON object, such as {"days": 30}.'))
    description = fields.TextField(widget=forms.Textarea(attrs={"rows": 2}))

    schedule = fields.TextField(
        required=True,
        widget=ScheduleBuilder(offers_triggers=True),
        help_text=_(
            "Such as <code>every weekday at 07:30</code>, <code>every 10m</code>, "
            "<code>30 2 * * mon-fri</code>, <code>RRULE:FREQ=WEEKLY;BYDAY=MO</code>, "
            "<code>sunset 52.52 13.40</code>, <code>after extract</code> or <code>manual</code>."
        ),
    )
    timezone = fields.TextField(
        attrs={**_CODE, "list": "periodic-zones"},
        help_text=_("Search by city, country or abbreviation."),
    )
    enabled = forms.BooleanField(
        required=False, help_text=_("Time spent paused is not made up afterwards.")
    )
    starts_at = fields.InstantTextField(
        help_text=_("Such as 2027-01-31 09:00, in the entry's time zone.")
    )
    ends_at = fields.InstantTextField(
        is_end=True, help_text=_("In the entry's time zone. A day without a time is included.")
    )
    calendar = fields.TextField(
        attrs=_CODE, help_text=_("The name of a calendar, or a code such as GB, DE-BY or XNYS.")
    )
    on_day_off = fields.SelectField()
    locals().update({name: _policy_input(name) for name in POLICY_FIELDS})

    class Meta:
        model = Entry
        fields = ENTRY_FIELDS

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name in set(ENTRY_FIELDS).difference(self._meta.fields or ()):
            self.fields.pop(name, None)  # left out by a subclass of the admin
        #: The model's fields among the form's.
        self.edited = [name for name in ENTRY_FIELDS if name in self.fields]
        job = all_jobs().get(self.instance.job)
        for name in self.edited:
            field = self.fields[name]
            field.label = label_of(name)
            self.initial.setdefault(name, getattr(self.instance, name))
            if isinstance(field, fields.InstantTextField):
                field.zone = zone_named(self.initial.get("timezone", self.instance.timezone))
            if isinstance(field, fields.TextField):
                self.initial[name] = field.text_of(self.initial.get(name))
            if isinstance(field, fields.SelectField):
                unset = gettext("as the job says") if name in POLICY_FIELDS else gettext("not set")
                choices = [("", unset), *Entry._meta.get_field(name).choices]  # type: ignore[union-attr, misc]
                field.set_choices(choices, self.initial[name], self.data.get(name, ""))
            elif isinstance(field, fields.TextField) and name in POLICY_FIELDS:
                default = getattr(job.default_policy if job else DEFAULT_POLICY, name)
                field.widget.attrs["placeholder"] = field.text_of(default) if job else ""
        if "schedule" in self.fields:
            zone = self.initial.get("timezone", self.instance.timezone)
            self.fields["schedule"].widget.timezone = self.data.get("timezone", zone)


def zone_help() -> str:
    text = gettext("Such as 2027-01-31 09:00, in %(zone)s.")
    return text % {"zone": escape(timezone.get_current_timezone_name())}


def zone_named(name: object) -> ZoneInfo:
    """Return an entry's zone, or TIME_ZONE in place of one that its own field will refuse."""
    return parse_zone(usable_zone(name))


def value_text(name: str, value: Any, zone: object = None) -> str:
    """Return a field's value as the form of an entry in this zone would show it."""
    field = BaseEntryForm.base_fields[name]
    if isinstance(field, fields.InstantTextField):
        field = copy(field)
        field.zone = zone_named(zone)
    if isinstance(field, fields.TextField):
        return field.text_of(value)
    return gettext("yes") if value else gettext("no")
