"""The forms for editing, running and pausing entries."""

import hashlib
from contextlib import suppress
from copy import copy
from typing import Any
from zoneinfo import ZoneInfo

from django import forms
from django.core.exceptions import ValidationError
from django.forms.utils import ErrorDict
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_periodic.admin import fields
from django_periodic.admin.arguments import ArgumentsForm, apply_inputs
from django_periodic.admin.display import sentence, shorten
from django_periodic.admin.entry_fields import (
    BaseEntryForm,
    label_of,
    value_text,
    zone_help,
    zone_named,
)
from django_periodic.core.discovery import all_jobs
from django_periodic.core.validation import ENTRY_FIELDS, validate_entry
from django_periodic.halting import LONGEST_REASON
from django_periodic.models import Entry

_ARGUMENTS = {"args", "kwargs"}
_LIMITS = ("starts_at", "ends_at")


def _problems(entry: Entry) -> dict[str, str]:
    return validate_entry({name: getattr(entry, name) for name in ENTRY_FIELDS})[1]


class EntryForm(BaseEntryForm):
    """The entry form. It writes only the fields that its user changed, to undo no other edit."""

    #: A digest of each field as the page first showed it.
    opened = forms.CharField(required=False, widget=forms.HiddenInput)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.is_preview = "_preview" in self.data
        self.is_new = self.instance._state.adding
        self._stored = {name: self._digest(name, self.initial.get(name)) for name in self.edited}
        self._changed_fields: list[str] = []
        self._conflicting_fields: list[str] = []
        self.initial["opened"], unwritten = _pack(self._stored), {}
        has_arguments = _ARGUMENTS.issubset(self.fields)
        if self.is_bound:
            self._data: Any = self.data.copy()  # type: ignore[attr-defined]
            self.data = self._data
            self._propose_backend(self._data)
            self._typed_zone = self._zone()
            unwritten = apply_inputs(self._data, self._typed_zone) if has_arguments else {}
            self._merge()
            self._read_limits_in_zone()
        else:
            self._propose_backend(self.initial)
        texts = {name: self._text(name) for name in ("job", *_ARGUMENTS)}
        #: An input for each of the job's parameters, unless a subclass has left out the arguments.
        self.arguments = ArgumentsForm(texts, self._zone(), unwritten) if has_arguments else None

    @property
    def changed_data(self) -> list[str]:
        return self._changed_fields

    def is_valid(self) -> bool:
        return super().is_valid() and not self.is_preview

    def full_clean(self) -> None:
        if self.is_preview:
            self._errors = ErrorDict()
        else:
            super().full_clean()

    def _text(self, name: str) -> Any:
        """Return what a field shows, or what is stored if the form does not have it."""
        texts = self.data if self.is_bound else self.initial
        return texts.get(name) if name in self.fields else getattr(self.instance, name)

    def _zone(self) -> ZoneInfo:
        return zone_named(self._text("timezone"))

    def _read_limits_in_zone(self) -> None:
        """Have the start and the end mean what they show, also when only the zone has changed."""
        for name in filter(self.fields.__contains__, _LIMITS):
            field: Any = self.fields[name]
            is_changed = name in self._changed_fields
            has_moved = "timezone" in self._changed_fields and field.zone != self._typed_zone
            if has_moved and self._data.get(name) and not is_changed:
                self._changed_fields.append(name)
            elif is_changed and self._typed_zone != self._zone():  # somebody else has changed it
                with suppress(ValueError):
                    field.zone = self._typed_zone
                    instant, field.zone = field.read(self._data[name].strip()), self._zone()
                    self._data[name] = field.text_of(instant)
            field.zone = self._zone()

    def _digest(self, name: str, shown: Any) -> str:
        """Return a digest that is the same for a value as shown and as a browser sends it back."""
        widget = self.fields[name].widget
        if isinstance(widget, forms.CheckboxInput):
            shown = bool(shown)
        line_break = "\n" if isinstance(widget, forms.Textarea) else ""
        text = str(shown).replace("\r\n", "\n").replace("\r", "\n").replace("\n", line_break)
        return hashlib.blake2s(text.encode(errors="replace"), digest_size=8).hexdigest()

    def _propose_backend(self, values: Any) -> None:
        """Fill in the backend that suits a new entry's job, unless one has been chosen."""
        job = all_jobs().get(str(values.get("job") or "").strip())
        if self.is_new and job and "backend" in self.fields and not values.get("backend"):
            values["backend"] = job.proposed_backend

    def _merge(self) -> None:
        """Bring the fields that this user left alone up to date with the stored row.

        Also record which fields the user changed, and which of those somebody else changed too.
        """
        opened = {} if self.is_new else _unpack(self._data.get("opened", ""))
        carried = dict(self._stored)
        for name, stored in self._stored.items():
            widget, first_shown = self.fields[name].widget, opened.get(name, stored)
            sent = self._digest(name, widget.value_from_datadict(self.data, self.files, name))
            is_omitted = widget.value_omitted_from_data(self.data, self.files, name)
            if is_omitted or sent in (first_shown, stored):
                self._data[name] = self.initial.get(name)
                continue
            self._changed_fields.append(name)
            if first_shown != stored:
                self._conflicting_fields.append(name)
                if self.is_preview:  # shows no errors, so the warning is still owed
                    carried[name] = first_shown
        self._data["opened"] = _pack(carried)

    def _post_clean(self) -> None:
        """Report the errors that this edit causes. Earlier errors need not be fixed with it."""
        entry = self.instance
        written = set(self.edited if self.is_new else self._changed_fields)
        for name in set(self.edited) - written:
            self.errors.pop(name, None)
        for name in self._conflicting_fields:
            self._warn_of_conflict(name)
        before = {} if self.is_new else _problems(entry)
        if self.arguments:
            is_same_job = not self.is_new and "job" not in written
            self.arguments.check({n: self.initial[n] for n in _ARGUMENTS} if is_same_job else {})
            self.errors.update(_argument_errors(self.arguments))
        for name in written.intersection(self.cleaned_data):
            setattr(entry, name, self.cleaned_data[name])
        to_check = written | {n for n, text in _problems(entry).items() if before.get(n) != text}
        has_bad_arguments = _ARGUMENTS & self.errors.keys() or (
            self.arguments and self.arguments.errors
        )
        to_check -= self.errors.keys() | (_ARGUMENTS if has_bad_arguments else set())
        try:
            entry.full_clean(exclude={field.name for field in entry._meta.fields} - to_check)
        except ValidationError as error:
            for name, problems in error.message_dict.items():
                self.add_error(name if name in self.fields else None, sentence(" ".join(problems)))

    def _warn_of_conflict(self, name: str) -> None:
        text = gettext(
            "This was changed to “%(value)s” after you opened the page. "
            "Save again to replace that with your value."
        )
        value = shorten(value_text(name, getattr(self.instance, name), self._zone()))
        self.add_error(name, text % {"value": value})


