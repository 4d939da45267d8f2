"""Writes and reads the file format of `periodic export`."""

import codecs
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from django_periodic.core.declarations import fields_to_json
from django_periodic.core.tags import untag
from django_periodic.core.times import default_timezone
from django_periodic.core.validation import ARGUMENT_FIELDS, ENTRY_FIELDS
from django_periodic.core.wording import show
from django_periodic.importers.calendars import calendar_to_json
from django_periodic.importers.families import MEMBER_COLUMNS
from django_periodic.importers.files import Document
from django_periodic.importers.source import Candidate, ImportProblem, ParsedSource, SourceError
from django_periodic.importers.streaming import sorted_on_disk

FORMAT = "django-periodic"
#: Version 2 has tagged arguments. Only an export with some is given it, so older releases can
#: read all others, or else refuse them by name, as they do calendars and unknown fields.
PLAIN_VERSION, VERSION = 1, 2


def entry_to_json(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return every editable field, in a form that does not depend on the database."""
    until = values["paused_until"]
    return {
        **dict.fromkeys(ENTRY_FIELDS),
        **fields_to_json(values),
        "timezone": values["timezone"] or default_timezone(),
        "pause_reason": values["pause_reason"],
        "paused_until": until and until.isoformat(),
    }


def without_blanks(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}


def _membership(fields: Mapping[str, Any]) -> dict[str, Any]:
    return without_blanks({name: fields.get(name) for name in MEMBER_COLUMNS})


def export_parts(
    rows: Iterable[Mapping[str, Any]], calendars: Iterable[Mapping[str, Any]], encoding: str
) -> Iterator[str]:
    """Yield the text of an export in parts. All the rows are read before the first part.

    It is sorted, has one value to a line and holds no run state, so that a diff shows only edits.
    """
    # Escapes keep it valid UTF-8 on its way through any other encoding.
    needs_escapes = codecs.lookup(encoding).name != "utf-8"
    encode = json.JSONEncoder(indent=2, ensure_ascii=needs_escapes).encode
    content: dict[str, Any] = {"format": FORMAT, "version": PLAIN_VERSION}

    def name_and_text(row: Mapping[str, Any]) -> tuple[str, str]:
        entry = _exported_entry(row)
        arguments = [entry.get(name) for name in ARGUMENT_FIELDS]
        if untag(arguments) != arguments:
            content["version"] = VERSION
        # Half a surrogate pair, which raw SQL can store, is no UTF-8 until it is an escape.
        text = encode(entry).encode(errors="backslashreplace").decode()
        return str(row["name"]), f"\n{text}".replace("\n", "\n    ")

    with sorted_on_disk(map(name_and_text, rows)) as entries:
        if by_name := sorted(calendars, key=lambda row: str(row["name"])):
            content["calendars"] = [without_blanks(calendar_to_json(row)) for row in by_name]
        yield encode(content).removesuffix("\n}") + ',\n  "entries": ['
        separator = ""
        for text in entries:
            yield separator + text
            separator = ","
        yield "\n  ]\n}\n" if separator else "]\n}\n"


def _exported_entry(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields that are not blank, with the keys of any objects in them sorted."""
    fields = without_blanks(entry_to_json(row))
    for name, value in fields.items():
        if isinstance(value, list | dict):
            fields[name] = json.loads(json.dumps(value, sort_keys=True))
    return fields | _membership(row)


def read_export(document: Document) -> ParsedSource:
    content = document.json()
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise SourceError(
            f'{document.name} lacks the "format": "{FORMAT}" that "periodic export" writes. For '
            'a file from dumpdata, use loaddata or "periodic import celery-beat".'
        )
    if type(version := content.get("version")) is not int:
        raise SourceError(
            f'In {document.name}, "version" is {show(version)}: it must be a whole number without '
            f'quotes, as in "version": {PLAIN_VERSION}.'
        )
    if version not in (PLAIN_VERSION, VERSION):
        raise SourceError(
            f"{document.name} has version {show(version)}, and this release reads "
            f"{PLAIN_VERSION} and {VERSION}."
        )
    if unknown := content.keys() - {"format", "version", "calendars", "entries"}:
        raise SourceError(f"{document.name} has the unknown key {show(min(unknown))}.")
    if not isinstance(entries := content.get("entries"), list):
        raise SourceError(f'{document.name} has no list of "entries".')
    if not isinstance(calendars := content.get("calendars", []), list):
        raise SourceError(f'In {document.name}, "calendars" is not a list.')
    parsed = ParsedSource()
    for number, fields in enumerate(calendars, 1):
        if isinstance(fields, dict):
            where = f"calendar {number}, {show(fields.get('name'))}"
            parsed.calendars.append(Candidate(where=where, fields=fields))
        else:
            problem = ImportProblem(f"calendar {number}", f"{show(fields)} is not an object.")
            parsed.problems.append(problem)
    for number, fields in enumerate(entries, 1):
        if not isinstance(fields, dict):
            problem = ImportProblem(f"entry {number}", f"{show(fields)} is not an object.")
            parsed.problems.append(problem)
            continue
        where = f"entry {number}, {show(fields.get('name'))}"
        try:
            fields = fields if version == PLAIN_VERSION else _with_untagged_arguments(fields)
        except ValueError as error:
            parsed.problems.append(ImportProblem(where, str(error)))
        else:
            own = {name: value for name, value in fields.items() if name not in MEMBER_COLUMNS}
            candidate = Candidate(
                where=where,
                fields=own,
                membership=_membership(fields),
                allows_unlisted_command=True,
            )
            parsed.candidates.append(candidate)
    return parsed


def _with_untagged_arguments(fields: dict[str, Any]) -> dict[str, Any]:
    try:
        given = fields.keys() & ARGUMENT_FIELDS
        return fields | {name: untag(fields[name], strict=True) for name in given}
    except RecursionError:
        raise ValueError("Its arguments are nested too deeply.") from None
