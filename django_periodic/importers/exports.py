"""Writes and reads the file format of `periodic export`."""

import codecs
import json
from collections.abc import Iterable, Mapping
from typing import Any

from django_periodic.core.declarations import fields_to_json
from django_periodic.core.tags import untag
from django_periodic.core.times import default_timezone
from django_periodic.core.validation import ARGUMENT_FIELDS, ENTRY_FIELDS
from django_periodic.core.wording import show
from django_periodic.importers.files import Document
from django_periodic.importers.source import Candidate, ImportProblem, ParsedSource, SourceError

FORMAT = "django-periodic"
#: Version 2 has tagged arguments. Only an export with some is given it, so older releases can
#: read all others.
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


def export_text(rows: Iterable[Mapping[str, Any]], encoding: str) -> str:
    """Return the text of an export.

    It is sorted, has one value to a line and holds no run state, so that a diff shows only edits.
    """
    entries = [
        {
            name: json.loads(json.dumps(value, sort_keys=True))
            for name, value in without_blanks(entry_to_json(row)).items()
        }
        for row in sorted(rows, key=lambda row: str(row["name"]))
    ]
    arguments = [entry.get(name) for entry in entries for name in ARGUMENT_FIELDS]
    version = PLAIN_VERSION if untag(arguments) == arguments else VERSION
    content = {"format": FORMAT, "version": version, "entries": entries}
    # Escapes keep it valid UTF-8 on its way through any other encoding.
    needs_escapes = codecs.lookup(encoding).name != "utf-8"
    return json.dumps(content, indent=2, ensure_ascii=needs_escapes) + "\n"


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
    if unknown := content.keys() - {"format", "version", "entries"}:
        raise SourceError(f"{document.name} has the unknown key {show(min(unknown))}.")
    if not isinstance(entries := content.get("entries"), list):
        raise SourceError(f'{document.name} has no list of "entries".')
    parsed = ParsedSource()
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
            candidate = Candidate(where=where, fields=fields, allows_unlisted_command=True)
            parsed.candidates.append(candidate)
    return parsed


def _with_untagged_arguments(fields: dict[str, Any]) -> dict[str, Any]:
    try:
        given = fields.keys() & ARGUMENT_FIELDS
        return fields | {name: untag(fields[name], strict=True) for name in given}
    except RecursionError:
        raise ValueError("Its arguments are nested too deeply.") from None