def _argument_errors(arguments: ArgumentsForm) -> dict[str, Any]:
    """Return the errors of the inputs, for the form that holds them to count as its own."""
    return {arguments.add_prefix(name): errors for name, errors in arguments.errors.items()}


def _pack(digests: dict[str, str]) -> str:
    return " ".join(f"{name}:{digest}" for name, digest in digests.items())


def _unpack(text: str) -> dict[str, str]:
    return dict(pair.partition(":")[::2] for pair in text.split())


class RunForm(forms.Form):
    """The form that asks for the arguments of one run of an entry."""

    args = copy(BaseEntryForm.base_fields["args"])
    kwargs = copy(BaseEntryForm.base_fields["kwargs"])

    def __init__(self, entry: Entry, data: Any = None) -> None:
        self._stored = {name: value_text(name, getattr(entry, name)) for name in _ARGUMENTS}
        zone, texts = zone_named(entry.timezone), {**self._stored, "job": entry.job}
        unwritten = {}
        if data is not None:
            data = texts = {**texts, **data.dict(), "job": entry.job}
            unwritten = apply_inputs(data, zone)
        super().__init__(data, initial=self._stored)
        self.arguments = ArgumentsForm(texts, zone, unwritten)
        for name, field in self.fields.items():
            field.label = label_of(name)

    def clean(self) -> None:
        self.arguments.check(self._stored)
        self.errors.update(_argument_errors(self.arguments))


class PauseForm(forms.Form):
    """The form that asks for a pause's reason and end, both of which are optional."""

    reason = fields.TextField(
        label=_("Reason"),
        max_length=1000,
        help_text=_("Shown beside the entry while it is paused."),
    )
    until = fields.DeadlineField(label=_("Until"))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        advice = gettext("Or a length of time, such as 2h. Leave it empty to end it by hand.")
        self.fields["until"].help_text = f"{zone_help()} {advice}"


class HaltForm(PauseForm):
    """The same for a halt."""

    reason = fields.TextField(
        label=_("Reason"),
        max_length=LONGEST_REASON,
        help_text=_("Shown with your name on every page, for as long as the halt lasts."),
    )
    queue = fields.TextField(
        label=_("Only the queue"), help_text=_("Leave it empty to halt every queue.")
    )


class ExplainForm(forms.Form):
    """The form that asks which time to explain."""

    at = fields.InstantTextField(label=_("Another time"))

    def __init__(self, data: Any, zone: ZoneInfo) -> None:
        super().__init__(data)
        self.fields["at"].zone = zone  # type: ignore[attr-defined]
