"""Rows to be written, column by column. In a burst most columns hold one value, sent once."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from django.db.models import Model


@functools.cache
def field_of(model: type[Model], name: str) -> Any:
    return model._meta.get_field(name)


def is_json(field: Any) -> bool:
    return bool(field.get_internal_type() == "JSONField")


class Batch:
    def __init__(
        self, model: type[Model], names: Sequence[str], rows: Iterable[Sequence[Any]]
    ) -> None:
        self.table = model._meta.db_table
        self.shared: dict[Any, Any] = {}
        self.varying: dict[Any, Sequence[Any]] = {}
        self.ids: Sequence[int] = ()
        self.size = 0
        for name, values in zip(names, zip(*rows, strict=True), strict=False):
            field, first = field_of(model, name), values[0]
            self.size = len(values)
            if name == "id":
                self.ids = values
            elif values.count(first) == self.size and not _may_only_look_equal(field, values):
                self.shared[field] = first
            else:
                self.varying[field] = values


def _may_only_look_equal(field: Any, values: Sequence[Any]) -> bool:
    """To Python, `[1]`, `[1.0]` and `[True]` are equal."""
    first = values[0]
    return is_json(field) and first not in (None, [], {}) and any(v is not first for v in values)
