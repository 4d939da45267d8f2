"""With two real nodes, each kind of alert is raised once and cleared once."""

import json
from collections import defaultdict

import pytest
from django.conf import settings as django_settings

from django_periodic.models import Entry, Node, Run, UnsentAlert
from tests.backends.support import enqueue
from tests.management.conftest import periodic
from tests.monitoring.conftest import ADMINS, get, probe_port

pytestmark = pytest.mark.slow

SITE = {
    "INSTALLED_APPS": [*django_settings.INSTALLED_APPS, "tests.monitoring.site"],
    "ADMINS": ADMINS,
    "EMAIL_BACKEND": "django.core.mail.backends.console.EmailBackend",
}
#: No node is taken for dead, however busy the machine is.
STEADY = {"DEAD_AFTER": 60, "OVERDUE_AFTER": 2}


class Cluster:
    def __init__(self, processes):
        self.processes, self.nodes = processes, []
        (processes.folder / "alerts.jsonl").touch()

    def start(self, *flags, count=2, **more):
        options = {"settings": SITE, "periodic": STEADY | more}
        new = [self.processes.manage("runbeat", *flags, **options) for _ in range(count)]
        for node in new:
            node.wait_for_output("is ready")
        self.nodes += new
        return new

    def alerts(self):
        lines = (self.processes.folder / "alerts.jsonl").read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines]

    def kinds(self):
        found = defaultdict(list)
        for subject, kind, _ in self.alerts():
            found[subject].append(kind)
        return found

    def wait_for(self, **kinds):
        self.processes.wait_for(lambda: all(k in self.kinds()[s] for s, k in kinds.items()))

    def release(self):
        (self.processes.folder / "released").touch()

    def stop_and_check(self, **first_kinds):
        """Check that each subject had its alert and then recovered, by signal and by mail."""
        self.wait_for(**dict.fromkeys(first_kinds, "recovered"))
        self.processes.wait_for(lambda: not UnsentAlert.objects.exists())
        assert [node.stop() for node in self.nodes] == [0] * len(self.nodes)
        assert self.kinds() == {name: [kind, "recovered"] for name, kind in first_kinds.items()}
        mail = self.mail()
        assert [mail.count(f"\n{summary}\n") for *_, summary in self.alerts()] == [1] * 2 * len(
            first_kinds
        )

    def mail(self):
        return "".join(node.output for node in self.nodes).replace("=\n", "").replace("=3D", "=")


@pytest.fixture
def cluster(processes):
    return Cluster(processes)


def create(name, job, schedule="every 300ms", **fields):
    Entry.objects.bulk_create([Entry(name=name, job=job, schedule=schedule, **fields)])


def test_stuck_runs_on_each_local_backend(cluster, processes):
    node, _ = cluster.start("--probe-port", "0", OVERDUE_AFTER=60)
    hangs = {"thread": "hang", "process": "hang", "asyncio": "hang_async", "wrapped": "hang_async"}
    for name, job in hangs.items():
        create(name, job, backend=name.replace("wrapped", "thread"), stuck_after=1)
    cluster.wait_for(**dict.fromkeys(hangs, "stuck"))
    stacks = dict(Run.objects.filter(status="running").values_list("entry_name", "error"))
    assert "in wait_in_the_depths" in stacks["thread"]
    assert "in await_in_the_depths" in stacks["asyncio"]
    assert "in await_in_the_depths" in stacks["wrapped"]
    summaries = {name: summary for name, _, summary in cluster.alerts()}
    assert summaries["asyncio"].endswith("in await_in_the_depths")
    assert "django_periodic/" not in "".join(stacks.values())
    processes.wait_for(lambda: "Stuck: run" in "".join(each.problem for each in Node.objects.all()))
    assert "Healthy" not in periodic("health").out
    assert "periodic_runs_stuck 4.0" in get(probe_port(node), "/metrics")[1]

    Entry.objects.update(stuck_after=None)
    cluster.release()
    cluster.stop_and_check(**dict.fromkeys(hangs, "stuck"))
    assert "\n        wait_in_the_depths()" in cluster.mail()
    assert not Run.objects.exclude(error="").exists()


def test_a_failing_entry_failed_calls_and_stranded_calls(cluster):
    cluster.start(OVERDUE_AFTER=3)
    create("entry", "fail_until_released", "every 500ms")
    stranded = enqueue("gone")
    enqueue("fail_until_released")
    kinds = {"entry": "failing", "fail_until_released": "call_failed", "gone": "call_stranded"}
    cluster.wait_for(**kinds)
    cluster.release()
    stranded.revoke()
    for run in Run.objects.filter(status="failed", trigger="call"):
        run.run_again()
    cluster.stop_and_check(**kinds)


def test_an_overdue_entry(cluster, processes):
    cluster.start("-c1")
    for _ in range(2):
        processes.wait_for_status(enqueue("hang"), "running")
    create("starved", "note", "@yearly")
    Entry.objects.get().run_now()
    cluster.wait_for(starved="overdue")
    cluster.release()
    cluster.stop_and_check(starved="overdue")


def test_an_entry_that_only_the_big_node_declares(cluster, processes):
    declared = {"reindex": {"job": "note", "schedule": "@yearly"}}
    [big] = cluster.start("--probe-port", "0", count=1, SCHEDULE=declared)
    gauge = 'periodic_entry_last_success_timestamp_seconds{entry="reindex"} '
    assert f"{gauge}0.0" in get(probe_port(big), "/metrics")[1]
    run = processes.wait_for_status(Entry.objects.get().run_now(), "succeeded")
    value = get(probe_port(big), "/metrics")[1].partition(gauge)[2].split()[0]
    assert float(value) == pytest.approx(run.finished_at.timestamp(), abs=0.001)

    [small] = cluster.start(count=1)
    cluster.wait_for(reindex="retired")
    assert "A live node still declares it" in cluster.alerts()[0][2]
    assert "queues" in cluster.alerts()[0][2]
    assert periodic("health", "--json").json["retired"] == 1
    small.stop()
    cluster.stop_and_check(reindex="retired")
