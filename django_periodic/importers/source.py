"""The types in which every reader returns the contents of its source."""

import hashlib
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from django_periodic.core.validation import MAX_NAME_LENGTH
from django_periodic.errors import PeriodicError


class SourceError(PeriodicError, ValueError):
    """A source, or a part of one, that cannot be imported."""


class ImportAction(StrEnum):
    CREATE = "create"
    OVERWRITE = "overwrite"
    UNCHANGED = "unchanged"
    DIFFERS = "differs"


@dataclass(kw_only=True)
class Candidate:
    """An entry or a calendar that a source asks for, not yet validated."""

    #: Its place in the source, such as "line 8".
    where: str
    fields: dict[str, Any]
    #: Columns such as `run_count`, which only a new row is given.
    state: dict[str, Any] = field(default_factory=dict)
    #: The `family` and `family_key` of a member of a family.
    membership: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    #: The generated name that an earlier import may have given it, if the other lines differed.
    former_name: str | None = None
    #: Whether it is imported even though COMMANDS does not list its command yet.
    allows_unlisted_command: bool = False
    #: The backend for a new entry, if the source names none. A stored entry keeps its own.
    backend_if_new: str = ""


@dataclass(frozen=True)
class ImportProblem:
    """A reason why part of a source cannot be imported, with its place in the source."""

    where: str
    cause: str

    def __str__(self) -> str:
        return f"{self.where}: {self.cause}"


@dataclass
class ParsedSource:
    """The candidates, problems and notes that a reader found in a source."""

    candidates: list[Candidate] = field(default_factory=list)
    calendars: list[Candidate] = field(default_factory=list)
    problems: list[ImportProblem] = field(default_factory=list)
    #: Notes for the user about the source as a whole.
    notes: list[str] = field(default_factory=list)
    #: Whether the jobs are named as Celery tasks.
    is_from_celery: bool = False


def short_digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=4).hexdigest()


def shorten_name(name: Any) -> Any:
    """Shorten a name that is too long for the column, keeping it distinct."""
    if not isinstance(name, str) or len(name) <= MAX_NAME_LENGTH:
        return name
    suffix = f"-{short_digest(name)}"
    return name[: MAX_NAME_LENGTH - len(suffix)] + suffix
