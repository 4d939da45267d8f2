"""Reads for the queries that every run passes through.

The ORM takes longer to build one of these, and to convert its rows, than the database to answer.
"""

import functools
import json
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from django.db.models import Model

from django_periodic.models.columns import stored_instant
from django_periodic.store.batches import field_of
from django_periodic.store.dialects import dialect


def numbers(values: Iterable[int]) -> str:
    """Whole numbers as the right side of an `IN`."""
    return f"({','.join(map(int.__repr__, values)) or 'NULL'})"


def not_among(jobs: Collection[str]) -> str:
    """A condition that takes these jobs as its parameters."""
    return f"AND job NOT IN ({', '.join(['%s'] * len(jobs))})" if jobs else ""


def skip_locked() -> str:
    """The clause that locks rows and passes over those that anyone else holds."""
    connection = dialect().connection
    if not (features := connection.features).has_select_for_update:
        return ""
    return str(
        connection.ops.for_update_sql(
            skip_locked=features.has_select_for_update_skip_locked,
            no_key=features.has_select_for_no_key_update,
        )
    )


def select(model: type[Model], names: tuple[str, ...], rest: str, *params: Any) -> list[Any]:
    """`SELECT names FROM table WHERE rest`, with values as the model's fields would give them.

    Equal values within a column are one object, so the caller must not change them.
    """
    sql = dialect()
    found = sql.query(f"{_select_from(model, names, sql.connection.alias)} WHERE {rest}", params)
    if not found:
        return found
    columns: list[Sequence[Any]] = list(zip(*found, strict=True))
    for position, name in enumerate(names):
        if convert := _converter(field_of(model, name), sql.connection):
            column = columns[position]
            converted = {raw: None if raw is None else convert(raw) for raw in set(column)}
            columns[position] = list(map(converted.__getitem__, column))
    return list(zip(*columns, strict=True))


@functools.cache
def _select_from(model: type[Model], names: tuple[str, ...], alias: str) -> str:
    columns = ", ".join(dialect().selected(field_of(model, name)) for name in names)
    return f"SELECT {columns} FROM {model._meta.db_table}"


def _json_or_text(raw: Any) -> Any:
    try:
        return json.loads(raw)
    except (ValueError, RecursionError):
        return raw


def _converter(field: Any, connection: Any) -> Callable[[Any], Any] | None:
    kind = field.get_internal_type()
    if kind == "JSONField":
        return _json_or_text
    if kind == "BooleanField":
        return bool
    if kind == "DateTimeField":
        return stored_instant
    if kind == "DurationField":
        return next(iter(field.get_db_converters(connection)), None)
    return None
