"""Fetches django-celery-beat's rows, from its tables or its dumps, without importing it."""

from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.conf import settings
from django.db import connections

from django_periodic.core.wording import show
from django_periodic.importers.files import Document
from django_periodic.importers.source import SourceError

#: In the order in which django-celery-beat looks for a task's schedule.
KINDS = ("interval", "crontab", "solar", "clocked")
_APP = "django_celery_beat"
_TASKS = "periodictask"

Row = dict[str, Any]
#: Rows by model and primary key. None stands for a key that two files give different rows.
_Rows = Mapping[tuple[str, str], Row | None]


@dataclass(frozen=True)
class TaskRow:
    """A periodic task's row, with the schedule rows that it may refer to."""

    where: str
    columns: Row
    schedules: _Rows

    def schedule(self) -> tuple[str, Row]:
        """Return the kind and the row of the task's schedule."""
        for kind in KINDS:
            if (key := self.columns.get(kind)) is None:
                continue
            if (address := (f"{kind}schedule", str(key))) not in self.schedules:
                raise SourceError(
                    f"Its {kind} schedule {show(key)} is missing; a dump must hold all of {_APP}."
                )
            if (row := self.schedules[address]) is None:
                raise SourceError(f"The files disagree about its {kind} schedule {show(key)}.")
            return kind, row
        raise SourceError("It has no schedule.")


def rows_from_tables(alias: str) -> list[TaskRow]:
    if alias not in connections:
        raise SourceError(f"{show(alias)} is not in DATABASES.")
    tables = connections[alias].introspection.table_names()
    if f"{_APP}_{_TASKS}" not in tables:
        raise SourceError(
            f"The database {show(alias)} has no table {_APP}_{_TASKS}; "
            "pass --database, or the files that dumpdata wrote."
        )
    # Tasks first, so that one added meanwhile cannot point to a schedule that was not read.
    tasks = list(_select(alias, _TASKS))
    schedules = {
        (model, str(row["id"])): row
        for model in (f"{kind}schedule" for kind in KINDS)
        if f"{_APP}_{model}" in tables
        for row in _select(alias, model)
    }
    return [TaskRow(f"task {show(row['name'])}", row, schedules) for row in tasks]


def _select(alias: str, model: str) -> Iterator[Row]:
    connection = connections[alias]
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {connection.ops.quote_name(f'{_APP}_{model}')} ORDER BY id")
        names = [column[0].removesuffix("_id") for column in cursor.description]
        for values in cursor.fetchall():
            row = dict(zip(names, values, strict=True))
            for name, value in row.items():
                if isinstance(value, datetime) and settings.USE_TZ and value.tzinfo is None:
                    row[name] = value.replace(tzinfo=connection.timezone)
            yield row


def rows_from_dumps(documents: Sequence[Document]) -> list[TaskRow]:
    """Return the tasks in files that `dumpdata` wrote.

    A task's schedule is looked for in its own file first, and then in the others.
    """
    tasks = []
    everywhere: dict[tuple[str, str], Row | None] = {}
    for document in documents:
        own: dict[tuple[str, str], Row | None] = {}
        schedules = ChainMap(own, everywhere)
        for model, records in _records(document).items():
            for key, row in records:
                if model == _TASKS:
                    where = f"{document.name}, task {show(row.get('name', key))}"
                    tasks.append(TaskRow(where, row, schedules))
                    continue
                for rows in (own, everywhere):
                    if rows.setdefault((model, str(key)), row) != row:
                        rows[model, str(key)] = None
    return tasks


def _records(document: Document) -> dict[str, list[tuple[Any, Row]]]:
    content, records = document.json(), defaultdict(list)
    if not isinstance(content, list):
        raise SourceError(
            f'{document.name} is not the list that "manage.py dumpdata {_APP}" writes. '
            'For a file from "periodic export", use "periodic import json".'
        )
    for number, record in enumerate(content, 1):
        match record:
            case {"model": str(label), "fields": dict(row)}:
                app, _, model = label.lower().partition(".")
                if app in (_APP, "djcelery"):
                    records[model].append((record.get("pk"), row))
            case _:
                raise SourceError(
                    f'{document.name}, record {number}: {show(record)} lacks "model" or "fields".'
                )
    if content and not records:
        raise SourceError(f"{document.name} holds no records of {_APP}.")
    return records
