"""Fields with which a project's own users choose a schedule."""

from django_periodic.fields.form_field import ScheduleFormField
from django_periodic.fields.model_field import ScheduleField

__all__ = ["ScheduleField", "ScheduleFormField"]
