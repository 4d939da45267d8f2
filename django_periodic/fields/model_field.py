"""The model field for a schedule that an untrusted person chooses."""

from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from django.core.exceptions import ValidationError
from django.db import models

from django_periodic.fields.form_field import ScheduleFormField
from django_periodic.fields.limits import FINISHED, MAX_LENGTH, check_schedule, usable_zone
from django_periodic.schedules import parse_duration

if TYPE_CHECKING:
    import typing_extensions

    # The types that the attribute takes and gives. django-stubs adds None for `null=True`.
    _Set = typing_extensions.TypeVar("_Set", contravariant=True, default=str)
    _Get = typing_extensions.TypeVar("_Get", covariant=True, default=str)

    class _CharField(models.CharField[_Set, _Get]): ...

else:
    _Set, _Get = TypeVar("_Set"), TypeVar("_Get")

    class _CharField(models.CharField, Generic[_Set, _Get]): ...


class ScheduleField(_CharField[_Set, _Get]):
    """A schedule, stored as text, whose runs are at least `min_interval` apart.

    `timezone_field` names the model's field or property that holds the schedule's zone.
    """

    non_db_attrs = (*models.CharField.non_db_attrs, "min_interval", "timezone_field")

    def __init__(
        self,
        *args: Any,
        min_interval: timedelta | float | str = "1h",
        timezone_field: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **{"max_length": MAX_LENGTH, **kwargs})
        parse_duration(min_interval)  # so that a bad limit fails where it is declared
        self.min_interval = min_interval
        self.timezone_field = timezone_field

    def deconstruct(self) -> Any:
        name, path, args, kwargs = super().deconstruct()
        kwargs["min_interval"] = self.min_interval
        if self.timezone_field:
            kwargs["timezone_field"] = self.timezone_field
        return name, path.replace(__name__, "django_periodic.fields"), args, kwargs

    def validate(self, value: Any, model_instance: models.Model | None) -> None:
        super().validate(value, model_instance)
        if not value:
            return
        zone = getattr(model_instance, self.timezone_field or "", None)
        try:
            check_schedule(value, usable_zone(zone), parse_duration(self.min_interval))
        except ValidationError as error:
            # A one-off that has had its run must not block edits of the row's other fields.
            if error.code != FINISHED or not self._is_stored(value, model_instance):
                raise

    def _is_stored(self, value: str, instance: models.Model | None) -> bool:
        if instance is None or instance._state.adding:
            return False
        rows = type(instance)._base_manager.using(instance._state.db)
        return rows.filter(pk=instance.pk, **{self.name: value}).exists()

    def formfield(self, *args: Any, **kwargs: Any) -> Any:
        if self.choices is not None:
            return super().formfield(*args, **kwargs)
        # The admin asks for its plain input for every CharField.
        if getattr(kwargs.get("widget"), "__name__", "") == "AdminTextInputWidget":
            del kwargs["widget"]
        own: dict[str, Any] = {
            "form_class": ScheduleFormField,
            "min_interval": self.min_interval,
            "timezone_field": self.timezone_field,
        }
        return super().formfield(*args, **own | kwargs)
