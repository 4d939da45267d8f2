"""Keeps times, UUIDs and decimals in JSON, as objects such as {"periodic:uuid": "..."}.

Arguments and cursors are plain Python values in memory, and are tagged wherever they become JSON.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

from django.utils.dateparse import parse_duration
from django.utils.duration import duration_iso_string

PREFIX = "periodic:"
#: Wraps a dict that would otherwise be read as a tag.
_ESCAPE = f"{PREFIX}dict"
_PLAIN, _SEQUENCES = {str, int, float, bool, type(None)}, (list, tuple)
_Moment = TypeVar("_Moment", datetime, time)


class _Tag(dict[str, Any]):
    """A value that has been tagged, and that `tag` therefore leaves alone."""


def _write_moment(moment: datetime | time) -> str:
    """Return ISO 8601 text, followed by the name of its zone in brackets if it has one."""
    zone = getattr(moment.tzinfo, "key", None)
    return f"{moment.isoformat()}[{zone}]" if zone else moment.isoformat()


def _read_moment(kind: type[_Moment], text: str) -> _Moment:
    iso, _, name = text.removesuffix("]").partition("[")
    moment = kind.fromisoformat(iso)
    for fold in (0, 1) if name else ():
        local = moment.replace(tzinfo=ZoneInfo(name), fold=fold)
        if local.utcoffset() == moment.utcoffset():
            return local
    return moment  # if the zone's rules have changed since, the instant is what counts


def _read_duration(text: str) -> timedelta:
    if (duration := parse_duration(text)) is None:
        raise ValueError(text)
    return duration


#: Each type's tag, and how it is written and read. A datetime is also a date, so it comes first.
_TYPES: dict[type, tuple[str, Callable[[Any], str], Callable[[str], Any]]] = {
    datetime: (f"{PREFIX}datetime", _write_moment, lambda text: _read_moment(datetime, text)),
    date: (f"{PREFIX}date", date.isoformat, date.fromisoformat),
    time: (f"{PREFIX}time", _write_moment, lambda text: _read_moment(time, text)),
    timedelta: (f"{PREFIX}timedelta", duration_iso_string, _read_duration),
    UUID: (f"{PREFIX}uuid", str, UUID),
    Decimal: (f"{PREFIX}decimal", str, Decimal),
}
TAGGED_TYPES = tuple(_TYPES)
_READERS = {name: read for name, _, read in _TYPES.values()}


def _tag_of(value: dict[Any, Any]) -> str | None:
    name = next(iter(value)) if len(value) == 1 else None
    return name if isinstance(name, str) and name.startswith(PREFIX) else None


def tag(value: Any) -> Any:
    """Return the JSON form of a value."""
    try:
        return _tagged(value)
    except RecursionError:  # only raw SQL stores so deep a value, and that is JSON already
        return value


def _tagged(value: Any) -> Any:
    if isinstance(value, _SEQUENCES):
        return [member if type(member) in _PLAIN else _tagged(member) for member in value]
    if isinstance(value, dict) and not isinstance(value, _Tag):
        members = {key: _tagged(member) for key, member in value.items()}
        return _Tag({_ESCAPE: _Tag(members)}) if _tag_of(value) else members
    if isinstance(value, TAGGED_TYPES):
        name, write, _ = next(form for kind, form in _TYPES.items() if isinstance(value, kind))
        return _Tag({name: write(value)})
    return value


def untag(value: Any, *, strict: bool = False) -> Any:
    """Return the value that `tag` was given. A bad tag stays a dict, or if `strict` is refused."""
    if isinstance(value, list):
        return [untag(member, strict=strict) for member in value]
    if not isinstance(value, dict):
        return value
    if (name := _tag_of(value)) == _ESCAPE and isinstance(value[name], dict):
        value = value[name]
    elif name:
        with suppress(ValueError, LookupError, ArithmeticError, OSError):
            if isinstance(value[name], str):
                return _READERS[name](value[name])
        if strict:
            raise ValueError(f"{json.dumps(value)[:80]} {_fault(name)}.")
    return {key: untag(member, strict=strict) for key, member in value.items()}


def _fault(name: str) -> str:
    if name in _READERS:
        return f"is not a {name.removeprefix(PREFIX)} in quotes, in its standard form"
    return f"has an unknown tag; the tags are {', '.join(_READERS)}"


def tagged_values(value: Any) -> Iterator[Any]:
    """Yield the members of a value, at any depth, that plain JSON cannot hold."""
    if isinstance(value, list | dict):
        for member in value.values() if isinstance(value, dict) else value:
            yield from tagged_values(member)
    elif isinstance(value, TAGGED_TYPES):
        yield value


class TaggingEncoder(json.JSONEncoder):
    def encode(self, o: Any) -> str:
        return super().encode(tag(o))


class TaggingDecoder(json.JSONDecoder):
    def decode(self, s: str, *args: Any) -> Any:
        value = super().decode(s, *args)
        return untag(value) if PREFIX in s else value
