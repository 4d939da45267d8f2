"""Shows the arguments' JSON as inputs, and writes the inputs that were changed back into it.

The JSON is what gets saved. An input counts only if it differs from what it first showed, so
opening and saving loses nothing, whatever is stored.
"""

import json
import re
from collections.abc import Mapping, MutableMapping
from contextlib import suppress
from datetime import date, datetime, tzinfo
from typing import Any, NamedTuple

from django import forms
from django.contrib.admin.helpers import Fieldset
from django.forms.utils import ErrorDict
from django.utils.html import escape
from django.utils.translation import gettext as _

from django_periodic.admin.arguments.commands import CommandParameters
from django_periodic.admin.arguments.functions import FunctionParameters
from django_periodic.admin.arguments.kinds import as_json, is_storable
from django_periodic.admin.arguments.parameters import (
    MISSING,
    Arguments,
    Parameter,
    Parameters,
    Values,
)
from django_periodic.admin.display import sentence, shorten
from django_periodic.admin.fields import JSONTextField, SelectField, TextField
from django_periodic.core.commands import COMMAND_PREFIX
from django_periodic.core.discovery import all_jobs
from django_periodic.core.payloads import storable_text

PREFIX = "argument"
#: The hidden input that remembers the job, the zone and the text that each input showed.
_SHOWN = "arguments_shown"
_JSON_FIELDS = {"args": JSONTextField(kind=list), "kwargs": JSONTextField(kind=dict)}


class Unwritten(NamedTuple):
    """A changed input that could not go into the JSON, with the error if it is its own."""

    text: str
    error: str = ""


def _parameters_of(name: object, zone: tzinfo) -> Parameters | None:
    if not (job := all_jobs().get(str(name or "").strip())):
        return None
    if job.command_module:
        with suppress(Exception):  # the parser is the command's code; the validator reports it
            return CommandParameters(job.name.removeprefix(COMMAND_PREFIX), zone)
    return FunctionParameters(job, zone)


def _arguments_in(texts: Mapping[str, Any]) -> Arguments:
    args, kwargs = (f.read(str(texts.get(n) or "").strip()) for n, f in _JSON_FIELDS.items())
    if not (isinstance(args, list) and isinstance(kwargs, dict)):
        raise ValueError("The validator says what is wrong with these.")
    return Arguments(args, kwargs)


def _as_sent(text: object) -> str:
    return str(text).replace("\r\n", "\n").replace("\r", "\n")


