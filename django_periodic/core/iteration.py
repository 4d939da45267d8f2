"""Walks querysets by primary key, and goes on where an earlier run of the same work stopped.

The cursor is {"iterate": position}. A position names the loop, as its model and the loops that
have finished before it, and the last row that is done. While a row is under way it also holds the
position of the loop inside it. So a job may have several loops, in sequence or nested.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from django.db.models import Manager, QuerySet
from django.db.models.query import ModelIterable

from django_periodic.core.payloads import to_json
from django_periodic.core.tuning import ITERATED_AT_ONCE
from django_periodic.core.wording import show

Position = dict[str, Any]
_KEY = "iterate"


class _Level:
    """The loops directly inside the job, or inside one row of another loop."""

    def __init__(self, saved: Any, enclose: Callable[[Position], Position]) -> None:
        is_valid = isinstance(saved, dict) and saved.keys() >= {"model", "finished", "done"}
        #: Where an earlier run stopped at this level.
        self.saved: Position = saved if is_valid else {"model": "", "finished": {}}
        #: Makes the whole cursor from a position at this level.
        self.enclose = enclose
        self.finished: Counter[str] = Counter()


class Loops:
    """The `iterate` loops of one run."""

    def __init__(
        self,
        cursor: Any,
        checkpoint: Callable[[Any], None],
        progress: Callable[[int, int, str], None],
    ) -> None:
        self._checkpoint, self._progress = checkpoint, progress
        saved = cursor.get(_KEY) if isinstance(cursor, dict) else None
        self._top = self._level = _Level(saved, lambda position: {_KEY: position})

    def count_afresh(self) -> None:
        """Count loops from here. The job has made a checkpoint of its own, and may branch on it."""
        if self._level is self._top:
            self._top.finished.clear()

    def iterate(self, rows: Any) -> Iterator[Any]:
        rows = rows.all() if isinstance(rows, Manager) else rows
        if not isinstance(rows, QuerySet):
            raise TypeError(f"iterate() takes a queryset, not {show(rows)}. Use checkpoint().")
        if rows.query.is_sliced or rows.query.combinator or rows.query.distinct_fields:
            raise TypeError("iterate() cannot order a slice, a union or distinct(fields) by key.")
        if not issubclass(rows._iterable_class, ModelIterable):
            raise TypeError("iterate() needs model instances. Use only() in place of values().")
        rows = rows.order_by("pk")
        return self._walk(rows if rows.query.standard_ordering else rows.reverse())

    def _walk(self, rows: QuerySet[Any]) -> Iterator[Any]:
        level, model = self._level, rows.model._meta.label
        saved, number = level.saved, level.finished[model]
        position = {"model": model, "finished": dict(level.finished), "after": None, "done": 0}
        try:
            if number < saved["finished"].get(model, 0):
                return
            if (model, number) == (saved["model"], saved["finished"].get(model, 0)):
                position |= {"after": saved.get("after"), "done": saved["done"]}
                level.saved = {"model": "", "finished": saved["finished"]}
            else:
                saved = {}
            yield from self._walk_from(position, rows, level, saved)
        finally:
            self._level = level
            level.finished[model] += 1

    def _walk_from(
        self, position: Position, rows: QuerySet[Any], level: _Level, saved: Position
    ) -> Iterator[Any]:
        total = position["done"] + _after(rows, position["after"]).count()
        note = str(rows.model._meta.verbose_name_plural)
        report = self._progress if level is self._top else lambda *_: None
        report(position["done"], total, note)
        while batch := list(_after(rows, position["after"])[:ITERATED_AT_ONCE]):
            for row in batch:
                key = to_json(row.pk, tagged=True)  # now, since deleting the row clears it
                if key == position["after"]:  # a join has repeated it
                    continue
                inner = saved.get("inner") if saved.get("row") == key else None
                self._level = _Level(inner, _inside(level, position | {"row": key}))
                yield row
                self._level = level
                position = position | {"after": key, "done": position["done"] + 1}
                report(position["done"], max(total, position["done"]), note)
                self._checkpoint(level.enclose(position))
        report(position["done"], position["done"], note)


def _inside(level: _Level, outer: Position) -> Callable[[Position], Position]:
    return lambda inner: level.enclose(outer | {"inner": inner})


def _after(rows: QuerySet[Any], key: Any) -> QuerySet[Any]:
    return rows if key is None else rows.filter(pk__gt=tuple(key) if isinstance(key, list) else key)
