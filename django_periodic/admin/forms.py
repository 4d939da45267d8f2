"""The forms for editing and pausing entries."""

import hashlib
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.forms.utils import ErrorDict
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_periodic.admin import fields
from django_periodic.admin.display import sentence, shorten
from django_periodic.admin.entry_fields import BaseEntryForm, value_text, zone_help
from django_periodic.admin.presets import fill_preset
from django_periodic.core.discovery import all_jobs
from django_periodic.core.validation import ENTRY_FIELDS, validate_entry
from django_periodic.halting import LONGEST_REASON
from django_periodic.models import Entry

_ARGUMENTS = {"args", "kwargs"}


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
        self.initial["opened"] = _pack(self._stored)
        if self.is_bound:
            self._data: Any = self.data.copy()  # type: ignore[attr-defined]
            self.data = self._data
            self._apply_preset()
            self._propose_backend(self._data)
            self._merge()
        else:
            self._propose_backend(self.initial)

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

    def _digest(self, name: str, shown: Any) -> str:
        """Return a digest that is the same for a value as shown and as a browser sends it back."""
        widget = self.fields[name].widget
        if isinstance(widget, forms.CheckboxInput):
            shown = bool(shown)
        line_break = "\n" if isinstance(widget, forms.Textarea) else ""
        text = str(shown).replace("\r\n", "\n").replace("\r", "\n").replace("\n", line_break)
        return hashlib.blake2s(text.encode(errors="replace"), digest_size=8).hexdigest()

    def _apply_preset(self) -> None:
        if preset := self._data.get("preset"):
            try:
                self._data["schedule"] = fill_preset(preset, self._data.get("preset_time", ""))
            except ValueError:
                self._data["schedule"] = preset  # refused, with its placeholders showing
            self._data["preset"] = ""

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
        for name in written.intersection(self.cleaned_data):
            setattr(entry, name, self.cleaned_data[name])
        to_check = written | {n for n, text in _problems(entry).items() if before.get(n) != text}
        to_check -= self.errors.keys() | (_ARGUMENTS if _ARGUMENTS & self.errors.keys() else set())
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
        value = shorten(value_text(name, getattr(self.instance, name)))
        self.add_error(name, text % {"value": value})


def _pack(digests: dict[str, str]) -> str:
    return " ".join(f"{name}:{digest}" for name, digest in digests.items())


def _unpack(text: str) -> dict[str, str]:
    return dict(pair.partition(":")[::2] for pair in text.split())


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


class ExplainForm(forms.Form):
    """The form that asks which time to explain."""

    at = fields.InstantTextField(label=_("Another time"))
