"""Transactions, locks, and the plain SQL that every run passes through.

For those queries the ORM takes longer to build the statement, and to convert its rows, than the
database takes to answer. Everything else uses the ORM.
"""

import functools
import json
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import datetime
from typing import Any

from django.apps import apps
from django.db import Error, connections
from django.db.models import F, Lookup, Model, QuerySet

from django_periodic.core.conf import get_settings
from django_periodic.core.payloads import nests_deeper_than
from django_periodic.core.tags import PREFIX, untag
from django_periodic.core.tuning import BATCH_ROWS, LOCK_TIMEOUT
from django_periodic.errors import ConfigurationError
from django_periodic.models.columns import InstantField, PendingIndex
from django_periodic.models.readable import duration_sql, stored_instant
from django_periodic.models.routing import primary
from django_periodic.store.database.dialect import Columns, Dialect, field_of, is_tagged, listed
from django_periodic.store.database.mysql import MySQL
from django_periodic.store.database.pipeline import Later
from django_periodic.store.database.postgresql import PostgreSQL
from django_periodic.store.database.sqlite import SQLite

#: What follows WHERE, and its parameters.
Clause = tuple[str, Sequence[Any]]
ALL_ROWS: Clause = "1 = 1", ()
#: The values of the rows that were locked, by id, and the ids of those that others hold.
Locked = tuple[dict[Any, Any], set[int]]
_DIALECTS: dict[str, type[Dialect]] = {"sqlite": SQLite, "mysql": MySQL, "postgresql": PostgreSQL}
_INSTANT = InstantField()
#: Newer Pythons parse more levels than they can copy or pickle.
_DEEPEST_JSON = 100


def dialect() -> Dialect:
    connection = connections[primary()]
    return _DIALECTS.get(connection.vendor, Dialect)(connection)


def transaction() -> AbstractContextManager[None]:
    """Open a short transaction, or a savepoint if one is open. Either has a `Pipeline`."""
    sql = dialect()
    most_idle = max(get_settings().heartbeat.total_seconds(), LOCK_TIMEOUT)
    return sql.transaction(most_idle) if sql.connection.get_autocommit() else sql.savepoint()


def on_indexes() -> AbstractContextManager[None]:
    """Wrap reads that PostgreSQL, given stale statistics or dead rows, would answer by a scan."""
    return transaction() if dialect().needs_planner_settings else nullcontext()


def drop_connection() -> None:
    """Close the connection after an error, so that the next query starts on a new one."""
    if not (connection := dialect().connection).in_atomic_block:
        with suppress(Error):
            connection.close()


def columns_in(model: type[Model]) -> set[str]:
    """Return the columns that the table really has. A later release may have added some."""
    with dialect().connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {model._meta.db_table} WHERE id = 0")
        cursor.fetchall()
        return {column[0] for column in cursor.description}


def require_tables() -> None:
    """Raise if our migrations have not all been applied."""
    connection = dialect().connection
    present = set(connection.introspection.table_names(include_views=True))
    for model in apps.get_app_config("django_periodic").get_models():
        wanted = {field.column for field in model._meta.concrete_fields}
        is_missing = model._meta.db_table not in present
        if is_missing or wanted - columns_in(model) or _lacks_pending_indexes(model):
            option = "" if connection.alias == "default" else f" --database {connection.alias}"
            raise ConfigurationError(
                f"The tables of django_periodic are {'missing' if is_missing else 'out of date'}. "
                f'Run "manage.py migrate{option}" first.'
            )


def _lacks_pending_indexes(model: type[Model]) -> bool:
    """Whether the migration that only adds these indexes has yet to be applied."""
    if not (
        wanted := {each.name for each in model._meta.indexes if isinstance(each, PendingIndex)}
    ):
        return False
    with (connection := dialect().connection).cursor() as cursor:
        return (
            not wanted
            <= connection.introspection.get_constraints(cursor, model._meta.db_table).keys()
        )


def numbers(values: Iterable[Any]) -> str:
    """Return the whole numbers among these values as the right side of an `IN`."""
    return f"({listed(values)})"


def where_in(column: str, ids: Collection[Any], rest: str = "", *params: Any) -> list[Clause]:
    """Return a clause for the rows with these numbers in a column, or no clause for no numbers."""
    return [(f"{column} {dialect().among(ids)} {rest}", params)] if ids else []


def parameter(instant: datetime) -> Any:
    return _INSTANT.get_db_prep_value(instant, connections[primary()])


class Among(Lookup):
    """`column IN (1, 2, 3)` for whole numbers, at a fraction of the cost of `__in`."""

    prepare_rhs = False

    def __init__(self, column: str, values: Iterable[Any]) -> None:
        super().__init__(F(column), numbers(values))

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        column, params = compiler.compile(self.lhs)
        return f"{column} IN {self.rhs}", params


def rows(model: type[Model], ids: Iterable[Any] | None = None) -> QuerySet[Any]:
    """Return a table, or these rows of it, on the primary and without its public manager."""
    table: QuerySet[Any] = QuerySet(model, using=primary())
    return table if ids is None else table.filter(Among("id", ids))


def _lock_options() -> dict[str, bool]:
    features = dialect().connection.features
    return {
        "skip_locked": features.has_select_for_update_skip_locked,
        "no_key": features.has_select_for_no_key_update,
    }


def locking(queryset: QuerySet[Any]) -> QuerySet[Any]:
    """Lock the rows, passing over those that anyone else holds, so that the loop never waits."""
    return queryset.select_for_update(**_lock_options())  # type: ignore[arg-type]


