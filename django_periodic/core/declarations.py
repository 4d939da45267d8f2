"""The entries that code declares, through @periodic and PERIODIC["SCHEDULE"]."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from django_periodic.core import registry
from django_periodic.core.celery_entries import from_celery_entry, zone_field
from django_periodic.core.conf import get_settings
from django_periodic.core.discovery import all_jobs
from django_periodic.core.policies import DURATION_FIELDS, EMPTY, POLICY_FIELDS
from django_periodic.core.registry import Declaration, job_name, parse_aliases
from django_periodic.core.tags import tag, untag
from django_periodic.core.validation import (
    ARGUMENT_FIELDS,
    ENTRY_FIELDS,
    FIRST_FIELDS,
    InvalidFieldsError,
    empty_entry,
    to_instant,
    validate_entry,
)
from django_periodic.core.wording import show
from django_periodic.errors import ConfigurationError
from django_periodic.schedules import format_duration, parse_duration


def _fields(declaration: Declaration) -> dict[str, Any]:
    fields = {name: value for name, value in declaration.fields.items() if name != "aliases"}
    if "task" in fields:
        fields = from_celery_entry(fields)
    elif not fields.get("timezone"):
        fields |= zone_field(fields.get("schedule"))
    fields["job"] = job_name(declaration.target or fields.get("job"))
    fields.setdefault("name", fields["job"])
    return fields


def _from_settings(problems: list[str]) -> Iterator[Declaration]:
    for name, fields in get_settings().schedule.items():
        source = f'PERIODIC["SCHEDULE"][{show(name)}]'
        if not isinstance(fields, Mapping):
            problems.append(f"{source} is {show(fields)}: it must be a dict of entry fields.")
        elif fields.get("name", name) != name:
            problems.append(f"{source}: name: The key is the entry's name; leave this field out.")
        else:
            yield Declaration({**fields, "name": name}, source)


class Declarations(dict[str, dict[str, Any]]):
    """The clean fields of each declared entry, by its name."""

    def __init__(self) -> None:
        super().__init__()
        #: The former names of the entries that have any.
        self.aliases: dict[str, tuple[str, ...]] = {}


def _aliases(declaration: Declaration, name: str) -> tuple[str, ...]:
    """Return an entry's former names. One that is named after its job shares the job's."""
    job = None if "name" in declaration.fields else all_jobs().get(name)
    own = parse_aliases(declaration.fields.get("aliases", ()))
    return tuple(dict.fromkeys((*own, *(job.aliases if job else ()))))


def validate_declarations() -> tuple[Declarations, list[str]]:
    """Return the valid declarations, and what is wrong with the others."""
    all_jobs()
    entries = Declarations()
    problems: list[str] = []
    sources: dict[str, str] = {}
    for declaration in [*registry.decorated_entries.values(), *_from_settings(problems)]:
        try:
            values, faults = validate_entry(_fields(declaration))
        except InvalidFieldsError as error:
            values, faults = empty_entry(), error.problems
        try:
            aliases = _aliases(declaration, values["name"])
        except ValueError as error:
            aliases, faults["aliases"] = (), str(error)
        # MySQL compares names without regard to case.
        if (name := values["name"]) and (other := sources.get(name.casefold())):
            faults["name"] = f"{show(name)} is also declared by {other}; give each its own name=."
        for alias in aliases:
            if other := sources.get(alias.casefold()):
                faults["aliases"] = f"{show(alias)} is also a name or an alias of {other}."
        sources |= {each.casefold(): declaration.source for each in (name, *aliases)}
        problems += (f"{declaration.source}: {field}: {fault}" for field, fault in faults.items())
        if not faults:
            entries[name] = values
            entries.aliases |= {name: aliases} if aliases else {}
    return entries, problems


def declared_entries() -> Declarations:
    entries, problems = validate_declarations()
    if problems:
        raise ConfigurationError("\n".join(problems))
    return entries


def fields_to_json(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return an entry's clean fields as JSON.

    Later policies are left out while they are empty, so that every release gives the same JSON.
    """

    def encode(name: str, value: Any) -> Any:
        if name in ARGUMENT_FIELDS:
            return tag(value)
        if isinstance(value, timedelta):
            return format_duration(value)
        return value.isoformat() if isinstance(value, datetime) else value

    later = set(POLICY_FIELDS).difference(FIRST_FIELDS)
    given = (name for name in ENTRY_FIELDS if name not in later or values[name] not in EMPTY)
    return {name: encode(name, values[name]) for name in given}


def fields_from_json(stored: Any) -> dict[str, Any]:
    """Read what `fields_to_json` gave. What raw SQL has spoiled counts as not given."""
    values = empty_entry()
    for name in values.keys() & (stored if isinstance(stored, dict) else ()):
        with suppress(ValueError, RecursionError):
            if stored[name] is not None and name in DURATION_FIELDS:
                values[name] = parse_duration(stored[name])
            elif stored[name] is not None and name in ("starts_at", "ends_at"):
                values[name] = to_instant(stored[name])
            else:
                values[name] = untag(stored[name]) if name in ARGUMENT_FIELDS else stored[name]
    return values
