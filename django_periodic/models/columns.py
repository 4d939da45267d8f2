"""Fields, expressions and indexes that behave alike on every database.

Migrations name these classes, so the SQL that they produce must never change.
"""

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import models
from django.db.models import Case, Expression, F, Func, Index, Q, Value, When

from django_periodic.core.tags import TaggingDecoder, TaggingEncoder, tag, untag
from django_periodic.core.validation import to_instant
from django_periodic.models.readable import DurationColumn, InstantColumn, stored_instant
from django_periodic.schedules import format_duration, parse_duration

if TYPE_CHECKING:
    _CharField = models.CharField[Any, Any]
    _DateTimeField = models.DateTimeField[Any, Any]
    _DurationField = models.DurationField[Any, Any]
    #: What type checkers are told of a public `InstantField`.
    Instant = models.DateTimeField[Any, datetime]
    OptionalInstant = models.DateTimeField[Any, datetime | None]
    #: The same for an `ExactCharField`.
    Text = models.CharField[Any, str]
    OptionalText = models.CharField[Any, str | None]
else:
    _DateTimeField, _DurationField = models.DateTimeField, models.DurationField
    _CharField = models.CharField

_SQL = tuple[str, Any]


def _stored_duration(value: Any) -> Any:
    # SQLite keeps any text that raw SQL wrote. What is no duration is left for the validator.
    try:
        return parse_duration(value) if isinstance(value, str) else timedelta(microseconds=value)
    except (ValueError, TypeError, OverflowError):
        return value


class InstantField(_DateTimeField):
    """Stored in UTC and read as an aware datetime, whatever USE_TZ says.

    Local time cannot tell the two passes of a repeated hour apart.
    """

    def get_col(self, alias: str, output_field: Any = None) -> InstantColumn:
        return InstantColumn(alias, self, output_field)

    def get_prep_value(self, value: Any) -> Any:
        value = self.to_python(value)
        return None if value is None else to_instant(value)

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> Any:
        if not prepared:
            value = self.get_prep_value(value)
        if isinstance(value, datetime) and not connection.features.supports_timezones:
            return str(value.replace(tzinfo=None))
        return value

    def get_db_converters(self, connection: Any) -> list[Any]:
        if not connection.features.supports_timezones:
            return [lambda value, *_: value and stored_instant(value)]
        if not settings.USE_TZ:
            # The driver gives local time, with `fold` set in the second pass.
            return [lambda value, *_: value and to_instant(value)]
        return []


class DurationField(_DurationField):
    """Also takes seconds, and text such as "5m"."""

    def get_col(self, alias: str, output_field: Any = None) -> DurationColumn:
        return DurationColumn(alias, self, output_field)

    def to_python(self, value: Any) -> Any:
        if value is None or value == "":
            return None
        try:
            return parse_duration(value)
        except ValueError as error:
            raise ValidationError(str(error), code="invalid") from None

    def get_prep_value(self, value: Any) -> Any:
        return value if isinstance(value, timedelta) else self.to_python(value)

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> Any:
        return super().get_db_prep_value(self.get_prep_value(value), connection, prepared)

    def get_db_converters(self, connection: Any) -> list[Any]:
        if connection.features.has_native_duration_field:
            return []
        return [lambda value, *_: None if value is None else _stored_duration(value)]

    def value_to_string(self, obj: models.Model) -> str:
        value = self.value_from_object(obj)
        return "" if value is None else format_duration(parse_duration(value))


class JSONField(models.JSONField):
    """Plain text on MySQL and MariaDB, whose JSON type stops short of our limit on nesting."""

    def db_type(self, connection: Any) -> str | None:
        return "longtext" if connection.vendor == "mysql" else super().db_type(connection)

    def db_check(self, connection: Any) -> str | None:
        return None if connection.vendor == "mysql" else super().db_check(connection)

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        try:
            return super().from_db_value(value, expression, connection)
        except (RecursionError, ValueError, TypeError):
            return value


class TaggedField(JSONField):
    """JSON that also holds times, UUIDs and decimals, as `core/tags.py` writes them."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs.update(encoder=TaggingEncoder, decoder=TaggingDecoder)
        super().__init__(*args, **kwargs)

    def deconstruct(self) -> Any:
        """Describe a plain `JSONField`. The column is the same, so no table must be rebuilt."""
        name, _, args, kwargs = super().deconstruct()
        plain = {key: value for key, value in kwargs.items() if key not in ("encoder", "decoder")}
        return name, f"{__name__}.JSONField", args, plain

    def to_python(self, value: Any) -> Any:
        return untag(value)

    def value_to_string(self, obj: models.Model) -> Any:
        return tag(self.value_from_object(obj))


class ExactCharField(_CharField):
    """Tells case and accents apart on MySQL and MariaDB, as the other databases do."""

    def db_type(self, connection: Any) -> str | None:
        usual = super().db_type(connection)
        is_mysql = connection.vendor == "mysql"
        return f"{usual} CHARACTER SET utf8mb4 COLLATE utf8mb4_bin" if is_mysql else usual


class UtcNow(Func):
    """The database's clock."""

    template = "STATEMENT_TIMESTAMP()"
    output_field = InstantField()

    def as_mysql(self, compiler: Any, connection: Any) -> _SQL:
        return "UTC_TIMESTAMP(6)", ()

    def as_sqlite(self, compiler: Any, connection: Any, **context: Any) -> _SQL:
        return "STRFTIME(%s, 'now')", ("%Y-%m-%d %H:%M:%f",)


