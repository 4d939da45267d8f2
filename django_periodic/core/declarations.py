"""The entries that code declares, through @periodic and PERIODIC["SCHEDULE"]."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from django_periodic.core import registry
from django_periodic.core.celery_entries import from_celery_entry, zone_field
from django_periodic.core.conf import get_settings
from django_periodic.core.discovery import all_jobs
from django_periodic.core.families import FamilyDeclaration, parse_function, with_key
from django_periodic.core.policies import DURATION_FIELDS, EMPTY
from django_periodic.core.registry import Declaration, job_name, parse_aliases
from django_periodic.core.tags import tag, untag
from django_periodic.core.validation import (
    ADDED_FIELDS,
    ARGUMENT_FIELDS,
    ENTRY_FIELDS,
    InvalidFieldsError,
    cycle_problem,
    empty_entry,
    to_instant,
    validate_entry,
)
from django_periodic.core.wording import show, suggest
from django_periodic.errors import ConfigurationError
from django_periodic.schedules import format_duration, parent_in, parse_duration

_FUNCTIONS = {
    "for_each": ("lambda: Tenant.objects.all()", 0),
    "fields": ('lambda tenant: {"timezone": tenant.zone}', 1),
}
_NO_FIELDS = ("aliases", *_FUNCTIONS)
_families: tuple[object, Mapping[str, FamilyDeclaration]] = None, {}


def _fields(declaration: Declaration) -> dict[str, Any]:
    fields = {name: value for name, value in declaration.fields.items() if name not in _NO_FIELDS}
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
        #: The declarations with `for_each`, which are not among the entries. Parents come first.
        self.families: dict[str, FamilyDeclaration] = {}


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
    parents: dict[str, str | None] = {}
    families: dict[str, FamilyDeclaration] = {}
    for declaration in [*registry.decorated_entries.values(), *_from_settings(problems)]:
        values, functions, faults = _validate(declaration)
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
        parents[name] = parent_in(values["schedule"])
        if not faults and functions:
            families[name] = FamilyDeclaration(
                template=values,
                for_each=functions["for_each"],
                fields=functions.get("fields"),
                aliases=aliases,
            )
        elif not faults:
            entries[name] = values
            entries.aliases |= {name: aliases} if aliases else {}
    for name in (*entries, *families):
        if fault := _parent_problem(name, parents, families):
            problems.append(f"{sources[name.casefold()]}: schedule: {fault}")
    in_order = sorted(families, key=lambda name: len(_ancestors(name, parents)))
    entries.families = {name: families[name] for name in in_order}
    return entries, problems


def _validate(declaration: Declaration) -> tuple[dict[str, Any], dict[str, Any], dict[str, str]]:
    """Return a declaration's clean fields, the functions that make it a family, and its faults."""
    functions, faults = {}, {}
    given = {n: f for n in _FUNCTIONS if (f := declaration.fields.get(n)) is not None}
    for name, value in given.items():
        try:
            functions[name] = parse_function(value, *_FUNCTIONS[name])
        except ValueError as error:
            faults[name] = str(error)
    if given and "for_each" not in given:
        faults["fields"] = "It gives the fields for each object, so it needs for_each."
    try:
        fields = with_key(_fields(declaration), "KEY") if given else _fields(declaration)
    except InvalidFieldsError as error:
        return empty_entry(), functions, faults | error.problems
    values, problems = validate_entry(fields, is_partial="fields" in given)
    values["args"] = values["args"][1:] if given else values["args"]
    return values, functions, faults | problems


def _ancestors(name: str, parents: Mapping[str, str | None]) -> list[str]:
    found: list[str] = []
    while (parent := parents.get(found[-1] if found else name)) and parent not in found:
        found.append(parent)
    return found


def _parent_problem(name: str, parents: Mapping[str, str | None], families: Collection[str]) -> str:
    """Name the problem with the entry that a declaration runs after. It must be declared too."""
    if (parent := parents[name]) is None:
        return ""
    if parent in families and name not in families:
        return f"{show(parent)} is a family, and an entry can only run after one other entry."
    if parent not in parents and not any(parent.startswith(f"{each}:") for each in families):
        return f"No entry named {show(parent)} is declared in code.{suggest(parent, parents)}"
    ancestors = _ancestors(name, parents)
    return cycle_problem([name, *ancestors]) if name in ancestors else ""


def declared_entries() -> Declarations:
    entries, problems = validate_declarations()
    if problems:
        raise ConfigurationError("\n".join(problems))
    return entries


def declared_families() -> Mapping[str, FamilyDeclaration]:
    """Return the families. Requests ask for them, so they are kept for as long as the jobs are."""
    global _families
    if _families[0] is not (jobs := all_jobs()):
        _families = jobs, declared_entries().families
    return _families[1]


def fields_to_json(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return an entry's clean fields as JSON.

    Later fields are left out while they are empty, so that every release gives the same JSON.
    """

    def encode(name: str, value: Any) -> Any:
        if name in ARGUMENT_FIELDS:
            return tag(value)
        if isinstance(value, timedelta):
            return format_duration(value)
        return value.isoformat() if isinstance(value, datetime) else value

    given = (name for name in ENTRY_FIELDS if name not in ADDED_FIELDS or values[name] not in EMPTY)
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
