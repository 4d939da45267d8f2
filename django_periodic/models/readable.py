"""Selects times and durations so that no stored value can make a query fail.

Raw SQL can store what Python cannot hold, such as 'infinity' or the 45th of a month. A driver
raises on such a value, which would lose the whole result for the sake of one row.
"""

from datetime import UTC, datetime, timezone
from functools import partial
from typing import Any

from django.conf import settings
from django.db import connections
from django.db.backends.signals import connection_created
from django.db.models import ForeignKey, Func, IntegerField
from django.db.models.expressions import Col
from django.utils.dateparse import parse_datetime

from django_periodic.core.validation import ENTRY_FIELDS, UNREADABLE_INSTANT, to_instant

_UNREADABLE = str(UNREADABLE_INSTANT.replace(tzinfo=None))
#: Longer than any duration that the validator accepts.
_TOO_LONG = "INTERVAL '40000 days'"


def instant_sql(column: str, vendor: str) -> str:
    """Return SQL that selects a column as a time in UTC without a zone, or as unreadable."""
    if vendor == "sqlite":
        return f"CASE WHEN {column} IS NOT NULL THEN periodic_instant({column}) END"
    if vendor == "mysql":
        last_day = f"IFNULL(DAY(LAST_DAY({column})), 0)"
        is_bad = f"YEAR({column}) = 0 OR DAY({column}) NOT BETWEEN 1 AND {last_day}"
        return f"CASE WHEN {is_bad} THEN TIMESTAMP '{_UNREADABLE}' ELSE {column} END"
    is_bad = f"{column} NOT BETWEEN '{datetime.min}Z' AND '{datetime.max}Z'"
    return f"CASE WHEN {is_bad} THEN '{_UNREADABLE}' ELSE {column} AT TIME ZONE 'UTC' END"


def duration_sql(column: str, vendor: str) -> str:
    """Return SQL that selects a duration. Only PostgreSQL's driver can fail on one."""
    if vendor != "postgresql":
        return column
    is_bad = f"{column} NOT BETWEEN -{_TOO_LONG} AND {_TOO_LONG}"
    return f"CASE WHEN {is_bad} THEN {_TOO_LONG} ELSE {column} END"


def stored_instant(value: Any) -> datetime:
    """Return the aware UTC datetime for a time that was stored, or selected, in UTC."""
    if type(value) is datetime and value.tzinfo is None:  # the usual case, at a third of the cost
        return datetime.combine(value, value.time(), UTC)
    try:
        instant: Any = value if isinstance(value, datetime) else parse_datetime(value)
        # A fixed offset was in the stored text; a named zone is only the connection's guess.
        is_exact = type(instant.tzinfo) is timezone
        return instant.astimezone(UTC) if is_exact else instant.replace(tzinfo=UTC)  # type: ignore[no-any-return]
    except (ValueError, TypeError, OverflowError, AttributeError):
        return UNREADABLE_INSTANT


class _SelectsInstant:
    """Applies `instant_sql` to an expression when the ORM selects it."""

    def select_format(self, compiler: Any, sql: str, params: Any) -> tuple[str, Any]:
        vendor = compiler.connection.vendor
        readable = instant_sql(sql, vendor)
        params = tuple(params) * readable.count(sql)
        # Without USE_TZ the driver gives other times as local and naive. Text tells these apart.
        is_local = vendor == "postgresql" and not settings.USE_TZ
        return f"({readable})::text" if is_local else readable, params

    def get_db_converters(self, connection: Any) -> list[Any]:
        def convert(value: Any, *_: Any) -> datetime | None:
            is_bare = isinstance(value, datetime) and (value.tzinfo or not settings.USE_TZ)
            if is_bare and connection.vendor == "postgresql":
                return to_instant(value)
            return None if value is None else stored_instant(value)

        return [convert]


def _needs_bare_columns(query: Any) -> bool:
    """Whether other SQL refers to what the query selects, as GROUP BY and DISTINCT ON do."""
    return bool(query.subquery or query.distinct_fields or isinstance(query.group_by, tuple))


class InstantColumn(_SelectsInstant, Col):
    """A column of `InstantField`, as the ORM refers to it."""

    def select_format(self, compiler: Any, sql: str, params: Any) -> tuple[str, Any]:
        query, name = compiler.query, self.target.name
        # `values(name).order_by(name)` sorts by what is selected, which must stay on its index.
        is_sort_key = name in query.values_select and {name, f"-{name}"} & set(query.order_by)
        is_bare = is_sort_key or _needs_bare_columns(query)
        return (sql, params) if is_bare else super().select_format(compiler, sql, params)


class Readable(_SelectsInstant, Func):
    """Selects any instant safely, such as a subquery's or one that the query is sorted by."""

    template = "%(expressions)s"


class DurationColumn(Col):
    """A column of `DurationField`, as the ORM refers to it."""

    def select_format(self, compiler: Any, sql: str, params: Any) -> tuple[str, Any]:
        is_bare = _needs_bare_columns(compiler.query)
        return sql if is_bare else duration_sql(sql, compiler.connection.vendor), params


def tolerate_wrong_types(model: Any) -> None:
    """Have the model's fields read what SQLite accepts in a column of another type.

    A blob becomes text. A number that is none becomes zero, unless the validator will name it.
    """

    def converters(field: Any, usual: Any, connection: Any) -> list[Any]:
        is_number = isinstance(field, IntegerField | ForeignKey)
        is_validated = model.__name__ == "Entry" and field.name in ENTRY_FIELDS
        convert = _number if is_number and not is_validated else _not_a_blob
        return [convert, *usual(connection)] if connection.vendor == "sqlite" else usual(connection)

    for field in model._meta.local_fields:
        field.get_db_converters = partial(converters, field, field.get_db_converters)


def _number(value: Any, expression: Any, connection: Any) -> Any:
    is_wrong = isinstance(expression, Col) and not (value is None or isinstance(value, int))
    return 0 if is_wrong else value


def _not_a_blob(value: Any, *_: Any) -> Any:
    return value.decode("ascii", "backslashreplace") if isinstance(value, bytes) else value


def _sqlite_instant(value: Any) -> str:
    return str(stored_instant(value).replace(tzinfo=None))


def _add_sqlite_function(connection: Any, **kwargs: Any) -> None:
    if connection.vendor == "sqlite" and connection.connection:
        connection.connection.create_function("periodic_instant", 1, _sqlite_instant)


connection_created.connect(_add_sqlite_function)
for _connection in connections.all(initialized_only=True):
    _add_sqlite_function(_connection)
