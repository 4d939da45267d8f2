"""Three real nodes under random faults, judged by the log that the jobs write.

TEST_FAULTS=300 makes it the long form, TEST_SEED picks other faults, and `-s` shows the figures.
"""

import math
import os
import random
import signal
import sqlite3
import time
from collections import Counter, defaultdict
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from itertools import accumulate

import pytest
from django.db import connection, transaction

from django_periodic.models import Entry, Run
from tests.support.processes import BRISK, database_settings
from tests.support.servers import Relay

FAULTS = int(os.environ.get("TEST_FAULTS", "7"))
SEED = int(os.environ.get("TEST_SEED", "1"))
ENTRIES, PERIOD = 200, 10
LEASE = BRISK["DEAD_AFTER"]
#: Most entries may skip nothing, so that only a job's start or a lost run accounts for them.
EVERY_ONE = {"catch_up": "all", "overlap": "allow"}
KINDS = [
    *[{"job": "note", **EVERY_ONE}] * 6,
    {"job": "note", "catch_up": "all", "overlap": "queue"},
    {"job": "note"},
    {"job": "sleep", "args": [0.2], **EVERY_ONE},
    {"job": "sleep", "args": [0.2], "retries": 2, "retry_delay": "1s", **EVERY_ONE},
]
#: Each tenant's entries fall due together, and share a concurrency key.
TENANTS, ENTRIES_OF_A_TENANT, LIMIT = 4, 6, 2

pytestmark = pytest.mark.timeout(180 + 10 * FAULTS)


