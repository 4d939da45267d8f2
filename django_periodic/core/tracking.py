"""Takes what a job says about its own progress, for whoever carries out its run."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from django_periodic.core.activity import Activity, ProgressMeter
from django_periodic.core.checkpoints import Checkpoints
from django_periodic.core.iteration import Loops
from django_periodic.core.payloads import copy_json, to_json


def _nothing() -> None:
    pass


class Tracker:
    """`on_change` is called after each report. `stop_if_asked` is called after each checkpoint."""

    def __init__(
        self,
        cursor: Any = None,
        on_change: Callable[[], None] = _nothing,
        stop_if_asked: Callable[[], None] = _nothing,
    ) -> None:
        self._meter, self._on_change = ProgressMeter(), on_change
        self._first_cursor = cursor
        self.checkpoints = Checkpoints(cursor, on_change, stop_if_asked)

    @property
    def cursor(self) -> Any:
        self.checkpoints.settle()
        return copy_json(self._loops.value_in(self.checkpoints.cursor))

    def activity(self, output: str) -> Activity:
        """Return what the run has done so far. Any thread may call this."""
        progress, seconds_left = self._meter.reading
        return Activity(output, progress, self.checkpoints.cursor, seconds_left)

    def progress(self, done: Any, total: Any, note: Any) -> None:
        self._meter.report(done, total, note)
        self._on_change()

    def checkpoint(self, value: Any) -> None:
        try:
            value = to_json(value, tagged=True)
        except ValueError as error:
            raise ValueError(f"This checkpoint cannot be stored: {error}.") from None
        self.checkpoints.add(self._loops.cursor_for(value))

    def iterate(self, rows: Any) -> Iterator[Any]:
        self._on_change()
        return self._loops.iterate(rows)

    @cached_property
    def _loops(self) -> Loops:
        return Loops(self._first_cursor, self.checkpoints.add, self._meter.report)
