"""What the form needs to know of a job's parameters, be it a function or a command."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from django_periodic.admin.arguments.kinds import Kind

#: Stands for an argument that is not given, or a default that there is not.
MISSING: Any = object()


@dataclass(frozen=True, kw_only=True)
class Parameter:
    name: str
    label: str
    kind: Kind
    default: Any = MISSING
    is_required: bool = False
    takes_none: bool = False
    #: False if the kind is only a guess from the default.
    is_checked: bool = True
    help: str = ""

    def accepts(self, value: Any) -> bool:
        return self.takes_none if value is None else not self.is_checked or self.kind.fits(value)


class Arguments(NamedTuple):
    args: list[Any]
    kwargs: dict[str, Any]


class Values(NamedTuple):
    by_name: dict[str, Any]
    #: Whether the arguments also hold something that belongs to no parameter's input.
    has_others: bool


class Parameters(Protocol):
    """Translates between stored arguments and a value for each parameter."""

    parameters: list[Parameter]

    def read(self, arguments: Arguments) -> Values:
        """Raise ValueError if the arguments cannot be told apart."""

    def write(self, arguments: Arguments, changes: Mapping[str, Any]) -> Arguments:
        """Return the arguments with these values, where MISSING removes one. All else stays.

        Raise LookupError with the name of a parameter that later ones cannot do without.
        """
