"""Transactions, locks and the connection itself."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import datetime
from typing import Any

from django.db import Error, connections
from django.db import transaction as django_transaction
from django.db.models import F, Lookup, Model, QuerySet

from django_periodic.core.conf import get_settings
from django_periodic.errors import ConfigurationError
from django_periodic.models import Deployment, Entry, Node, Run, Token
from django_periodic.models.columns import InstantField, UtcNow
from django_periodic.models.routing import primary
from django_periodic.store.batches import Batch
from django_periodic.store.dialects import dialect
from django_periodic.store.reading import numbers

_INSTANT = InstantField()


class Among(Lookup):
    """`column IN (1, 2, 3)` for whole numbers, at a fraction of the cost of `__in`."""

    prepare_rhs = False

    def __init__(self, column: str, values: Iterable[int]) -> None:
        super().__init__(F(column), numbers(values))

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        column, params = compiler.compile(self.lhs)
        return f"{column} IN {self.rhs}", params


def rows(model: type[Model]) -> QuerySet[Any]:
    """A table on the primary database, without the behaviour of its public manager."""
    return QuerySet(model, using=primary())


def locking(queryset: QuerySet[Any]) -> QuerySet[Any]:
    """Lock the rows, passing over those that anyone else holds: the loop never waits."""
    features = connections[queryset.db].features
    return queryset.select_for_update(
        skip_locked=features.has_select_for_update_skip_locked,
        no_key=features.has_select_for_no_key_update,
    )


def lock_ids(queryset: QuerySet[Any], limit: int | None = None) -> list[int]:
    return list(locking(queryset).values_list("id", flat=True)[:limit])


def held_by_others(model: type[Model], wanted: set[int], locked: Iterable[int]) -> set[int]:
    """Of the rows that could not be locked, those that do exist."""
    if missing := wanted.difference(locked):
        return set(rows(model).filter(Among("id", missing)).values_list("id", flat=True))
    return set()


@contextmanager
def transaction() -> Iterator[None]:
    sql = dialect()
    atomic = django_transaction.atomic(sql.connection.alias)
    if sql.connection.in_atomic_block:
        with atomic:
            yield
    else:
        most_idle = max(get_settings().heartbeat.total_seconds(), 2)
        with sql.session_limits(most_idle), atomic, sql.short_transaction(most_idle):
            yield


def on_indexes() -> AbstractContextManager[None]:
    """For reads that PostgreSQL, given stale statistics or dead rows, would answer by a scan."""
    return transaction() if dialect().needs_planner_settings else nullcontext()


def update_each(model: type[Model], names: Sequence[str], values: Iterable[Sequence[Any]]) -> None:
    """Give each row its own values; "id" is among the names."""
    if (batch := Batch(model, names, values)).size:
        dialect().update(batch)


def to_parameter(instant: datetime) -> Any:
    return _INSTANT.get_db_prep_value(instant, connections[primary()])


def from_column(value: Any) -> datetime:
    """An instant that raw SQL selected."""
    if isinstance(value, str):
        value = datetime.fromisoformat(value)
    for convert in _INSTANT.get_db_converters(connections[primary()]):
        value = convert(value)
    instant: datetime = value
    return instant


def database_now() -> datetime:
    sql = dialect()
    compiler = rows(Node).query.get_compiler(connection=sql.connection)
    expression, params = compiler.compile(UtcNow())
    return from_column(sql.query(f"SELECT {expression}", params)[0][0])


def database_errors() -> tuple[type[Exception], ...]:
    """Django's, and the driver's own, which Django lets through when it closes a cursor."""
    return Error, dialect().connection.Database.Error


def drop_connection() -> None:
    """After an error, so that the next query starts on a new connection."""
    connection = connections[primary()]
    if not connection.in_atomic_block:
        with suppress(Error):
            connection.close()


def require_tables() -> None:
    connection = connections[primary()]
    present = set(connection.introspection.table_names(include_views=True))
    if {model._meta.db_table for model in (Entry, Run, Node, Deployment, Token)} - present:
        option = "" if connection.alias == "default" else f" --database {connection.alias}"
        raise ConfigurationError(
            f'The tables of django_periodic are missing. Run "manage.py migrate{option}" first.'
        )
