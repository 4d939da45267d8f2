"""The form field for a schedule that an untrusted person chooses."""

from datetime import timedelta
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from django_periodic.fields.limits import FINISHED, MAX_LENGTH, check_schedule, usable_zone
from django_periodic.fields.widgets import PreviewingScheduleBuilder, Submitted
from django_periodic.schedules import parse_duration


class ScheduleFormField(forms.CharField):
    """A schedule whose runs are at least `min_interval` apart, with a builder and a preview.

    `timezone_field` names the field, initial value or attribute of the form's instance that holds
    the schedule's zone.
    """

    widget = PreviewingScheduleBuilder

    def __init__(
        self,
        *,
        min_interval: timedelta | float | str = "1h",
        timezone_field: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"max_length": MAX_LENGTH, **kwargs})
        self.min_interval = self.widget.min_interval = parse_duration(min_interval)
        self.timezone_field = timezone_field
        self._zone: object = None
        self._initial_text: object = None

    def get_bound_field(self, form: forms.BaseForm, field_name: str) -> forms.BoundField:
        """Take the zone and the initial schedule from the form, which has its own copy of this."""
        if name := self.timezone_field:
            stored = form.initial.get(name, getattr(getattr(form, "instance", None), name, None))
            self._zone = self.widget.timezone = (
                form[name].value() if name in form.fields else stored
            )
        self._initial_text = form.get_initial_for_field(self, field_name)
        return super().get_bound_field(form, field_name)

    def has_changed(self, initial: Any, data: Any) -> bool:
        # A formset validates an extra form only if it has changed.
        return _is_preview(data) or super().has_changed(initial, data)

    def clean(self, value: Any) -> Any:
        if _is_preview(value):
            # Any view shows an invalid form again and saves nothing, which is all a preview needs.
            raise ValidationError(_("This is a preview. Nothing has been saved yet."), "preview")
        if text := super().clean(value):
            try:
                check_schedule(text, usable_zone(self._zone), self.min_interval)
            except ValidationError as error:
                if error.code != FINISHED or text != self._initial_text:
                    raise
        return text


def _is_preview(value: object) -> bool:
    return isinstance(value, Submitted) and value.is_preview
