"""How an argument of each type is shown in an input, read from it, and checked."""

import json
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from uuid import UUID

from django.utils.translation import gettext as _

from django_periodic.admin.display import json_text, shorten
from django_periodic.admin.fields import DurationTextField, InstantTextField
from django_periodic.core.tags import TAGGED_TYPES, tag, untag

#: The types for which a value of another type is good enough.
_ALSO_FITS: dict[type, tuple[type, ...]] = {float: (int,), Decimal: (int,), tuple: (list,)}
_CONTAINERS: dict[type, type] = {
    **dict.fromkeys((list, Sequence, Iterable, Collection), list),
    **dict.fromkeys((dict, Mapping), dict),
    tuple: tuple,
}
_STORABLE = (bool, int, float, str, Decimal, UUID, date, datetime, time, timedelta, NoneType)


def as_json(value: Any) -> str:
    return json_text(tag(value))


def is_storable(value: Any) -> bool:
    """A default is whatever the job's author wrote, which need not be JSON."""
    try:
        return bool(as_json(value))
    except (TypeError, ValueError):
        return False


@dataclass(frozen=True, kw_only=True)
class Kind:
    """One way to type a value. `noun` completes the sentence "This is not ..."."""

    noun: str
    parse: Callable[[str], Any]
    show: Callable[[Any], str] = str
    fits: Callable[[Any], bool] = lambda value: True
    #: The label of each text that may be chosen. If there are none, any text may be typed.
    choices: Mapping[str, str] = field(default_factory=dict)
    #: The type of value that it reads, if there is only one.
    holds: type | None = None
    is_long: bool = False

    def read(self, text: str) -> Any:
        """Return the value, or raise ValueError with a sentence for the user."""
        try:
            value = self.parse(text if self.holds is str else text.strip())
        except (ValueError, LookupError, ArithmeticError, RecursionError) as error:
            if self.holds is datetime:  # its own errors know about clock changes
                raise ValueError(str(error)) from None
            raise ValueError(self.refusal(text)) from None
        if not self.fits(value):
            raise ValueError(self.refusal(text))
        return value

    def text_of(self, value: Any) -> str:
        return "" if value is None else self.show(value) if self.fits(value) else as_json(value)

    def refusal(self, text: str) -> str:
        return _("%(value)s is not %(kind)s.") % {
            "value": shorten(as_json(text), 60),
            "kind": self.noun,
        }


def choice_of(options: list[tuple[Any, str]]) -> Kind:
    """Return the kind for these values and their labels."""

    def text_of(value: Any) -> str:
        return str(value) if isinstance(value, str) and value.strip() else as_json(value)

    values = {text_of(value).strip(): value for value, _label in options}
    return Kind(
        noun=_("one of %s") % ", ".join(map(as_json, values.values())),
        parse=values.__getitem__,
        show=lambda value: text_of(value).strip(),
        fits=lambda value: _is_among(value, [*values.values()]),
        choices={text_of(value).strip(): label for value, label in options},
    )


def yes_or_no() -> Kind:
    return choice_of([(True, _("yes")), (False, _("no"))])


def kind_of(annotation: Any, zone: tzinfo) -> Kind:
    """Return the kind for a parameter's annotation. Times are read and shown in the zone."""
    members = [member for member in alternatives(annotation) if member is not NoneType]
    if members and all(map(_options, members)):
        return choice_of([option for member in members for option in _options(member)])
    kinds = [_kind_of_one(member, zone) for member in members]
    if len(kinds) == 1 and kinds[0]:
        return kinds[0]
    known = [kind for kind in kinds if kind]
    if len(known) < len(kinds) or not known:
        return Kind(noun=_("text, a number or JSON"), parse=_json_or_text, show=_text_or_json)
    return _any_of(known)


def _kind_of_one(member: Any, zone: tzinfo) -> Kind | None:
    if member is bool:
        return yes_or_no()
    if options := _options(member):
        return choice_of(options)
    if member in _STORABLE:
        kind = replace(_plain_kinds(zone)[member], holds=member)
    elif container := _container(member):
        kind = _json_kind(container, kind_of([Any, *get_args(member)][-1], zone))
    else:
        return None
    return replace(kind, fits=lambda value: fits(value, member))


def _json_kind(container: type, item: Kind) -> Kind:
    """Return the kind for a list or a dict. In a list, a date or the like may be typed as text."""

    def parse(text: str) -> Any:
        value = _from_json(text)
        if isinstance(value, list) and item.holds in TAGGED_TYPES:
            return [item.parse(each) if isinstance(each, str) else each for each in value]
        return value

    noun = _('a JSON object such as {"a": 1}') if container is dict else _("a JSON list")
    if item.holds or item.choices:
        noun = _("%(json)s, with each value %(kind)s") % {"json": noun, "kind": item.noun}
    return Kind(noun=noun, parse=parse, show=as_json, is_long=True)