def lock_ids(queryset: QuerySet[Any], limit: int | None = None) -> list[int]:
    return list(locking(queryset).values_list("id", flat=True)[:limit])


def update_free_rows(queryset: QuerySet[Any], **values: Any) -> int:
    """Update one batch of the rows that nobody else holds, and return how many there were."""
    with transaction():
        ids = lock_ids(queryset, BATCH_ROWS)
        return rows(queryset.model, ids).update(**values) if ids else 0


def select(
    model: type[Model], names: tuple[str, ...], *clauses: Clause, lock: bool = False
) -> list[Any]:
    return select_later(model, names, *clauses, lock=lock)()


def select_later(
    model: type[Model], names: tuple[str, ...], *clauses: Clause, lock: bool = False
) -> Later[list[Any]]:
    """Select the rows that any clause finds, in one statement, with the values of their fields.

    Equal values within a column are one object, so the caller must not change them.
    """
    if not clauses:
        return list
    sql, suffix = dialect(), ""
    if lock and sql.connection.features.has_select_for_update:
        suffix = sql.connection.ops.for_update_sql(**_lock_options())
    start = _select_from(model, names, sql.connection.alias)
    statement = sql.union([f"{start} WHERE {where} {suffix}" for where, _ in clauses])
    found = sql.query_later(statement, [value for _, params in clauses for value in params])
    return lambda: _converted(model, names, found())


def _converted(model: type[Model], names: tuple[str, ...], found: list[Any]) -> list[Any]:
    if not found:
        return found
    connection = connections[primary()]
    columns: list[Sequence[Any]] = list(zip(*found, strict=True))
    for position, name in enumerate(names):
        if convert := _converter(field_of(model, name), connection):
            column = columns[position]
            converted = {raw: None if raw is None else convert(raw) for raw in set(column)}
            columns[position] = list(map(converted.__getitem__, column))
    return list(zip(*columns, strict=True))


def lock_by_id(model: type[Model], ids: set[Any], names: tuple[str, ...]) -> Locked:
    return lock_by_id_later(model, ids, names)()


def lock_by_id_later(model: type[Model], ids: set[Any], names: tuple[str, ...]) -> Later[Locked]:
    found = select_later(model, ("id", *names), *where_in("id", ids), lock=True)

    def result() -> Locked:
        locked = {row[0]: row[1:] for row in found()}
        missing = ids.difference(locked)
        return locked, set(rows(model, missing).values_list("id", flat=True)) if missing else set()

    return result


def lock_or_add_later(model: type[Model], ids: set[int], **values: Any) -> Later[dict[Any, Any]]:
    """Lock these rows, less those that others hold, and give their values of these fields.

    Rows that are missing are first inserted, with the values given.
    """
    found = lock_by_id_later(model, ids, names := tuple(values))

    def result() -> dict[Any, Any]:
        locked, held = found()
        if new := sorted(ids - locked.keys() - held):
            rows(model).bulk_create([model(id=pk, **values) for pk in new], ignore_conflicts=True)
            locked |= lock_by_id(model, set(new), names)[0]
        return locked

    return result


def update_each(model: type[Model], names: Sequence[str], values: Iterable[Sequence[Any]]) -> None:
    """Give each row its own values, in one statement. "id" is among the names."""
    if (batch := Columns(model, names, values)).ids:
        dialect().update(batch)


def exists(lookup: QuerySet[Any]) -> Clause:
    """Compile a lookup into the test that it finds any row, for `which_hold`."""
    select, params = lookup.values("id").query.get_compiler(primary()).as_sql()
    return f"EXISTS({select})", params


def which_hold(**tests: Clause) -> set[str]:
    """Return the names of the tests that are true. It takes one statement."""
    select = f"SELECT {', '.join(test for test, _ in tests.values())}"
    params = [value for _, own in tests.values() for value in own]
    [answers] = dialect().query_on_indexes(select, params)
    return {name for name, answer in zip(tests, answers, strict=True) if answer}


def json_or_text(raw: Any) -> Any:
    """Parse a stored value. What raw SQL has spoiled, or nested too deeply to copy, stays text."""
    try:
        value = json.loads(raw)
    except (ValueError, TypeError, RecursionError):
        return raw
    return (
        raw if len(raw) > 2 * _DEEPEST_JSON and nests_deeper_than(_DEEPEST_JSON, value) else value
    )


def _tagged_or_text(raw: Any) -> Any:
    value = json_or_text(raw)
    return untag(value) if isinstance(raw, str) and PREFIX in raw else value


@functools.cache
def _select_from(model: type[Model], names: tuple[str, ...], alias: str) -> str:
    sql, columns = dialect(), []
    for field in (field_of(model, name) for name in names):
        column, kind = sql.name(field), field.get_internal_type()
        if kind == "DateTimeField":
            column = sql.instant(column)
        elif kind == "DurationField":
            column = duration_sql(column, sql.connection.vendor)
        columns.append(f"{column} AS {field.column}_")  # so that ORDER BY means the column itself
    return f"SELECT {', '.join(columns)} FROM {model._meta.db_table}"


def _converter(field: Any, connection: Any) -> Callable[[Any], Any] | None:
    kind = field.get_internal_type()
    if kind == "DurationField":
        return next(reversed(field.get_db_converters(connection)), None)
    if is_tagged(field):
        return _tagged_or_text
    converters = {"JSONField": json_or_text, "BooleanField": bool, "DateTimeField": stored_instant}
    return converters.get(kind)
