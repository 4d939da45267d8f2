"""Form fields that show any stored value as text, even one that raw SQL made invalid."""

import json
import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils import timezone
from django.utils.translation import gettext as _

from django_periodic import clock
from django_periodic.admin.display import in_zone, json_text, sentence
from django_periodic.core.tags import tag, untag
from django_periodic.core.validation import UNREADABLE_INSTANT
from django_periodic.core.wording import show
from django_periodic.schedules import format_duration, parse_duration


class TextField(forms.CharField):
    """A field that converts between text and a value.

    It does not check whether the value is allowed. The model's validator does that.
    """

    def __init__(self, *, attrs: dict[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**{"required": False, **kwargs})
        self.widget.attrs.update(attrs or {})

    def text_of(self, value: Any) -> str:
        return "" if value is None else str(value)

    def read(self, text: str) -> Any:
        return text

    def to_python(self, value: Any) -> Any:
        try:
            return self.read(str(value or "").replace("\r\n", "\n").strip())
        except ValueError as error:
            raise ValidationError(sentence(error), code="invalid") from None

    def run_validators(self, value: Any) -> None:
        if isinstance(value, str):
            super().run_validators(value)


class SelectField(TextField):
    widget = forms.Select

    def set_choices(self, choices: Iterable[tuple[str, Any]], *current_values: str) -> None:
        """Set the choices, adding any current value that is not among them.

        Otherwise a browser would silently replace that value with another choice.
        """
        labels = dict(choices)
        self.widget.choices = list(
            (labels | {v: v for v in current_values if v not in labels}).items()
        )


class NumberField(TextField):
    def read(self, text: str) -> int | None:
        try:
            return int(text) if text else None
        except ValueError:
            raise ValueError(_("%s is not a whole number.") % show(text)) from None


class DurationTextField(TextField):
    def text_of(self, value: Any) -> str:
        return format_duration(value) if isinstance(value, timedelta) else super().text_of(value)

    def read(self, text: str) -> timedelta | None:
        return parse_duration(text) if text else None


class InstantTextField(TextField):
    """A field for a time, which is read in `zone`, or else the viewer's, unless it has an offset.

    A day alone stands for its first instant, or for its last if the field `is_end`.
    """

    def __init__(self, *, zone: tzinfo | None = None, is_end: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.zone, self._time_of_day = zone, time.max.replace(fold=1) if is_end else time.min

    def text_of(self, value: Any) -> str:
        if not isinstance(value, datetime):
            return super().text_of(value)
        if value == UNREADABLE_INSTANT:
            return _("unreadable")
        local = in_zone(value, self.zone)
        if local.time() == self._time_of_day == time.max:
            return local.date().isoformat()
        if local.utcoffset() == local.replace(fold=1 - local.fold).utcoffset():
            local = local.replace(tzinfo=None)
        return local.isoformat(" ", "seconds" if local.second else "minutes")

    def read(self, text: str) -> datetime | None:
        if not text:
            return None
        is_day = re.fullmatch(r"\d{4}-?\d\d-?\d\d", text)
        try:
            typed = datetime.fromisoformat(text)
            typed = (
                datetime.combine(date.fromisoformat(text), self._time_of_day) if is_day else typed
            )
            zone = typed.tzinfo or self.zone or timezone.get_current_timezone()
            instant = typed.replace(tzinfo=zone).astimezone(UTC)
            shown = instant.astimezone(zone)
        except (ValueError, OverflowError):
            raise ValueError(_why_no_time(text)) from None
        if shown.replace(tzinfo=None) != typed.replace(tzinfo=None) and not is_day:
            problem = _("%(time)s does not exist in %(zone)s: the clocks go forward past it.")
            raise ValueError(problem % {"time": text, "zone": zone})
        return instant


def _why_no_time(text: str) -> str:
    if day := re.match(r"\d{4}-\d\d-\d\d", text):
        try:
            date.fromisoformat(day[0])
        except ValueError:
            return _("The day %s does not exist.") % day[0]
    return _('%s is not a time such as "2027-01-31 09:00".') % show(text)


class DeadlineField(InstantTextField):
    """A field for a future time, given either as a time or as a duration from now."""

    def read(self, text: str) -> datetime | None:
        try:
            instant: datetime | None = clock.now() + parse_duration(text)
        except ValueError:
            instant = super().read(text)
        if text.isdecimal():
            raise ValueError(_('%(number)s needs a unit, as in "2h".') % {"number": show(text)})
        if instant and instant <= clock.now():
            raise ValueError(_("%s is in the past.") % show(text))
        return instant


class JSONTextField(TextField):
    """A field for a JSON list or object, whose errors say how to correct common mistakes."""

    widget = forms.Textarea(attrs={"rows": 1, "spellcheck": "false"})

    def __init__(self, *, kind: type, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kind = kind

    def text_of(self, value: Any) -> str:
        if value is None or value == self.kind():
            return ""
        return value if isinstance(value, str) else json_text(tag(value))

    def read(self, text: str) -> Any:
        try:
            return untag(json.loads(text), strict=True) if text else self.kind()
        except RecursionError:
            raise ValueError(_("This is nested too deeply.")) from None
        except json.JSONDecodeError as error:
            problem = _("This is not JSON, from line %(line)d, column %(column)d.")
            problem %= {"line": error.lineno, "column": error.colno}
            if text[error.pos :].startswith("'"):
                advice = _("Put text in \"double quotes\", not 'single' ones.")
            elif text[error.pos :].startswith(("True", "False", "None")):
                advice = _("Write true, false and null in place of True, False and None.")
            else:
                example = '[7, "eu"]' if self.kind is list else '{"name": "value"}'
                advice = _("Write it like %s.") % example
            raise ValueError(f"{problem} {advice}") from None
