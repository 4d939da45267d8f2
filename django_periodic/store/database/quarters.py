"""Numbers the quarters of an hour since 1970, so that the database can group runs by them."""

from datetime import datetime, timedelta
from typing import Any

from django.db.models import Func, IntegerField

from django_periodic.schedules.timeline import EPOCH

QUARTER = timedelta(minutes=15)
_TEMPLATES = {
    "postgresql": "FLOOR(EXTRACT(EPOCH FROM %(expressions)s) / 900)",
    "mysql": "(TIMESTAMPDIFF(MINUTE, '1970-01-01', %(expressions)s) DIV 15)",
    "sqlite": (
        "(CAST(ROUND((JULIANDAY(SUBSTR(%(expressions)s, 1, 16)) - 2440587.5) * 1440) AS INT) / 15)"
    ),
}


def quarter_of(instant: datetime) -> int:
    return (instant - EPOCH) // QUARTER


def start_of(quarter: int) -> datetime:
    return EPOCH + quarter * QUARTER


class QuarterOf(Func):
    """Does in SQL what `quarter_of` does. Django's `Trunc` calls Python for each row on SQLite."""

    output_field = IntegerField()

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> Any:
        return super().as_sql(compiler, connection, template=_TEMPLATES[connection.vendor])