class Fingerprint(Func):
    """Text that changes whenever one of the columns does, even in case alone."""

    output_field = models.TextField()

    def _columns(self, compiler: Any) -> list[tuple[str, Any]]:
        columns: list[Any] = self.get_source_expressions()
        return [(compiler.compile(column)[0], column.output_field) for column in columns]

    def as_postgresql(self, compiler: Any, connection: Any) -> _SQL:
        parts = []
        for sql, field in self._columns(compiler):
            # Times as text depend on session settings, which a generated column may not.
            if isinstance(field, InstantField):
                sql = f"EXTRACT(EPOCH FROM {sql} AT TIME ZONE 'UTC')"
            elif isinstance(field, DurationField):
                sql = f"EXTRACT(EPOCH FROM {sql})"
            parts.append(f"QUOTE_NULLABLE(({sql})::text)")
        return f"ENCODE(SHA256(REPLACE({' || '.join(parts)}, CHR(92), '/ ')::bytea), 'base64')", ()

    def as_mysql(self, compiler: Any, connection: Any) -> _SQL:
        parts = (f"IFNULL(HEX(CONCAT({sql})), '-')" for sql, _ in self._columns(compiler))
        return f"SHA2(CONCAT_WS(',', {', '.join(parts)}), 224)", ()

    def as_sqlite(self, compiler: Any, connection: Any, **context: Any) -> _SQL:
        # No hash is built in, and one of ours would be missing from the sqlite3 shell.
        return " || ',' || ".join(f"QUOTE({sql})" for sql, _ in self._columns(compiler)), ()


def fingerprint_unless_empty(field: Any) -> Case:
    """Return one field's fingerprint. It is empty for an empty value, as in a new column."""
    is_empty = When(Q(**{field.name: None if field.null else ""}), then=Value(""))
    return Case(is_empty, default=Fingerprint(F(field.name)), output_field=models.TextField())


class IsUnplanned(Expression):
    """True if a field differs from its fingerprint in `<name>_planned`, and otherwise null.

    It names the field only as text. If `makemigrations` saw a reference, it would add the
    generated column last, after the index on it.
    """

    def __init__(self, name: str) -> None:
        super().__init__(models.BooleanField(null=True))
        self.name = name

    def resolve_expression(self, query: Any = None, *args: Any, **kwargs: Any) -> Any:
        fingerprint = fingerprint_unless_empty(query.model._meta.get_field(self.name))
        is_planned = When(Q(**{f"{self.name}_planned": fingerprint}), then=None)
        return Case(is_planned, default=Value(True)).resolve_expression(query, *args, **kwargs)


class SparseIndex(Index):
    """Leaves out rows whose last field is null, on the databases that can."""

    _sparse_field = -1

    def create_sql(self, model: Any, schema_editor: Any, using: str = "", **kwargs: Any) -> Any:
        condition = None
        if schema_editor.connection.features.supports_partial_indexes:
            condition = Q(**{f"{self.fields[self._sparse_field]}__isnull": False})
        index = Index(fields=self.fields, name=self.name, condition=condition)
        return index.create_sql(model, schema_editor, using, **kwargs)


class PendingIndex(Index):
    """Holds only some of the pending runs, on the databases that can."""

    _condition: Q

    def create_sql(self, model: Any, schema_editor: Any, using: str = "", **kwargs: Any) -> Any:
        connection, index = schema_editor.connection, Index(fields=self.fields, name=self.name)
        if connection.features.supports_partial_indexes:
            # PostgreSQL does not search by a column that the condition fixes, nor by later ones.
            fixed = ("status", "lane") if connection.vendor == "postgresql" else ()
            fields = [name for name in self.fields if name not in (*fixed, "cancel_requested")]
            index = Index(fields=fields, name=self.name, condition=self._condition)
        return index.create_sql(model, schema_editor, using, **kwargs)


class StartableIndex(PendingIndex):
    """Orders the runs of all lanes from which runs start.

    A query for one lane must not use it, or it would read the others. So its condition has a test
    of the id that is always true, and without a condition it has a column that no such query names.
    """

    _condition = Q(status="pending", lane__gt=-(2**62), id__gt=0) & ~Q(lane=0)


class BlockedIndex(PendingIndex):
    """Orders the runs that wait for an earlier run of their entry."""

    _condition = Q(status="pending", lane=0)


class SparsePrefixIndex(SparseIndex):
    """Leaves out rows whose first field is null."""

    _sparse_field = 0
