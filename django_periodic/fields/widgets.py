"""The schedule builder, which the entry form and `ScheduleField` share."""

import re
from collections.abc import Mapping
from dataclasses import fields
from datetime import timedelta
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.dates import WEEKDAYS, WEEKDAYS_ABBR
from django.utils.translation import gettext_lazy as _

from django_periodic import clock
from django_periodic.errors import ScheduleError
from django_periodic.fields.builder import DAYS, Builder, read_back
from django_periodic.fields.limits import check_schedule, usable_zone
from django_periodic.schedules import parse_zone
from django_periodic.schedules.wording import ordinal

_KINDS = {
    "": _("As written below"),
    "interval": _("At an interval"),
    "daily": _("Every day"),
    "weekly": _("Every week"),
    "monthly": _("Every month"),
    "once": _("Once"),
}
_TRIGGERS = {"after": _("After another entry"), "manual": _("Only by hand")}
_UNITS = {"seconds": _("seconds"), "minutes": _("minutes"), "hours": _("hours"), "days": _("days")}
_MONTH_DAYS = (
    *map(ordinal, range(1, 32)),
    *("last day", "first weekday", "last weekday"),
    *(f"{ordinal(nth)} {day}" for nth in (1, 2, 3, 4, -1) for day in DAYS),
)
_TEXT_INPUTS = [field.name for field in fields(Builder) if field.name != "days"]
_TIMES_SHOWN = 5


class Submitted(str):
    """A schedule's text from a form, with what else the widget needs to show that form again."""

    #: The builder's inputs, if they are what the text says.
    builder: Builder | None = None
    is_preview = False


def _one_line(text: str) -> str:
    return re.sub(r"\r\n?|\n", " ", text)


class ScheduleBuilder(forms.TextInput):
    """A text input for a schedule, below inputs that write it.

    The page remembers what the text and the builder first showed. The builder counts only if it
    has changed and the text has not, so a schedule that nobody touched is never reworded.
    """

    template_name = "django_periodic/schedule_builder.html"
    #: The zone in which the schedule is read. The form sets it.
    timezone: object = None

    class Media:
        css = {"all": ["django_periodic/schedule.css"]}
        js = ["django_periodic/schedule.js"]

    def __init__(
        self, attrs: dict[str, Any] | None = None, *, offers_triggers: bool = False
    ) -> None:
        super().__init__({"spellcheck": "false", "autocapitalize": "off", **(attrs or {})})
        self.kinds = _KINDS | _TRIGGERS if offers_triggers else _KINDS

    def use_required_attribute(self, initial: Any) -> bool:
        return False  # without JavaScript, the text stays empty while the builder is used

    def value_from_datadict(self, data: Mapping[str, Any], files: Any, name: str) -> Any:
        if not isinstance(typed := data.get(name), str):
            return typed

        def sent(part: str) -> str:
            return str(data.get(f"{name}__{part}", ""))  # no model field has such a name

        builder = Builder(
            days=tuple(day for day in DAYS if sent(day)),
            **{part: sent(part).strip() for part in _TEXT_INPUTS},
        )
        built, shown = builder.text(), sent("shown").replace("\r\n", "\n")
        if typed == _one_line(shown):
            typed = built if built and built != sent("built") else shown
        value = Submitted(typed)
        value.builder = builder if built and built == typed else None
        value.is_preview = f"{name}__preview" in data
        return value

    def get_context(self, name: str, value: Any, attrs: dict[str, Any] | None) -> dict[str, Any]:
        text = "" if value is None else str(value)
        context = super().get_context(name, _one_line(text), attrs)
        builder = getattr(value, "builder", None) or read_back(text)
        if builder.kind not in self.kinds:
            builder = Builder()
        zone = usable_zone(self.timezone)
        tomorrow = clock.now().astimezone(parse_zone(zone)).date() + timedelta(days=1)
        context["widget"] |= {
            "shown": text,
            "builder": builder,
            "zone": zone,
            "tomorrow": f"{tomorrow}T09:00",
            "kinds": self.kinds,
            "units": _UNITS,
            "days": [(day, WEEKDAYS_ABBR[n], WEEKDAYS[n]) for n, day in enumerate(DAYS)],
            "month_days": list(dict.fromkeys([*_MONTH_DAYS, builder.month_day])),
        }
        return context


class PreviewingScheduleBuilder(ScheduleBuilder):
    """The builder with a preview of its own. The admin's entry form has one beside it instead."""

    #: The form field sets this to its own limit.
    min_interval = timedelta()

    def get_context(self, name: str, value: Any, attrs: dict[str, Any] | None) -> dict[str, Any]:
        context = super().get_context(name, value, attrs)
        widget = context["widget"]
        widget["has_preview"] = True
        if text := widget["shown"].strip():
            preview = self._preview(text, widget["zone"])
            # After a refused save, the form itself shows the error.
            if "error" not in preview or not isinstance(value, Submitted) or value.is_preview:
                widget["preview"] = preview
        return context

    def _preview(self, text: str, zone: str) -> dict[str, Any]:
        times, instant = list[dict[str, Any]](), clock.now()
        try:
            schedule = check_schedule(text, zone, self.min_interval)
            while len(times) < _TIMES_SHOWN and (following := schedule.next_after(instant)):
                instant, local = following, following.astimezone(schedule.zone)
                time = local.strftime("%H:%M:%S %Z" if local.second else "%H:%M %Z")
                times.append(
                    {"day": local.date(), "time": time, "note": schedule.clock_note(instant)}
                )
        except ValidationError as error:
            return {"error": " ".join(error.messages)}
        except (ScheduleError, OverflowError):
            pass  # a later time is out of reach, so the list ends here
        return {"schedule": schedule, "times": times}