def apply_inputs(data: MutableMapping[str, Any], zone: tzinfo) -> dict[str, Unwritten]:
    """Write the changed inputs of a request into its `args` and `kwargs`, and return the rest."""
    try:
        shown = json.loads(data.get(_SHOWN, ""))
        job, first_zone, first_texts = shown["job"], shown["zone"], dict(shown["texts"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return {}
    if not (reader := _parameters_of(data.get("job", job), zone) or _parameters_of(job, zone)):
        return {}
    changes, unwritten, typed = {}, {}, {}
    for parameter in reader.parameters:
        if (name := parameter.name) not in first_texts or f"{PREFIX}-{name}" not in data:
            continue
        text = _as_sent(data[f"{PREFIX}-{name}"])
        is_time = parameter.kind.holds is datetime and re.match(r"\d{4}-", text)
        has_moved = is_time and first_zone != str(zone)
        if text != _as_sent(first_texts[name]) or has_moved:
            typed[name] = Unwritten(text)
            try:
                changes[name] = _value_of(parameter, text)
            except ValueError as error:
                unwritten[name] = Unwritten(text, sentence(error))
    try:
        before = _arguments_in(data)
        after = reader.write(before, changes) if changes else before
    except ValueError:
        return typed | unwritten
    except LookupError as error:
        needed = Unwritten("", _("This is needed, since a later argument is given."))
        return typed | {error.args[0]: needed} | unwritten
    for (name, field), old, new in zip(_JSON_FIELDS.items(), before, after, strict=True):
        if as_json(old) != as_json(new):
            data[name] = field.text_of(new)
    return unwritten


def _value_of(parameter: Parameter, text: str) -> Any:
    if text.strip() or (text and parameter.kind.holds is str):
        return parameter.kind.read(text)
    return None if _may_stay_empty(parameter) else MISSING


def _may_stay_empty(parameter: Parameter) -> bool:
    """Whether it has no default but is declared to take None, which an empty input then means."""
    return parameter.is_required and parameter.takes_none and not parameter.kind.fits(object())


class _ShownForm(forms.Form):
    arguments_shown = forms.CharField(widget=forms.HiddenInput)


class ArgumentsForm(forms.Form):
    """The inputs for the `job`, `args` and `kwargs` of another form, given as its texts."""

    use_required_attribute = False

    def __init__(
        self, texts: Mapping[str, Any], zone: tzinfo, unwritten: Mapping[str, Unwritten] = {}
    ) -> None:
        data: dict[str, str] = {}
        super().__init__(data, prefix=PREFIX)
        self._errors, self._reader = ErrorDict(), _parameters_of(texts.get("job"), zone)
        self._parameters = self._reader.parameters if self._reader else []
        self._values, first_texts = self._read(texts), {}
        given = self._values.by_name if self._values else {}
        for parameter in self._parameters if self._values or unwritten else []:
            name, value = parameter.name, given.get(parameter.name, MISSING)
            first_texts[name] = (
                "" if value is MISSING else storable_text(parameter.kind.text_of(value))
            )
            text, error = unwritten.get(name, Unwritten(first_texts[name]))
            self.fields[name], data[f"{PREFIX}-{name}"] = _input(parameter, value, text), text
            if error:
                self._refuse(name, error)
        shown = {"job": texts.get("job"), "zone": str(zone), "texts": first_texts}
        self.shown = _ShownForm({_SHOWN: json.dumps(shown)})[_SHOWN]

    @property
    def fieldset(self) -> Fieldset:
        return Fieldset(self, _("Arguments"), fields=list(self.fields))  # type: ignore[arg-type]

    @property
    def shows_all(self) -> bool:
        """Whether there is nothing that only the JSON shows."""
        return bool(self._values and not self._values.has_others)

    def check(self, stored: Mapping[str, Any]) -> None:
        """Refuse the values that do not suit their parameters, unless they are `stored` already.

        Programs may store anything, and an edit of something else need not mend that.
        """
        if self._values is None:
            return
        known = (self._read(stored) if stored else None) or Values({}, False)
        for parameter in self._parameters:
            name = parameter.name
            value, old = (each.by_name.get(name, MISSING) for each in (self._values, known))
            if value is MISSING:
                is_new = not stored or old is not MISSING
                if parameter.is_required and is_new and not self._values.has_others:
                    self._refuse(name, _("This argument is required."))
            elif not parameter.accepts(value) and (
                old is MISSING or as_json(old) != as_json(value)
            ):
                self._refuse(name, _misfit(parameter, value))

    def _read(self, texts: Mapping[str, Any]) -> Values | None:
        try:
            arguments = _arguments_in(texts)
            return self._reader.read(arguments) if self._reader else Values({}, any(arguments))
        except ValueError:
            return None

    def _refuse(self, name: str, error: str) -> None:
        self.errors.setdefault(name, self.error_class([error], field_id=self[name].auto_id))


def _misfit(parameter: Parameter, value: Any) -> str:
    text = (
        _("The text %(value)s is not %(kind)s.")
        if isinstance(value, str)
        else _("%(value)s is not %(kind)s.")
    )
    return text % {"value": shorten(as_json(value), 60), "kind": parameter.kind.noun}


def _input(parameter: Parameter, value: Any, text: str) -> TextField:
    kind, notes = parameter.kind, [sentence(parameter.help)] if parameter.help else []
    # A date input would drop any other text. The browser shows it in its own format.
    is_picked = kind.holds is date and (not text or (type(value) is date and text == str(value)))
    if not (kind.choices or is_picked) and kind.noun != _("text"):
        notes.append(sentence(kind.noun))
    if value is not MISSING and not parameter.accepts(value):
        notes.append(_misfit(parameter, value))
    empty = _meaning_of_empty(parameter, value)
    options: dict[str, Any] = {
        "label": parameter.label,
        "required": parameter.is_required and not _may_stay_empty(parameter),
        "help_text": escape(" ".join(notes)),
    }
    if kind.choices:
        select = SelectField(**options)
        select.set_choices([("", empty or "---------"), *kind.choices.items()], text)
        return select
    widget: forms.Widget = forms.TextInput()
    if kind.is_long or "\n" in _as_sent(text):
        widget = forms.Textarea({"rows": 1})
    elif is_picked:
        widget = forms.TextInput({"type": "date"})
    return TextField(widget=widget, attrs={"placeholder": empty, "spellcheck": "false"}, **options)


def _meaning_of_empty(parameter: Parameter, value: Any) -> str:
    if value is None:
        return _("none")
    if value == "":
        return _("empty text")
    kind, default = parameter.kind, parameter.default
    if default is None or repr(default).endswith(f" at {id(default):#x}>"):  # as MISSING does
        return ""
    text = kind.show(default) if is_storable(default) and kind.fits(default) else str(default)
    label = shorten(kind.choices.get(text, text), 60)
    return _("%s by default") % (label if label.strip() else as_json(label))