class Cluster:
    def __init__(self, processes, database):
        self.processes, self.database = processes, database
        self.random = random.Random(SEED)
        self.killed, self.thaw_at = set(), {}
        #: For each process, the times at which it was killed or frozen.
        self.stopped_at = defaultdict(list)
        self.nodes = [self.start_node() for _ in range(3)]
        for node in self.nodes:
            node.wait_for_output("is ready")

    def start_node(self):
        return self.processes.manage(
            "runbeat",
            settings={"DATABASES": {"default": self.database}},
            periodic={"KEEP_RUNS_PER_ENTRY": 1_000_000},
        )

    def working_nodes(self):
        for node, at in list(self.thaw_at.items()):
            if at <= time.monotonic():
                node.send_signal(signal.SIGCONT)
                del self.thaw_at[node]
        for node in self.nodes:
            assert node.poll() is None, f"a node ended by itself:\n{node.output[-4000:]}"
        return [n for n in self.nodes if n not in self.thaw_at and "is ready" in n.output]

    def pick(self):
        return self.random.choice(self.processes.wait_for(self.working_nodes))

    def carry_on(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.working_nodes()
            time.sleep(0.05)

    def stop(self, node, how):
        node.send_signal(how)
        self.stopped_at[node.pid].append(time.time())

    def kill(self):
        # Else a busy machine has every node killed just as it takes on the backlog of the last.
        self.processes.wait_for(lambda: len(self.working_nodes()) + len(self.thaw_at) == 3, 120)
        self.carry_on(self.random.uniform(0, 1))
        self.stop(node := self.pick(), signal.SIGKILL)
        node.wait()
        self.killed.add(node.pid)
        self.nodes[self.nodes.index(node)] = self.start_node()

    def freeze(self):
        self.stop(node := self.pick(), signal.SIGSTOP)
        self.thaw_at[node] = time.monotonic() + self.random.uniform(0.1, 2 * LEASE)

    def lock_the_file(self):
        with closing(sqlite3.connect(self.database["NAME"], timeout=0.1)) as holder:

            def has_lock():
                self.working_nodes()
                with suppress(sqlite3.OperationalError):
                    return holder.execute("BEGIN EXCLUSIVE")

            self.processes.wait_for(has_lock)
            self.carry_on(self.random.uniform(0.1, LEASE))

    def recover(self):
        self.thaw_at = dict.fromkeys(self.thaw_at, 0)
        self.processes.wait_for(lambda: len(self.working_nodes()) == 3)


def create_entries():
    """Five entries fall due together, four times a second."""
    first = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=2)
    Entry.objects.bulk_create(
        Entry(
            name=f"entry-{number}",
            schedule=f"every {PERIOD}s",
            starts_at=first + timedelta(seconds=number // 5 * 0.25),
            **KINDS[number % len(KINDS)],
        )
        for number in range(ENTRIES)
    )
    Entry.objects.bulk_create(
        Entry(
            name=f"limited-{tenant}-{number}",
            job="work",
            args=[tenant, 0.6],
            schedule=f"every {PERIOD}s",
            starts_at=first + timedelta(seconds=tenant * PERIOD / TENANTS),
            concurrency_key="erp:{tenant}",
            concurrency=LIMIT,
            **EVERY_ONE,
        )
        for tenant in range(TENANTS)
        for number in range(ENTRIES_OF_A_TENANT)
    )
    parents = [f"entry-{number}" for number in range(8, ENTRIES, 20)]
    parents += [f"limited-{tenant}-0" for tenant in range(TENANTS)]
    parents += [f"then-{name}" for name in parents]
    Entry.objects.bulk_create(
        Entry(name=f"then-{name}", job="note", schedule=f"after {name}") for name in parents
    )


def run_with_faults(cluster, faults):
    create_entries()
    cluster.processes.wait_for(cluster.processes.starts)
    began, inflicted = time.monotonic(), Counter()
    while inflicted.total() < FAULTS:
        for name in cluster.random.sample(list(faults), len(faults))[: FAULTS - inflicted.total()]:
            faults[name]()
            inflicted[name] += 1
            cluster.carry_on(cluster.random.uniform(0.2, 1.6))
    cluster.recover()
    connection.close()
    last_first = Entry.objects.exclude(starts_at=None).latest("starts_at").starts_at
    with transaction.atomic():
        # The end is chosen once the rows are locked, since waiting for that can take seconds.
        (scheduled := Entry.objects.exclude(starts_at=None)).update(ends_at=None)
        end = max(datetime.now(UTC) + timedelta(seconds=1), last_first + timedelta(milliseconds=1))
        scheduled.update(ends_at=end)
    unfinished = Run.objects.filter(finished_at=None)
    cluster.processes.wait_for(
        lambda: not (Entry.objects.exclude(next_run_at=None).exists() or unfinished.exists()), 120
    )
    assert [node.stop() for node in cluster.nodes] == [0, 0, 0]
    print(f"\n{connection.vendor}, {time.monotonic() - began:.0f} s: {dict(inflicted)}")
    judge(cluster, end)
    judge_limits(cluster)
    judge_chains(cluster)


def judge(cluster, end):
    log = [line for line in cluster.processes.starts() if "ended" not in line]
    starts = Counter((line["entry"], line["scheduled_for"], line["attempt"]) for line in log)
    runs = list(Run.objects.all())
    lost = [run for run in runs if run.status == "lost"]

    def key(run):
        return run.entry_name, run.scheduled_for.timestamp(), run.attempt

    excuses = defaultdict(list)
    for run in runs:
        if run.status in ("lost", "skipped") and run.reason:
            excuses[run.entry_name].append(run)
    # A frozen node may hand back an attempt that others have retried. The retry must then begin.
    replaced = Counter(key(run)[:2] for run in runs if run.status == "skipped" and run.is_retried)
    occurrences, fates = set(), Counter()
    for entry in Entry.objects.exclude(starts_at=None):
        allowed = ("lost",) if entry.overlap == "allow" else ("lost", "skipped")
        for step in range((end - entry.starts_at) // timedelta(seconds=PERIOD) + 1):
            at = entry.starts_at + timedelta(seconds=step * PERIOD)
            occurrences.add(occurrence := (entry.name, at.timestamp()))
            covering = (
                run.status
                for run in excuses[entry.name]
                if run.status in allowed
                and run.scheduled_for <= at <= (run.covers_until or run.scheduled_for)
            )
            has_started = (*occurrence, 1 + replaced[occurrence]) in starts
            fates["started" if has_started else next(covering, "unaccounted for")] += 1

    def cause(run):
        was_killed = int(run.node.rpartition(":")[2]) in cluster.killed
        node = "node killed" if was_killed else "node survived"
        return f"{node}, job {'had begun' if key(run) in starts else 'had not begun'}"

    repeated = [start for start, count in starts.items() if count > 1]
    causes = Counter(map(cause, lost))
    print(f"{len(occurrences)} occurrences: {dict(fates)}")
    print(f"{len(log)} starts, {len(repeated)} repeated; {len(lost)} runs lost: {dict(causes)}")

    assert repeated == []
    assert fates["unaccounted for"] == 0
    assert fates["started"] > len(occurrences) / 2
    assert {start[:2] for start in starts if not start[0].startswith("then-")} <= occurrences
    assert [line for line in log if line["at"] < line["scheduled_for"] - 0.001] == []
    # The tables tell the truth: what they call done was begun, and what was begun they know of.
    succeeded = {key(run) for run in runs if run.status == "succeeded"}
    assert succeeded == starts.keys() - set(map(key, lost))
    assert causes["node survived, job had begun"] == 0


def judge_limits(cluster):
    """A job is live from its start until it ends, or until its process is killed or frozen."""
    log = [line for line in cluster.processes.starts() if line["job"] == "work"]
    ends = {line["run"]: line["at"] for line in log if "ended" in line}
    steps = defaultdict(list)
    for line in (line for line in log if "ended" not in line):
        # The row cannot say when it was claimed, since a thawed node stores the true start there.
        stops = (at for at in cluster.stopped_at[line["pid"]] if at > line["claimed"])
        if (end := min([ends.get(line["run"], math.inf), *stops])) > line["at"]:
            steps[line["tenant"]] += [(line["at"], 1), (end, -1)]
    peaks = [max(accumulate(step for _, step in sorted(each))) for each in steps.values()]
    print(f"{len(log) - len(ends)} starts under keys, at most {peaks} at once")
    assert peaks == [LIMIT] * TENANTS


def judge_chains(cluster):
    starts = Counter(line["run"] for line in cluster.processes.starts())
    fates = Counter()
    for entry in Entry.objects.filter(starts_at=None):
        parent = Entry.objects.get(name=entry.name.removeprefix("then-"))
        successes = parent.runs.filter(status="succeeded").values_list("id", "scheduled_for")
        followers = entry.runs.exclude(status="skipped")
        assert sorted(followers.values_list("parent_run", "scheduled_for")) == sorted(successes)
        fates.update(starts[run.pk] or run.status for run in followers)
    print(f"{fates.total()} successes with a dependent, by starts or status: {dict(fates)}")
    assert fates.keys() - {"lost"} == {1}


def network_faults(cluster, relay):
    def lose_answer():
        with relay.losing_answer_to_commit():
            cluster.pick()  # waits for a node that can commit

    return {"dropped connections": relay.drop_connections, "lost commit answer": lose_answer}


@pytest.mark.slow
def test_no_start_is_repeated_and_no_occurrence_vanishes(processes):
    if connection.vendor == "sqlite":
        cluster = Cluster(processes, database_settings())
        faults = {"SIGKILL": cluster.kill, "SIGSTOP": cluster.freeze}
        run_with_faults(cluster, faults | {"locked file": cluster.lock_the_file})
        return
    with closing(Relay()) as relay:
        cluster = Cluster(processes, database_settings(**relay.settings))
        faults = {"SIGKILL": cluster.kill, "SIGSTOP": cluster.freeze}
        run_with_faults(cluster, faults | network_faults(cluster, relay))


@pytest.mark.postgresql
@pytest.mark.services
def test_the_same_holds_when_the_server_restarts_too(processes, postgres):
    def restart():
        postgres.stop(cluster.random.choice([signal.SIGINT, signal.SIGQUIT]))
        cluster.carry_on(cluster.random.uniform(0, LEASE))
        postgres.start()

    with closing(Relay()) as relay:
        cluster = Cluster(processes, database_settings(**relay.settings))
        faults = {"SIGKILL": cluster.kill, "SIGSTOP": cluster.freeze, "server restart": restart}
        run_with_faults(cluster, faults | network_faults(cluster, relay))
