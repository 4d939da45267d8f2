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
            field = field_of(model, name)
            self.size = len(values)
            if name == "id":
                self.ids = values
            elif _are_all_the_same(field, values):
                self.shared[field] = values[0]
            else:
                self.varying[field] = values


def _are_all_the_same(field: Any, values: Sequence[Any]) -> bool:
    first = values[0]
    if values[-1] != first or values.count(first) < len(values):
        return False
    # To Python, `[1]`, `[1.0]` and `[True]` are equal.
    return not is_json(field) or first in (None, [], {}) or all(v is first for v in values)
