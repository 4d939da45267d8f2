"""Takes committed runs to their backends, and gathers their outcomes."""

import itertools
import logging
import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from datetime import datetime

from django.utils.module_loading import import_string

from django_periodic.backends import shared_state
from django_periodic.backends.base import ActiveRun, Backend, BackendContext
from django_periodic.clock import Clock
from django_periodic.core import tuning
from django_periodic.core.backends import ASYNCIO, BACKENDS, PROCESS, platform_problem
from django_periodic.core.conf import Settings
from django_periodic.core.discovery import all_jobs, get_job
from django_periodic.core.logs import Throttle, log_outcome
from django_periodic.core.registry import JobDefinition
from django_periodic.core.wording import show
from django_periodic.engine.admission import Capacity, Route
from django_periodic.engine.runs import Outcome, RunRecord
from django_periodic.errors import PeriodicError
from django_periodic.schedules import format_duration

logger = logging.getLogger("django_periodic")


class _Unavailable(Backend):
    """Stands for a backend that this node cannot use, whose runs then wait for another node."""

    def capacity(self, job: JobDefinition) -> Capacity:
        return Capacity(self, 0, problem=self.problem)

    def submit(self, runs: list[ActiveRun]) -> None:
        raise PeriodicError(self.problem)


class Dispatcher:
    """The node's backends as one. Only the loop's thread uses it; backends answer by a queue."""

    def __init__(
        self,
        *,
        settings: Settings,
        clock: Clock,
        wake: Callable[[], None],
        keeps_history: bool,
        sole_backend: Callable[[BackendContext], Backend] | None = None,
    ) -> None:
        """`sole_backend` takes every run, whatever backend the run names. It is for tests."""
        self._context = BackendContext(
            settings=settings,
            clock=clock,
            report=self._report,
            wake=wake,
            keeps_history=keeps_history,
        )
        self._sole_backend = sole_backend(self._context) if sole_backend else None
        self._backends: dict[tuple[str, str], Backend] = {}
        self._routes: dict[tuple[JobDefinition, str], Backend] = {}
        self._closing = ExitStack()
        self._unsubmitted: dict[Backend, list[ActiveRun]] = defaultdict(list)
        self._outcomes: deque[Outcome] = deque()
        self._warnings = Throttle()
        #: When a due run last found each backend full, on the monotonic clock.
        self._crowded_at: dict[Backend, float] = {}
        #: The runs whose outcomes have not been collected, by id.
        self.active: dict[int, ActiveRun] = {}
        self.last_starts: dict[str, float] = {}
        self._serial_numbers = itertools.count()
        #: Whether some run stood in line for a thread when outcomes were last collected.
        self.has_line = False

    @property
    def has_outcomes(self) -> bool:
        return bool(self._outcomes)

    @property
    def problems(self) -> list[str]:
        return [backend.problem for backend in self._backends.values() if backend.problem]

    @property
    def warnings(self) -> list[str]:
        """What is wrong with the runs that are under way, for the node's row."""
        found, runs, patience = [], list(self.active.values()), self._context.settings.overdue_after
        if stuck := [run.record for run in runs if run.is_stuck]:
            more = f", and {len(stuck) - 1:,} more" if len(stuck) > 1 else ""
            found.append(f"Stuck: run {stuck[0].id} of {show(stuck[0].name)}{more}.")
        long_ago = self._context.clock.monotonic() - patience.total_seconds()
        newest = {self._backend_of(run): run for run in sorted(runs, key=lambda run: run.expected)}
        for backend, run in newest.items():
            is_waited_for = self._crowded_at.get(backend, -math.inf) > max(long_ago, run.expected)
            if run.expected < long_ago and is_waited_for:
                found.append(
                    f"Due runs are waiting, and the {backend.name} pool has had no free slot for "
                    f"over {format_duration(patience)}."
                )
        return found

    def start(self) -> None:
        if self._context.settings.autoscale and not self._sole_backend:
            self._backend(PROCESS, "").warm_up(0)

    def capacities(self, routes: Iterable[Route]) -> dict[Route, Capacity]:
        """Measure the capacity of each route whose job and backend this node knows."""
        found, jobs = {}, all_jobs()
        for name, backend in set(routes):
            if (job := jobs.get(name)) and backend in BACKENDS:
                capacity = self._route(job, backend).capacity(job)
                limit = job.min_start_interval
                found[name, backend] = capacity._replace(min_start_interval=limit, job=job.name)
        return found

    def warm_up(self, route: Route, runs: int = 1) -> None:
        """Prepare a backend that is slow to start, so that these runs will not be late."""
        job, spec = all_jobs().get(route[0]), BACKENDS.get(route[1])
        if job and spec and spec.needs_warming_up:
            self._route(job, spec.name).warm_up(runs)

    def note_crowded(self, counts: Mapping[Route, int]) -> None:
        """Grow the backends on which due runs found no slot, or warn that they are full."""
        waiting: Counter[Backend] = Counter()
        for (name, backend_name), count in counts.items():
            backend = self._route(job := get_job(name), backend_name)
            waiting[backend] += count
            capacity = backend.capacity(job)
            is_full = not (capacity.problem or capacity.coming or capacity.is_remote)
            if is_full:
                self._crowded_at[backend] = self._context.clock.monotonic()
            if is_full and self._warnings.allows(backend):
                logger.warning(
                    "The %s pool is full, so due runs wait for a free slot. If this lasts, "
                    "raise %s or add a node.",
                    backend.name,
                    "ASYNC_CONCURRENCY" if backend.name == ASYNCIO else "--concurrency",
                )
        for backend, count in waiting.items():
            backend.grow(count)

    def add(self, record: RunRecord, not_before: datetime) -> None:
        """Accept a run. It goes to its backend with the rest of its batch, in `submit`."""
        backend = self._route(get_job(record.job), record.policy.backend)
        run = self.active[record.id] = ActiveRun(record, not_before, is_local=backend.is_local)
        self._unsubmitted[backend].append(run)
        self.last_starts[record.job] = next(self._serial_numbers)

    def submit(self, not_after: datetime | None = None) -> None:
        """Pass on the added runs. Woken one by one, threads would hold up the rest of the batch."""
        backends = list(self._unsubmitted)
        while self._unsubmitted:
            backend, runs = self._unsubmitted.popitem()
            now, monotonic = self._context.clock.now(), self._context.clock.monotonic()
            for run in runs:
                run.not_after = not_after
                run.expected = monotonic + max((run.not_before - now).total_seconds(), 0)
            backend.submit(runs)
        deadline = self._context.clock.monotonic() + tuning.START_WINDOW
        for backend in backends:
            backend.await_line(deadline)
            self.has_line |= backend.hand_back_late_runs()

    def collect(self) -> list[Outcome]:
        """Return the outcomes that have arrived, with those of runs that did not begin in time."""
        if guard := shared_state.guard:
            guard.keep_logging()
        self.has_line = any([backend.hand_back_late_runs() for backend in self._backends.values()])  # noqa: C419
        arrived = [self._outcomes.popleft() for _ in range(len(self._outcomes))]
        return [outcome for outcome in arrived if self.active.pop(outcome.run.id, None)]

    def stop(self, run_id: int, status: str, reason: str) -> None:
        """Ask a run to stop. A process is killed if it does not; a thread cannot be."""
        if (run := self.active.get(run_id)) and not run.stop_request:
            run.stop_request = (status, reason)
            self._backend_of(run).interrupt(run)

    def suspend(self) -> None:
        """Have each run end at its next checkpoint."""
        for run in self.active.values():
            run.must_suspend = True
        for backend in self._backends.values():
            backend.suspend()

    def abandon(self, reason: str) -> list[Outcome]:
        """Give up on the active runs. Should one still end, its own outcome is dropped."""
        now, active, self.active = self._context.clock.now(), self.active.values(), {}
        outcomes = [r.record.abandoned(now, reason)._replace(activity=r.activity()) for r in active]
        for outcome in outcomes:
            log_outcome(outcome)
        return outcomes

    def close(self) -> None:
        """Stop the backends, the last one started first."""
        self._closing.close()

    def _report(self, outcome: Outcome) -> None:
        self._outcomes.append(outcome)
        self._context.wake()

    def _backend_of(self, run: ActiveRun) -> Backend:
        return self._route(get_job(run.record.job), run.record.policy.backend)

    def _route(self, job: JobDefinition, name: str) -> Backend:
        if backend := self._sole_backend or self._routes.get((job, name)):
            return backend
        try:
            if problem := platform_problem(name):
                raise PeriodicError(problem)
            backend = self._backend(*import_string(BACKENDS[name].implementation).destination(job))
        except Exception as error:  # another system's settings can be wrong in any way
            logger.error("The %s backend is unavailable; its runs stay pending. %s", name, error)
            backend = self._backends[name, "unavailable"] = _Unavailable(self._context)
            backend.problem = str(error)
        self._routes[job, name] = backend
        return backend

    def _backend(self, name: str, variant: str) -> Backend:
        if (name, variant) not in self._backends:
            backend = import_string(BACKENDS[name].implementation)(self._context, variant)
            self._backends[name, variant] = backend
            self._closing.callback(backend.close)
        return self._backends[name, variant]
