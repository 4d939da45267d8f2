"""The inputs of the entry form: their labels, help and layout."""

from functools import partial
from typing import TYPE_CHECKING, Any

from django import forms
from django.utils import timezone
from django.utils.html import escape
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_periodic.admin import fields
from django_periodic.admin.presets import DEFAULT_TIME, preset_choices
from django_periodic.core.discovery import all_jobs
from django_periodic.core.policies import DEFAULT_POLICY, POLICY_FIELDS
from django_periodic.core.validation import ENTRY_FIELDS
from django_periodic.models import Entry

if TYPE_CHECKING:
    _ModelForm = forms.ModelForm[Entry]
else:
    _ModelForm = forms.ModelForm

_COLLAPSED = ["collapse"]
_POLICY_NOTE = _("A policy left empty comes from the job. Write durations like 90s, 5m or 1h30m.")
FIELDSETS: Any = [
    (_("What"), {"fields": ["name", "job", "args", "kwargs", "description"]}),
    (_("When"), {"fields": [("preset", "preset_time"), "schedule", "timezone", "enabled"]}),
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
}
_INPUTS: dict[str, Any] = {
    "DurationField": fields.DurationTextField,
    "IntegerField": fields.NumberField,
    "JSONField": partial(fields.JSONTextField, kind=dict),
}
_CODE = {"autocomplete": "off", "spellcheck": "false", "autocapitalize": "off"}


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

    preset = fields.SelectField(label=_("Repeat"))
    preset_time = fields.TextField(
        label=_("at"), initial=DEFAULT_TIME, widget=forms.TextInput(attrs={"type": "time"})
    )
    schedule = fields.TextField(
        required=True,
        attrs=_CODE,
        help_text=_(
            "Cron such as <code>30 2 * * mon-fri</code>, or <code>every 10m</code>, "
            "<code>at 2027-01-31 09:00</code>, <code>RRULE:FREQ=WEEKLY;BYDAY=MO</code> "
            "or <code>sunset 52.52 13.40</code>."
        ),
    )
    timezone = fields.TextField(attrs={**_CODE, "list": "periodic-zones"})
    enabled = forms.BooleanField(
        required=False, help_text=_("Time spent paused is not made up afterwards.")
    )
    starts_at = fields.InstantTextField()
    ends_at = fields.InstantTextField()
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
        self.fields["preset"].widget.choices = preset_choices()
        job = all_jobs().get(self.instance.job)
        for name in self.edited:
            field = self.fields[name]
            field.label = label_of(name)
            self.initial.setdefault(name, getattr(self.instance, name))
            if isinstance(field, fields.TextField):
                self.initial[name] = field.text_of(self.initial.get(name))
            if isinstance(field, fields.InstantTextField):
                field.help_text = zone_help()
            if isinstance(field, fields.SelectField):
                choices = [("", gettext("as the job says")), *Entry._meta.get_field(name).choices]  # type: ignore[union-attr, misc]
                field.set_choices(choices, self.initial[name], self.data.get(name, ""))
            elif isinstance(field, fields.TextField) and name in POLICY_FIELDS:
                default = getattr(job.default_policy if job else DEFAULT_POLICY, name)
                field.widget.attrs["placeholder"] = field.text_of(default) if job else ""


def zone_help() -> str:
    text = gettext("Such as 2027-01-31 09:00, in %(zone)s.")
    return text % {"zone": escape(timezone.get_current_timezone_name())}


def value_text(name: str, value: Any) -> str:
    """Return a field's value as the form would show it."""
    field = BaseEntryForm.base_fields[name]
    if isinstance(field, fields.TextField):
        return field.text_of(value)
    return gettext("yes") if value else gettext("no")
