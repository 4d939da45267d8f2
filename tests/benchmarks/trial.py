"""One scheduler under measurement, seen from the driver."""

import json
import math
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import psutil
import redis

from tests.benchmarks import adapters
from tests.benchmarks.databases import REDIS_URL
from tests.benchmarks.population import Group
from tests.benchmarks.probe import COUNTERS
from tests.support.proxy import DelayingProxy

ROOT = Path(__file__).parents[2]
#: Seconds allowed for a start-up or a measurement.
CAP = 60
#: Seconds allowed for seeding and starting a few entries. A busy machine needs more.
LEAD = float(os.environ.get("BENCH_LEAD", 6))
_CHILD = (sys.executable, "-m", "tests.benchmarks.child")
_SETUP = threading.Lock()  # seeding and start-up are CPU-heavy, so they never overlap


class NoResultError(Exception):
    pass


def percentile(values, p):
    return sorted(values)[math.ceil(len(values) * p / 100) - 1]


def sleep_until(moment):
    time.sleep(max(0, moment - time.time()))


class Trial:
    """A scheduler with a database, a Redis key prefix and a directory of its own."""

    def __init__(self, peer, database):
        self.adapter, self.database = adapters.load(peer), database
        root, child_peer = getattr(self.adapter, "delegate", lambda: (ROOT, peer))()
        #: Idle entries that the database already holds, and those that have yet to be stored.
        self.stored, self.unstored = [], []
        self.processes, self.proxy = [], None
        self._directory = tempfile.TemporaryDirectory(prefix=database.name)
        self._path = Path(self._directory.name)
        (self._path / "counters").write_bytes(bytes(8 * len(COUNTERS)))
        self._log, self._partial_line = (self._path / "events").open("a+"), ""
        self._events = defaultdict(list)
        # The schedulers run on default settings, whatever the shell says.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PERIODIC_")}
        self.env = inherited | {
            "BENCH_PEER": child_peer,
            "BENCH_ID": database.name,
            "BENCH_DIR": str(self._path),
            "BENCH_DATABASE": json.dumps(database.settings),
            "BENCH_REDIS_URL": REDIS_URL,
            "DJANGO_SETTINGS_MODULE": "tests.benchmarks.settings",
            "PYTHONPATH": str(root),
            "PYTHONDONTWRITEBYTECODE": "",  # or ours alone would be compiled at each start
        }

    def call(self, operation, argument=None):
        text = json.dumps(argument).encode()
        subprocess.run([*_CHILD, operation], input=text, cwd=self._path, env=self.env, check=True)

    def delay(self, milliseconds):
        """Put the database this far away, each way, from the schedulers that start from now on."""
        server = self.database.settings
        port = int(server["PORT"] or self.database.usual_port)
        self.proxy = DelayingProxy(server["HOST"], port, milliseconds / 1000)

    def spawn(self):
        database = self.database.settings | (self.proxy.settings if self.proxy else {})
        env = self.env | {"BENCH_DATABASE": json.dumps(database)}
        with (self._path / "output").open("a") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            process = psutil.Popen([*_CHILD, "run"], cwd=self._path, env=env, **streams)
        self.processes.append(process)

    def start(self, *groups, lead=0, align=1, prepare=None):
        """Seed and start; return the instant, a multiple of `align`, that the groups count from.

        The scheduler counts as started when it dispatches a canary, which is overdue. `prepare`
        is called with the instant, before the scheduler starts.
        """
        with _SETUP:
            now, canary = time.time(), f"canary{len(self.processes)}-"
            due = math.ceil((now + LEAD + lead + self._lead_time(groups)) / align) * align
            placed = [group.placed(due) for group in groups]
            seeded = [Group(canary, 1, now), *self.unstored, *placed]
            self.call("seed", seeded)
            self.stored, self.unstored = self.stored + self.unstored, []
            if prepare:
                prepare(due)
            if sum(group.count for group in seeded) >= 100:
                self.database.analyze()
            spawned = time.time()
            self.spawn()
            if not self.wait(lambda: self.fired(canary), spawned + CAP):
                raise NoResultError(f"not started after {time.time() - spawned:.0f} s")
            started = self.fired(canary)[0][0]
        if (groups or prepare) and started > due - 0.5:
            raise NoResultError("started after the entries were due; raise BENCH_LEAD")
        self.startup_s = started - spawned
        return due

    def _lead_time(self, groups):
        if own := getattr(self.adapter, "lead_time", None):
            return own([*self.unstored, *groups])
        return sum(group.count for group in (*self.stored, *self.unstored, *groups)) / 1250

    def read(self, kind):
        *lines, self._partial_line = (self._partial_line + self._log.read()).split("\n")
        for line in lines:
            event, moment, name = line.split()
            self._events[event].append((float(moment), name))
        return self._events[kind]

    def fired(self, prefix="job"):
        return [event for event in self.read("dispatch") if event[1].startswith(prefix)]

    def alive(self):
        return any(process.poll() is None for process in self.processes)

    def wait(self, condition, deadline, step=0.1):
        while not condition():
            if time.time() > deadline or not self.alive():
                return False
            time.sleep(step)
        return True

    def settle(self, n, deadline):
        """Wait until all n entries have fired and no more dispatches come for 6 s."""

        def settled():
            fired = self.fired()
            return len({name for _, name in fired}) == n and time.time() > fired[-1][0] + 6

        self.wait(settled, deadline)
        counts = Counter(name for _, name in self.fired())
        return {"duplicated": counts.total() - len(counts), "not_fired": n - len(counts)}

    def io(self):
        """Statements, new connections and Redis round trips so far."""
        counts = memoryview((self._path / "counters").read_bytes()).cast("q")
        return dict(zip(COUNTERS, counts, strict=True))

    def io_since(self, before):
        return {kind: count - before[kind] for kind, count in self.io().items()}

    def rss_mb(self):
        """Of the scheduler's main process, as is `cpu_s`."""
        return self.processes[-1].memory_info().rss / 2**20

    def cpu_s(self):
        return sum(self.processes[-1].cpu_times()[:2])

    def count_runs(self, condition):
        sql = f"SELECT COUNT(*) FROM {self.adapter.RUN_TABLE} WHERE {condition}"
        return self.database.query(sql)[0][0]

    def kill(self):
        for process in self.processes:
            if process.poll() is None:
                for member in (process, *process.children(recursive=True)):
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
            process.wait()

    def last_output(self):
        lines = (self._path / "output").read_text().strip().splitlines()
        return lines[-1][:200] if lines else ""

    def close(self):
        self.kill()
        if self.proxy:
            self.proxy.close()
        self.database.close()
        if getattr(self.adapter, "USES_REDIS", False):
            with redis.Redis.from_url(REDIS_URL) as client:
                if keys := list(client.scan_iter(f"*{self.database.name}*", count=10000)):
                    client.unlink(*keys)
        self._log.close()
        self._directory.cleanup()
