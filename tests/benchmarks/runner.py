"""Prepares trials from template databases, and runs them."""

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import NamedTuple

import psutil

from tests.benchmarks import adapters
from tests.benchmarks.databases import DATABASES
from tests.benchmarks.population import idle_entries
from tests.benchmarks.scenarios import SCENARIOS
from tests.benchmarks.trial import NoResultError, Trial


class Case(NamedTuple):
    scenario: str
    n: int
    peer: str
    database: str = "postgresql"

    @property
    def is_supported(self):
        adapter = adapters.load(self.peer)
        if hasattr(adapter, "SUPPORTED"):
            return self.scenario in adapter.SUPPORTED and self.database == "postgresql"
        if SCENARIOS[self.scenario].needs_server and self.database == "sqlite":
            return False
        if SCENARIOS[self.scenario].is_ours_only and self.peer not in adapters.OURS:
            return False
        if self.scenario.startswith("dbkill") and self.database != "postgresql":
            return False
        return self.scenario not in getattr(adapter, "UNSUPPORTED", ())


class Runner:
    """Passes each result to `report`. Closing it removes all that it made."""

    def __init__(self, report):
        self._report, self._templates, self._cleanup = report, {}, ExitStack()

    def run(self, cases, at_once=1):
        # Making or dropping a database causes heavy I/O, so neither overlaps a measurement.
        with ExitStack() as stack:
            pool = ThreadPoolExecutor(at_once)
            stack.callback(pool.shutdown, wait=False, cancel_futures=True)
            trials = [stack.enter_context(closing(self._prepare(case))) for case in cases]
            os.sync()
            for result in (pool.map if at_once > 1 else map)(_measure, cases, trials):
                self._report(result)

    def close(self):
        self._cleanup.close()

    def _prepare(self, case):
        idle = case.n if SCENARIOS[case.scenario].is_size_idle else 0
        in_template = idle if getattr(adapters.load(case.peer), "STORES_IN_DATABASE", True) else 0
        template = self._template(case.peer, case.database, in_template)
        trial = Trial(case.peer, DATABASES[case.database](template))
        if idle:
            groups = trial.stored if in_template else trial.unstored
            groups.append(idle_entries(idle).placed(int(time.time())))
        return trial

    def _template(self, peer, kind, idle):
        """A migrated database that holds this many idle entries."""
        if (peer, kind, idle) not in self._templates:
            database = DATABASES[kind](self._template(peer, kind, 0) if idle else None)
            trial = self._cleanup.enter_context(closing(Trial(peer, database)))
            if idle:
                trial.call("seed", [idle_entries(idle).placed(int(time.time()))])
                database.analyze()
            else:
                trial.call("migrate")
            self._templates[peer, kind, idle] = database
        return self._templates[peer, kind, idle]


def _measure(case, trial):
    try:
        figures = SCENARIOS[case.scenario].measure(trial, case.n)
    except (NoResultError, psutil.Error, subprocess.SubprocessError) as error:
        figures = {"no_result": str(error)}
    if trial.processes and trial.processes[-1].poll() not in (None, 0, -9):
        figures["exited"] = trial.last_output()
    trial.kill()
    result = {**case._asdict(), **figures, "load": os.getloadavg()[0]}
    return {key: round(v, 3) if isinstance(v, float) else v for key, v in result.items()}
