from datetime import timedelta
from itertools import pairwise

from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_periodic.models import Entry, Run
from django_periodic.store.database import pruning
from tests.project import jobs


def history(entry, count, clock, age=timedelta(days=8), step=timedelta(seconds=1), **fields):
    times = [clock.now() - age + n * step for n in range(count)]
    fields = {"status": "succeeded", "job": "note", "entry": entry, **fields}
    return Run.objects.bulk_create(Run(scheduled_for=at, finished_at=at, **fields) for at in times)


def create(name="e", **fields):
    return Entry.objects.create(**{"name": name, "job": "note", "schedule": "@yearly", **fields})


def test_old_runs_go_but_unfinished_ones_and_the_latest_failure_stay(node, clock):
    entry = create()
    history(entry, 3, clock)
    history(entry, 2, clock, status="failed")
    history(entry, 1, clock, status="lost")
    history(None, 2, clock, status="failed")
    history(entry, 1, clock, age=timedelta(days=6))
    Run.objects.create(
        entry=entry, job="elsewhere", status="running", scheduled_for="2020-01-01T00:00Z"
    )
    node.run_for(1)
    assert sorted(Run.objects.values_list("status", flat=True)) == ["lost", "running", "succeeded"]


def test_it_deletes_in_small_batches_and_gets_past_any_number_of_kept_runs(db, clock):
    entries = Entry.objects.bulk_create(Entry(name=f"e{n}", job="note") for n in range(600))
    for entry in entries:
        history(entry, 1, clock, status="failed")
    history(None, 1100, clock, step=timedelta())
    counts = [Run.objects.count()]
    counts += [Run.objects.count() for _ in pruning.by_age(clock.now())]
    counts.append(Run.objects.count())
    assert counts[-1] == 600
    assert max(before - after for before, after in pairwise(counts)) <= 250


def test_an_entry_that_runs_often_keeps_its_newest_runs_and_its_latest_failure(start_node, clock):
    node = start_node(keep_runs_per_entry=5)
    entry = create(schedule="every 5s", job="fail")
    node.run_for(10)
    Entry.objects.update(job="note")
    node.run_for(110)
    entry.pause()
    node.run_for(120)
    node.run_for(1)
    kept = entry.runs.order_by("scheduled_for").values_list("scheduled_for", "status")
    assert [(f"{at:%M:%S}", status) for at, status in kept] == [
        ("00:10", "failed"),
        *((at, "succeeded") for at in ("01:40", "01:45", "01:50", "01:55", "02:00")),
    ]
    assert Entry.objects.get().run_count == 24


def test_pruning_cannot_make_an_occurrence_run_again(node, clock):
    start = clock.now()
    entry = create(schedule="every 10s", catch_up="all")
    node.run_for(30)
    Run.objects.all().delete()
    clock.jump_to(start)
    entry.schedule = "every 5s"
    entry.save()
    Entry.objects.update(next_run_at=start)
    node.run_for(35)
    assert node.slots() == ["00:00:10", "00:00:20", "00:00:30", "00:00:35"]


def test_a_clock_that_is_years_ahead_for_some_minutes_costs_no_history(start_node, clock):
    node = start_node(keep_runs_per_entry=2)
    entry = create(schedule="every 1m")
    node.run_for(120)
    before, back = set(Run.objects.values_list("id", flat=True)), clock.now()
    clock.jump_to(back + timedelta(days=1000))
    node.run_for(300)
    assert len(before) == Run.objects.filter(id__in=before).count() == 2

    clock.jump_to(back)
    node.run_for(70)
    assert node.slots()[-1] == "00:03:00"
    entry.refresh_from_db()
    assert entry.next_run_at == back + timedelta(minutes=2)


def test_pruning_goes_on_once_a_clock_has_stayed_ahead_for_an_hour(start_node, clock):
    node = start_node(heartbeat=timedelta(minutes=5), dead_after=timedelta(minutes=30))
    node.run_for(1)
    history(create(), 3, clock, age=timedelta())
    clock.jump_to(clock.now() + timedelta(days=30))
    for minutes, left in [(2, 3), (55, 3), (6, 0)]:
        clock.advance(timedelta(minutes=minutes))
        node.run_for(1)
        assert Run.objects.count() == left


def test_it_deletes_runs_faster_than_a_node_without_a_pause_makes_them(start_node, clock):
    history(None, 3000, clock)
    node = start_node(concurrency=500)
    node.scheduler.tick()
    jobs.add.enqueue_many([(1,)] * 1000)
    while len(node.runs()) < 1000:  # no time passes, so there is never a lull
        node.scheduler.tick()
    assert Run.objects.filter(job="note").count() <= 1000


def test_it_goes_on_behind_a_backfill_that_is_still_waiting(db, clock):
    history(entry := create(), 300, clock, age=timedelta(days=3))
    Run.objects.update(status="pending", finished_at=None)
    history(entry, 600, clock, age=timedelta(days=1))
    list(pruning.by_count([entry.pk], 100, clock.now()))
    assert Run.objects.exclude(status="pending").count() == 100


def test_with_nothing_to_prune_a_pass_is_one_query(db, clock):
    history(create(), 50, clock, age=timedelta(days=1))
    with CaptureQueriesContext(connection) as queries:
        list(pruning.by_age(clock.now() - timedelta(days=7)))
    assert len(queries) == 1
