"""Walks querysets by primary key, and goes on where an earlier run of the same work stopped.

The cursor is {"iterate": position}. A position has, for each loop so far, the key of the last row
that is done and the number of rows. While a row is under way it also holds the position of the
loops inside that row. So a job may have several loops, in sequence or nested.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db.models import Manager, QuerySet
from django.db.models.query import ModelIterable

from django_periodic.core.payloads import to_json
from django_periodic.core.tuning import ITERATED_AT_ONCE
from django_periodic.core.wording import show

Position = dict[str, Any]
_KEY = "iterate"
#: How many loops in sequence a position remembers. One that is forgotten starts again.
MOST_LOOPS = 500
_DATETIME = re.compile(r"\d{4}-\d\d-\d\d \d\d:")


class _Level:
    """The loops directly inside the job, or inside one row of another loop."""

    def __init__(
        self, saved: Any, enclose: Callable[[Position], Position], rows: Sequence[Any] = ()
    ) -> None:
        #: The rows that it is inside, each as its loop's name and its key, from the outermost.
        self.rows = rows
        is_valid = isinstance(saved, dict) and isinstance(saved.get("loops"), dict)
        #: Where an earlier run stopped at this level.
        self.saved: Position = saved if is_valid else {"loops": {}}
        self.loops: dict[str, list[Any]] = dict(self.saved["loops"])
        #: Makes the whole cursor from a position at this level.
        self.enclose = enclose
        self.begun: Counter[str] = Counter()

    def name_loop(self, query: str) -> str:
        self.begun[query] += 1
        return f"{query}/{self.begun[query]}"

    def note(self, name: str, after: Any, done: int) -> None:
        self.loops[name] = [after, done]
        if len(self.loops) > MOST_LOOPS:
            del self.loops[next(other for other in self.loops if other != name)]

    def inside(self, name: str, key: Any) -> "_Level":
        """Return the level of the loops inside this row."""
        saved = self.saved.get("inner") if self.saved.get("row") == [name, key] else None
        row = [name, key]
        return _Level(saved, lambda inner: self.cursor(row=row, inner=inner), (*self.rows, row))

    def cursor(self, **more: Any) -> Position:
        return self.enclose({"loops": dict(self.loops), **more})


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
        self._level = _Level(saved, lambda position: {_KEY: position})

    def cursor_for(self, value: Any) -> Any:
        """Return the cursor for a checkpoint of the job's own. In a loop, that is about one row."""
        # The next run may branch on it, and so leave out the loops that have come before it.
        level = self._level
        level.loops = {n: at for n, at in level.loops.items() if n.split("/")[0] not in level.begun}
        level.begun.clear()
        return level.cursor(value=value) if level.rows else value

    def value_in(self, cursor: Any) -> Any:
        """Return what `cursor_for` was given, if the cursor is about the row that is under way."""
        if not self._level.rows:
            return cursor
        with suppress(LookupError, TypeError):
            position = cursor[_KEY]
            for row in self._level.rows:
                position = position["inner"] if position["row"] == row else {}
            return position["value"]
        return None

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
        level, note = self._level, str(rows.model._meta.verbose_name_plural)
        name = level.name_loop(_digest(rows))
        after, done = level.loops.get(name, (None, 0))
        total = done + _after(rows, after).count()
        report = (lambda *_: None) if level.rows else self._progress
        report(done, total, note)
        while batch := list(_after(rows, after)[:ITERATED_AT_ONCE]):
            for row in batch:
                key = to_json(row.pk, tagged=True)  # now, since deleting the row clears it
                if key == after:  # a join has repeated it
                    continue
                self._level = level.inside(name, key)
                try:
                    yield row
                finally:
                    self._level = level
                level.note(name, after := key, done := done + 1)
                report(done, max(total, done), note)
                self._checkpoint(level.cursor())
        report(done, done, note)


def _digest(rows: QuerySet[Any]) -> str:
    """Name a query by which rows it selects. Datetimes are left out, since `now()` moves on."""
    try:
        sql, params = rows.values("pk").query.get_compiler(rows.db).as_sql()
    except EmptyResultSet:
        return ""
    lasting = [text for text in map(str, params) if not _DATETIME.match(text)]
    # Django's own releases may alias the selected key differently, so the select list is left out.
    text = repr((rows.db, sql.partition(" FROM ")[2].rpartition(" ORDER BY ")[0], lasting))
    return hashlib.blake2b(text.encode(), digest_size=6).hexdigest()


def _after(rows: QuerySet[Any], key: Any) -> QuerySet[Any]:
    return rows if key is None else rows.filter(pk__gt=tuple(key) if isinstance(key, list) else key)
