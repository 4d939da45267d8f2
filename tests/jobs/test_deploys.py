"""Long jobs on real nodes that are stopped and killed."""

from collections import Counter

import pytest
from django.contrib.auth.models import Group

from django_periodic.models import Run
from tests.backends.support import enqueue
from tests.jobs.following import follow_pages
from tests.project import jobs

pytestmark = pytest.mark.slow

ROWS = 10_000


def test_on_each_local_backend_a_run_is_followed_suspended_and_continued(processes, tmp_path):
    beat = processes.runbeat()
    backends = ("thread", "process", "isolated", "asyncio")
    runs = [jobs.pages.using(backend=name).enqueue(str(tmp_path / name)) for name in backends]
    for run in runs:
        follow_pages(processes, run, tmp_path / run.backend)
    assert beat.stop() == 0
    assert "Traceback" not in beat.output
    assert Counter(Run.objects.values_list("status", flat=True)) == {"suspended": 4, "pending": 4}
    processes.runbeat()
    for run in runs:
        successor = processes.wait_for_status(run.next_run(), "succeeded")
        assert successor.result == "went on from {'price': Decimal('2.20')}"


def test_a_child_that_is_killed_keeps_its_progress_and_its_cursor(processes, tmp_path):
    processes.runbeat()
    policies = {"backend": "process", "timeout": 2, "retries": 1, "retry_delay": 0}
    run = processes.wait_for_status(enqueue("pages", "no gate", **policies), "timed_out")
    assert (run.output, run.progress["done"]) == ("page 1\n", 1)
    assert "1.10" in processes.wait_for_status(run.next_run(), "succeeded").result


def test_the_shelve_file_keeps_a_suspended_run(processes, tmp_path):
    (gate := tmp_path / "gate").touch()
    entry = {"job": "pages", "schedule": "every 1s", "args": [str(gate)]}
    options = {"periodic": {"SCHEDULE": {"e": entry}, "SCHEDULER": "shelve"}}
    beat = processes.runbeat(**options)
    beat.wait_for_output("page 2")
    assert beat.stop() == 0
    [line] = [line for line in beat.output.splitlines() if "e suspended" in line]
    occurrence = line.partition("attempt 1, ")[2].partition(")")[0]
    beat = processes.runbeat(**options)
    beat.wait_for_output("e succeeded")
    assert occurrence in next(line for line in beat.output.splitlines() if "e succeeded" in line)


@pytest.mark.parametrize("backend", ["thread", "process"])
def test_iterate_walks_every_row_through_three_deploys_and_a_kill(processes, tmp_path, backend):
    def visits():
        return [tuple(map(int, line.split())) for line in log.read_text().split("\n")[:-1]]

    Group.objects.bulk_create(Group(pk=n, name=str(n)) for n in range(1, ROWS + 1))
    for path in (log := tmp_path / "visits", slow := tmp_path / "slow"):
        path.touch()
    jobs.walk_groups.using(backend=backend).enqueue(str(log))
    for _ in range(3):
        beat, before = processes.runbeat(), len(visits())
        processes.wait_for(lambda before=before: len(visits()) > before + 150)
        assert beat.stop() == 0
    assert [pk for _, pk in visits()] == list(range(1, len(visits()) + 1))

    beat, last = processes.runbeat(), Run.objects.latest("pk")
    processes.wait_for(Run.objects.filter(pk=last.pk, progress__isnull=False).exists)
    beat.kill()
    beat.wait()
    processes.runbeat()
    processes.wait_for_status(last, "lost")
    slow.unlink()
    final = processes.wait_for_status(last.next_run(), "succeeded")

    statuses = Run.objects.order_by("pk").values_list("status", flat=True)
    assert list(statuses) == ["suspended"] * 3 + ["lost", "succeeded"]
    assert final.progress == {"done": ROWS, "total": ROWS, "note": "groups"}
    earlier = [pk for run, pk in visits() if run != final.pk]
    assert earlier == list(range(1, len(earlier) + 1))
    assert last.progress["done"] <= len(earlier) < ROWS
    [(after, _)] = last.cursor["iterate"]["loops"].values()
    resumed_at = after + 1
    assert resumed_at <= len(earlier) + 1
    assert [pk for run, pk in visits() if run == final.pk] == list(range(resumed_at, ROWS + 1))
