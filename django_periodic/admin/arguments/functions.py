"""The parameters of a function, from its signature, annotations and docstring."""

import inspect
import re
from collections.abc import Iterator, Mapping
from datetime import tzinfo
from enum import Enum, EnumType
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from django.forms.utils import pretty_name
from django.utils.functional import Promise
from django.utils.translation import gettext as _

from django_periodic.admin.arguments.kinds import alternatives, fits, is_storable, kind_of
from django_periodic.admin.arguments.parameters import MISSING, Arguments, Parameter, Values
from django_periodic.core.registry import JobDefinition
from django_periodic.core.tags import TAGGED_TYPES
from django_periodic.core.wording import sentences

_Parameter = inspect.Parameter
_POSITIONAL = (_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)
_BY_KEYWORD = (_Parameter.POSITIONAL_OR_KEYWORD, _Parameter.KEYWORD_ONLY)


class FunctionParameters:
    """A value stays where it is stored, by position or by keyword. A new one gets its keyword."""

    def __init__(self, job: JobDefinition, zone: tzinfo) -> None:
        declared = list(job.signature.parameters.values()) if job.signature else []
        self._positional = [each.name for each in declared if each.kind in _POSITIONAL]
        self._keywords = {each.name for each in declared if each.kind in _BY_KEYWORD}
        named = (each for each in declared if each.kind in (*_POSITIONAL, *_BY_KEYWORD))
        self.parameters = [_parameter(job, each, zone) for each in named]

    def read(self, arguments: Arguments) -> Values:
        args, kwargs = arguments
        found = {name: value for name, value in kwargs.items() if name in self._keywords}
        found |= zip(self._positional, args, strict=False)
        return Values(found, has_others=len(found) < len(args) + len(kwargs))

    def write(self, arguments: Arguments, changes: Mapping[str, Any]) -> Arguments:
        values = self.read(arguments).by_name | dict(changes)
        given = {name: value for name, value in values.items() if value is not MISSING}
        others = arguments.args[len(self._positional) :]
        # Those up to the last one that cannot go by keyword must all have a place.
        fixed = [
            n for n, name in enumerate(self._positional, 1) if name in given.keys() - self._keywords
        ]
        least = len(self._positional) if others else max(fixed, default=0)
        defaults, args = {each.name: each.default for each in self.parameters}, list[Any]()
        for name in self._positional[: max(least, len(arguments.args))]:
            if name not in given and len(args) >= least:
                break
            if not is_storable(value := given.pop(name, defaults[name])):
                raise LookupError(name)
            args.append(value)
        is_kept = arguments.kwargs.keys() - self._keywords | given.keys()
        kwargs = {name: value for name, value in arguments.kwargs.items() if name in is_kept}
        return Arguments(args + others, kwargs | given)


def _parameter(job: JobDefinition, declared: inspect.Parameter, zone: tzinfo) -> Parameter:
    default = MISSING if declared.default is declared.empty else declared.default
    annotation = _annotation(job, declared)
    is_annotated = annotation is not Any
    kind = kind_of(annotation, zone)
    if not is_annotated and isinstance(default, (bool, str, Enum, *TAGGED_TYPES)):
        kind = kind_of(type(default), zone)
    help_text = next(_notes(annotation), _documented(job.doc, declared.name))
    if any(_is_plain_enum(member) for member in alternatives(annotation)):
        help_text = sentences(help_text, _("The job gets the member's value, not the member."))
    return Parameter(
        name=declared.name,
        label=pretty_name(declared.name),
        kind=kind,
        is_checked=is_annotated,
        default=default.value if isinstance(default, Enum) else default,
        is_required=default is MISSING,
        takes_none=default is None or fits(None, annotation),
        help=help_text,
    )


def _notes(annotation: Any) -> Iterator[str]:
    """Yield the texts in `Annotated`, also where it is one side of a union."""
    if get_origin(annotation) is Annotated:
        yield from (str(n) for n in get_args(annotation)[1:] if isinstance(n, str | Promise))
    elif get_origin(annotation) in (Union, UnionType):
        for member in get_args(annotation):
            yield from _notes(member)


def _is_plain_enum(member: Any) -> bool:
    """Whether it is an enum whose members do not equal their values."""
    return isinstance(member, EnumType) and not issubclass(member, str | int)


def _annotation(job: JobDefinition, declared: inspect.Parameter) -> Any:
    """Resolve one annotation, so that a name which only type checkers import spoils no other."""
    if declared.annotation is declared.empty or job.function is None:
        return Any
    holder: Any = SimpleNamespace(__annotations__={"value": declared.annotation})
    names = getattr(inspect.unwrap(job.function), "__globals__", {})
    try:
        return get_type_hints(holder, names, include_extras=True)["value"]
    except Exception:  # an annotation is the project's code, and may raise anything
        return Any


def _documented(doc: str, name: str) -> str:
    """Return what a docstring in the style of Sphinx or Google says of a parameter."""
    start = rf"(?::param (?:\S+ )?{name}|{name}(?: \(.*?\))?):"
    found = re.search(rf"^( *){start}(.*(?:\n\1 +\S.*)*)", doc, re.MULTILINE)
    return " ".join(found[2].split()) if found else ""
