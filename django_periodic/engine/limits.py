"""Decides which runs get the slots of a concurrency key.

The slots are not stored. They are counted from the runs, while the key is locked.
"""

from dataclasses import dataclass, field

from django_periodic.core.concurrency import fill_key, named_arguments, storable_key
from django_periodic.core.discovery import all_jobs
from django_periodic.engine.runs import RunRecord


def key_of(run: RunRecord) -> str:
    """Return the concurrency key of a run whose policy has a limit."""
    if run.concurrency_key:
        return run.concurrency_key
    job = all_jobs().get(run.job)
    if not (pattern := run.policy.concurrency_key):
        return storable_key(job.name if job else run.job)
    args = run.args if isinstance(run.args, list) else []
    kwargs = run.kwargs if isinstance(run.kwargs, dict) else {}
    return fill_key(pattern, named_arguments(job.signature if job else None, args, kwargs))


def keeps_its_turn(job: str) -> bool:
    """Whether others wait for a run that has a turn. One that needs a token may be long."""
    return not ((known := all_jobs().get(job)) and known.min_start_interval)


@dataclass
class KeySlots:
    """Who has the slots of one key. Each run is represented by the limit in its policy."""

    #: The runs that are under way.
    started: list[int] = field(default_factory=list)
    #: The pending runs that have been given their turn, and start once a node has room.
    next_up: list[int] = field(default_factory=list)
    #: Whether any run is waiting in line. Later ones then go behind it.
    has_line: bool = False

    def copy(self) -> "KeySlots":
        return KeySlots([*self.started], [*self.next_up], self.has_line)

    def has_turn_for(self, limit: int) -> bool:
        return _fits(limit, [*self.started, *self.next_up])

    def admits(self, run: RunRecord) -> bool:
        """Whether the run may go on to start. If not, it is counted as waiting in line."""
        limit = run.policy.limit
        if run.concurrency_key:  # it has had its turn already
            is_admitted = _fits(limit, self.started)
            if not is_admitted:
                self._end_turn(run)
        elif is_admitted := not self.has_line and self.has_turn_for(limit):
            self.next_up += [limit] if keeps_its_turn(run.job) else []
        self.has_line |= not is_admitted
        return is_admitted

    def start(self, run: RunRecord) -> None:
        self._end_turn(run)
        self.started.append(run.policy.limit)

    def _end_turn(self, run: RunRecord) -> None:
        if keeps_its_turn(run.job) and run.policy.limit in self.next_up:
            self.next_up.remove(run.policy.limit)


def _fits(limit: int, others: list[int]) -> bool:
    """Whether one more run keeps within its own limit, and within that of each of the others."""
    return len(others) < min([limit, *others])
