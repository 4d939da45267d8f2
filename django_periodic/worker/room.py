"""How much more a backend can start right now."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from django_periodic.core.registry import JobDefinition

#: The longest, in seconds, that a run is marked as started before its job begins.
START_WINDOW = 0.05
_ROUNDING = 1e-6


@dataclass(kw_only=True, slots=True)
class Room:
    """Counted in slots. A job that is known to be brief weighs a fraction of one."""

    free: float
    weigh: Callable[[str], float] = lambda job: 1.0
    #: Slots that brief jobs hold, and so will be free within the window.
    draining: float = 0
    #: Slots that the backend could add, given a moment.
    growth: int = 0
    #: Why it can start nothing, if that is for some other reason than being full.
    problem: str = ""
    is_remote: bool = False
    can_resend: Callable[[JobDefinition], bool] = lambda job: False

    def capacity_when_drained(self, job: str) -> int:
        """How many runs of this job will fit, once the brief ones are through."""
        return max(math.ceil((self.free + self.draining) / self.weigh(job) - _ROUNDING), 0)

    def take(self, job: str) -> bool:
        if self.free < _ROUNDING:
            return False
        self.free -= self.weigh(job)
        return True


class Rooms:
    """The room of each backend, measured when first asked for."""

    def __init__(self, route: Callable[[JobDefinition, str], "Callable[[], Room]"]) -> None:
        self._route = route
        self._by_backend: dict[Callable[[], Room], Room] = {}
        self._by_job: dict[tuple[str, str], Room] = {}

    def get(self, job: JobDefinition, backend: str) -> Room:
        if (room := self._by_job.get((job.name, backend))) is None:
            measure = self._route(job, backend)
            if measure not in self._by_backend:
                self._by_backend[measure] = measure()
            room = self._by_job[job.name, backend] = self._by_backend[measure]
        return room
