"""The entries that code declares, through @periodic and PERIODIC["SCHEDULE"]."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from django_periodic.core import registry
from django_periodic.core.celery_entries import from_celery_entry, zone_field
from django_periodic.core.conf import get_settings
from django_periodic.core.discovery import all_jobs
from django_periodic.core.policies import DURATION_FIELDS
from django_periodic.core.registry import Declaration
from django_periodic.core.validation import (
    ENTRY_FIELDS,
    InvalidFieldsError,
    empty_entry,
    to_instant,
    validate_entry,
)
from django_periodic.core.wording import show
from django_periodic.errors import ConfigurationError
from django_periodic.schedules import format_duration, parse_duration


def job_name(target: Any) -> Any:
    """Return the name of a job, a django.tasks task or a Celery task. A name is left as it is."""
    return getattr(target, "module_path", None) or getattr(target, "name", target)


def _fields(declaration: Declaration) -> dict[str, Any]:
    fields = dict(declaration.fields)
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


def validate_declarations() -> tuple[dict[str, dict[str, Any]], list[str]]:
    """Return the valid declarations by name, and what is wrong with the others."""
    all_jobs()
    entries: dict[str, dict[str, Any]] = {}
    problems: list[str] = []
    sources: dict[str, str] = {}
    for declaration in [*registry.decorated_entries.values(), *_from_settings(problems)]:
        try:
            values, faults = validate_entry(_fields(declaration))
        except InvalidFieldsError as error:
            values, faults = empty_entry(), error.problems
        # MySQL compares names without regard to case.
        if (name := values["name"]) and (other := sources.get(name.casefold())):
            faults["name"] = f"{show(name)} is also declared by {other}; give each its own name=."
        sources[name.casefold()] = declaration.source
        problems += (f"{declaration.source}: {field}: {fault}" for field, fault in faults.items())
        if not faults:
            entries[name] = values
    return entries, problems


def declared_entries() -> dict[str, dict[str, Any]]:
    entries, problems = validate_declarations()
    if problems:
        raise ConfigurationError("\n".join(problems))
    return entries


def fields_to_json(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return an entry's clean fields as JSON."""

    def encode(value: Any) -> Any:
        if isinstance(value, timedelta):
            return format_duration(value)
        return value.isoformat() if isinstance(value, datetime) else value

    return {name: encode(values[name]) for name in ENTRY_FIELDS}


def fields_from_json(stored: Any) -> dict[str, Any]:
    """Read what `fields_to_json` gave. What raw SQL has spoiled counts as not given."""
    values = empty_entry()
    for name in values.keys() & (stored if isinstance(stored, dict) else ()):
        with suppress(ValueError):
            if stored[name] is not None and name in DURATION_FIELDS:
                values[name] = parse_duration(stored[name])
            elif stored[name] is not None and name in ("starts_at", "ends_at"):
                values[name] = to_instant(stored[name])
            else:
                values[name] = stored[name]
    return values