def _any_of(kinds: list[Kind]) -> Kind:
    """Return the kind for a union. A text goes to the first member that can read it."""
    ordered = sorted(kinds, key=lambda kind: (kind.holds is str, kind.holds is datetime))

    def parse(text: str) -> Any:
        for kind in ordered:
            with suppress(ValueError):
                return _json_or_text(text) if kind.holds is str else kind.read(text)
        raise ValueError(text)

    def show(value: Any) -> str:
        text = next(kind for kind in ordered if kind.fits(value)).show(value)
        with suppress(ValueError):
            if as_json(parse(text.strip())) == as_json(value):
                return text
        return as_json(value)

    return Kind(
        noun=_(", or ").join(kind.noun for kind in kinds),
        parse=parse,
        show=show,
        fits=lambda value: any(kind.fits(value) for kind in kinds),
    )


def alternatives(annotation: Any) -> list[Any]:
    """Return the types that an annotation allows, without aliases and wrappers."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return [member for argument in arguments for member in alternatives(argument)]
    if origin is Annotated:
        return alternatives(arguments[0])
    if origin is None:
        for wrapped in ("__supertype__", "__value__"):  # of NewType, and of a `type` statement
            if hasattr(annotation, wrapped):
                return alternatives(getattr(annotation, wrapped))
    if isinstance(annotation, type) and issubclass(annotation, PurePath):
        return [str]  # which is how a path is stored, and arrives
    return [NoneType if annotation is None else annotation]


def fits(value: Any, annotation: Any) -> bool:
    """Whether a stored value suits an annotation. One that is not understood allows anything."""
    return any(_fits_one(value, member) for member in alternatives(annotation))


def _fits_one(value: Any, member: Any) -> bool:
    if options := _options(member):
        return _is_among(value, [option for option, _label in options])
    container, arguments = _container(member), get_args(member)
    wanted = container or member
    if not (container or wanted in _STORABLE):
        return True
    if type(value) not in (wanted, *_ALSO_FITS.get(wanted, ())):
        return False
    if container is list and arguments:
        return all(fits(item, arguments[0]) for item in value)
    if container is dict and arguments:
        return all(fits(item, arguments[-1]) for item in value.values())
    return True


def _container(member: Any) -> type | None:
    origin = get_origin(member) or member
    return _CONTAINERS.get(origin) if isinstance(origin, type) else None


def _options(member: Any) -> list[tuple[Any, str]]:
    """Return the values and labels of a `Literal` or an enum. A member is stored as its value."""
    if get_origin(member) is Literal:
        given = list(get_args(member))
    else:
        given = list(member) if isinstance(member, type) and issubclass(member, Enum) else []
    options = [
        (each.value, str(getattr(each, "label", each.name)))
        if isinstance(each, Enum)
        else (each, str(each))
        for each in given
    ]
    return [option for option in options if type(option[0]) in _STORABLE]


def _is_among(value: Any, options: list[Any]) -> bool:
    return any(type(value) is type(option) and value == option for option in options)


def _plain_kinds(zone: tzinfo) -> dict[type, Kind]:
    instant, duration = InstantTextField(zone=zone), DurationTextField()

    def read_instant(text: str) -> datetime | None:
        return (at := instant.read(text)) and at.astimezone(zone)

    def show_instant(at: datetime) -> str:
        return instant.text_of(at) if at.tzinfo else at.isoformat(" ")

    return {
        str: Kind(noun=_("text"), parse=str),
        int: Kind(noun=_("a whole number"), parse=int),
        float: Kind(noun=_("a number"), parse=lambda text: _finite(float(text))),
        Decimal: Kind(noun=_("a number such as 12.50"), parse=lambda text: _finite(Decimal(text))),
        UUID: Kind(noun=_("a UUID"), parse=UUID),
        date: Kind(noun=_("a date such as 2027-01-31"), parse=date.fromisoformat),
        time: Kind(noun=_("a time of day such as 09:00"), parse=_time_of_day),
        timedelta: Kind(
            noun=_("a duration such as 90s or 1h30m"), parse=duration.read, show=duration.text_of
        ),
        datetime: Kind(
            noun=_("a time such as 2027-01-31 09:00, in the entry's time zone"),
            parse=read_instant,
            show=show_instant,
        ),
    }


def _time_of_day(text: str) -> time:
    return time.fromisoformat(f"0{text}" if text.find(":") == 1 else text)


def _finite(number: Any) -> Any:
    if not math.isfinite(number):
        raise ValueError(number)
    return number


def _from_json(text: str) -> Any:
    return untag(json.loads(text, parse_constant=lambda name: _finite(float(name))), strict=True)


def _json_or_text(text: str) -> Any:
    try:
        return _from_json(text)
    except ValueError:
        if text.startswith(("[", "{", '"')):  # it was meant to be JSON
            raise
        return text


def _text_or_json(value: Any) -> str:
    """Show text without quotes, unless it would then be read as something else."""
    try:
        is_plain = isinstance(value, str) and _json_or_text(value.strip()) == value
    except (ValueError, RecursionError):
        is_plain = False
    return str(value) if is_plain else as_json(value)
