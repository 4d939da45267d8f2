"""What a source holds, in our terms."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

from django_periodic.core.validation import MAX_NAME_LENGTH
from django_periodic.errors import PeriodicError


class SourceError(PeriodicError, ValueError):
    """A source, or a part of one, that cannot be imported."""


@dataclass(kw_only=True)
class Candidate:
    """An entry that a source asks for, not yet validated."""

    #: Its place in the source, such as "line 8".
    where: str
    fields: dict[str, Any]
    #: Columns such as `run_count`, which only a new row is given.
    state: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    #: A generated name that an earlier import may have given it, in other company.
    former_name: str | None = None
    #: Whether it comes over even though COMMANDS does not list its command yet.
    may_await_setting: bool = False


@dataclass(frozen=True)
class Problem:
    where: str
    cause: str

    def __str__(self) -> str:
        return f"{self.where}: {self.cause}"


@dataclass
class Reading:
    candidates: list[Candidate] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    #: What the user should know about the source as a whole.
    notes: list[str] = field(default_factory=list)
    #: Whether the jobs are named as Celery tasks.
    is_from_celery: bool = False


def short_digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=4).hexdigest()


def fitted_name(name: Any) -> Any:
    """Shorten a name that is too long for the column, keeping it distinct."""
    if not isinstance(name, str) or len(name) <= MAX_NAME_LENGTH:
        return name
    suffix = f"-{short_digest(name)}"
    return name[: MAX_NAME_LENGTH - len(suffix)] + suffix
