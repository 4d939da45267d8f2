"""One-off calls, with their delays, expiry, revocation, retries and rate limits."""

import itertools
from datetime import datetime, timedelta

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import ValidationError
from django.db import transaction

from django_periodic import ConfigurationError
from django_periodic.core.policies import Policy
from django_periodic.models import Entry, Run
from django_periodic.models.backfill import backfill, past_occurrences
from tests.project import jobs
from tests.support.stepping import run_together


def status(run):
    run.refresh_from_db()
    return run.status


def test_a_call_is_stored_and_run_with_its_arguments(node):
    run = jobs.add.enqueue(2, b=3)
    assert (run.status, run.trigger, run.entry) == ("pending", "call", None)
    node.tick()
    assert (status(run), run.result, run.output) == ("succeeded", 5, "adding 2 and 3\n")


def test_a_call_can_be_made_from_async_code(node):
    run = async_to_sync(jobs.add.aenqueue)(2)
    node.tick()
    assert status(run) == "succeeded"


def test_a_call_is_rolled_back_with_its_callers_transaction(node):
    with transaction.atomic():
        jobs.note.enqueue()
        transaction.set_rollback(True)
    node.tick()
    assert node.runs() == []


def test_delayed_calls_start_on_time_and_never_early(node, clock):
    jobs.note.using(countdown=180).enqueue()
    jobs.note.using(eta=clock.now() + timedelta(seconds=7.25)).enqueue()
    jobs.note.using(countdown="1m").enqueue()
    node.run_for(200)
    assert node.start_times() == ["00:00:07.25", "00:01:00", "00:03:00"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jobs.add.enqueue(), "missing a required argument: 'a'"),
        (lambda: jobs.add.enqueue(1, c=2), "unexpected keyword argument 'c'"),
        (lambda: jobs.add.enqueue({1}), "is a set, which is not JSON"),
        (lambda: jobs.note.using(eta="2027-01-01", countdown=1), "not both"),
        (lambda: jobs.note.using(backend="thraed"), 'Did you mean "thread"'),
        (lambda: jobs.note.using(eta=datetime.max, expires="1h").enqueue(), "year 9999"),
        (lambda: jobs.note.using(priority="high"), "is not a whole number"),
    ],
)
def test_a_bad_call_is_refused_at_once(db, make, message):
    with pytest.raises(ValidationError, match=message):
        make()
    assert not Run.objects.exists()


@pytest.mark.parametrize(
    "scheduler", ["shelve", "memory", "django_periodic.beat.PersistentScheduler"]
)
def test_a_run_that_no_scheduler_would_read_is_refused(db, settings, clock, scheduler):
    entry, old = Entry.objects.create(name="e", job="note", schedule="@daily"), jobs.note.enqueue()
    settings.PERIODIC = {"SCHEDULER": scheduler}
    ways = (
        jobs.note.enqueue,
        entry.run_now,
        old.run_again,
        lambda: [*backfill(entry, [clock.now()])],
    )
    for make_run in ways:
        with pytest.raises(ConfigurationError, match="need the database scheduler"):
            make_run()
    settings.PERIODIC = {"SCHEDULER": "django_periodic.beat.DatabaseScheduler"}
    new = jobs.note.enqueue()
    assert list(Run.objects.order_by("id")) == [old, new]


def test_a_call_expires_while_the_pool_is_still_full(start_node, clock):
    node = start_node(concurrency=1, max_interval=timedelta(seconds=1))
    jobs.sleep.enqueue(100)
    node.tick()
    relative = jobs.note.using(countdown=5, expires="10s").enqueue()
    absolute = jobs.note.using(expires=clock.now() + timedelta(seconds=20)).enqueue()
    node.run_for(15)
    assert (status(relative), status(absolute)) == ("pending", "pending")
    node.run_for(7)
    assert (status(relative), status(absolute)) == ("expired", "expired")


def test_a_revoked_call_never_starts_and_a_finished_one_cannot_be_revoked(node):
    revoked, kept = (jobs.note.using(countdown=5).enqueue() for _ in range(2))
    node.run_for(4)
    assert revoked.revoke()
    node.run_for(5)
    assert [run.id for run in node.runs()] == [kept.pk]
    assert not kept.revoke(terminate=True)
    assert (revoked.status, kept.status) == ("revoked", "succeeded")


def test_higher_priority_goes_first_and_then_the_earlier(start_node):
    node = start_node(concurrency=1)
    runs = []
    for priority in (0, -1, 5, 0):
        runs.append(jobs.sleep.using(priority=priority).enqueue(1).pk)
        node.clock.advance(timedelta(seconds=1))
    node.run_for(5)
    assert [run.id for run in node.runs()] == [runs[2], runs[0], runs[3], runs[1]]


@pytest.mark.parametrize("count", [1, 2])
def test_a_rate_limit_holds_across_all_nodes_together(start_node, clock, count):
    nodes, start = [start_node() for _ in range(count)], clock.now()
    for _ in range(30):
        jobs.limited.enqueue()
    for _ in range(8):
        run_together(clock, nodes, 1)
        nodes.reverse()
    offsets = sorted(run.started_at - start for node in nodes for run in node.runs())
    assert offsets == [n * timedelta(seconds=0.2) for n in range(30)]
    assert all(node.runs() for node in nodes)


def test_the_bucket_holds_one_token_however_long_it_has_rested(node):
    jobs.limited.enqueue()
    node.run_for(60)
    for _ in range(2):
        jobs.limited.enqueue()
    node.run_for(1)
    assert node.start_times()[1:] == ["00:01:00", "00:01:00.2"]


def test_runs_that_wait_for_a_token_hold_no_slot_and_delay_no_other_job(start_node):
    node = start_node(concurrency=1)
    first = jobs.limited.enqueue()
    Run.objects.bulk_create(
        Run(job="limited", lane=first.lane, due_at=first.due_at) for _ in range(600)
    )
    node.run_for(0.1)
    other = jobs.note.enqueue()
    node.tick()
    assert status(other) == "succeeded"


def test_thirty_calls_at_five_a_second_are_spread_over_two_real_nodes(processes):
    for _ in range(2):
        processes.runbeat()
    for _ in range(30):
        jobs.limited.enqueue()
    processes.wait_for(lambda: len(processes.starts()) == 30)
    first_due = Run.objects.earliest("due_at").due_at.timestamp()
    times = sorted(start["at"] - first_due for start in processes.starts())
    assert all(at >= 0.2 * n for n, at in enumerate(times))
    assert len({start["run"] for start in processes.starts()}) == 30


def test_a_real_node_starts_a_delayed_call_no_earlier_than_asked_and_retries_it(processes):
    processes.runbeat()
    run = jobs.fail_until.using(countdown=0.5).enqueue(3)
    processes.wait_for(Run.objects.filter(status="succeeded").exists)
    assert [start["attempt"] for start in processes.starts()] == [1, 2, 3]
    for start, attempt in zip(processes.starts(), Run.objects.order_by("id"), strict=True):
        assert start["at"] >= attempt.due_at.timestamp() >= run.due_at.timestamp()


def test_a_real_node_with_a_full_pool_honours_priority_expiry_and_overlap_queue(processes):
    processes.runbeat("-c1")
    entry = Entry.objects.create(
        name="e", job="sleep", args=[600], schedule="@yearly", overlap="queue"
    )
    hog = processes.wait_for_status(entry.run_now(), "running")
    entry.args = [0]
    queued, skipped = entry.run_now(), entry.run_now()
    expiring = jobs.note.using(expires=0.2).enqueue()
    urgent = jobs.note.using(priority=1).enqueue()
    processes.wait_for_status(expiring, "expired")
    hog.revoke(terminate=True)
    processes.wait_for_status(queued, "succeeded")
    assert [start["run"] for start in processes.starts()] == [hog.pk, urgent.pk, queued.pk]
    assert status(skipped) == "skipped"


def test_each_retry_is_its_own_run_after_a_doubling_delay(node):
    entry = Entry.objects.create(
        name="e", job="fail", schedule="@hourly", retries=3, retry_delay="10s"
    )
    node.run_for(3600 + 69)
    assert not Entry.objects.failing().exists()
    node.run_for(600)
    assert node.start_times() == ["01:00:00", "01:00:10", "01:00:30", "01:01:10"]
    assert node.slots() == ["01:00:00"] * 4
    assert [run.attempt for run in entry.runs.order_by("id")] == [1, 2, 3, 4]
    assert Entry.objects.failing().get().failure_streak == 1


def test_back_off_is_capped():
    delays = [Policy(retry_delay=timedelta(minutes=20)).delay_before(n) for n in (2, 3, 4, 10**6)]
    assert delays == [timedelta(minutes=n) for n in (20, 40, 60, 60)]


def test_a_waiting_retry_counts_as_unfinished_for_overlap(node):
    Entry.objects.create(name="e", job="fail_until", args=[2], schedule="every 10s", retry_delay=15)
    node.run_for(30)
    assert node.start_times() == ["00:00:10", "00:00:25", "00:00:30"]
    assert Run.objects.get(status="skipped").scheduled_for.second == 20


def test_a_job_that_changes_its_arguments_does_not_change_its_retrys(node):
    jobs.grow.enqueue([])
    node.run_for(5)
    assert [run.args for run in Run.objects.all()] == [[[]]] * 4


def test_a_lost_run_is_retried_only_if_its_policy_says_so(start_node):
    brisk = {"heartbeat": timedelta(seconds=5), "dead_after": timedelta(seconds=30)}
    dying, survivor = start_node(**brisk), start_node(**brisk)
    for name, retries in (("once", 0), ("again", 1)):
        Entry.objects.create(
            name=name, job="sleep", args=[1], schedule="@yearly", retries=retries
        ).run_now()
    dying.tick()
    survivor.run_for(60)
    assert sorted(Run.objects.values_list("entry_name", "attempt", "status")) == [
        ("again", 1, "lost"),
        ("again", 2, "succeeded"),
        ("once", 1, "lost"),
    ]


def test_a_backfill_runs_one_at_a_time_oldest_first_and_leaves_the_schedule_alone(
    start_node, clock
):
    node = start_node(heartbeat=timedelta(seconds=30))
    entry = Entry.objects.create(name="e", job="sleep", args=[5], schedule="@hourly", expires=1)
    node.tick()
    occurrences = past_occurrences(
        entry, clock.now() - timedelta(hours=3), clock.now() + timedelta(days=1)
    )
    runs = list(itertools.chain.from_iterable(backfill(entry, occurrences)))
    assert len(runs) == 4
    Run.objects.earliest("id").revoke()
    node.run_for(3600)
    assert node.slots() == ["22:00:00", "23:00:00", "00:00:00", "01:00:00"]
    assert node.start_times() == [
        "00:00:30",
        "00:00:35",
        "00:00:40",
        "01:00:00",
    ]  # from the heartbeat


def test_run_again_repeats_the_arguments_and_the_occurrence(node):
    Entry.objects.create(name="e", job="add", args=[1], schedule="every 10s")
    node.run_for(12)
    Entry.objects.update(args=[2])
    first = Run.objects.get()
    again = first.run_again()
    node.tick()
    assert (status(again), again.result, again.scheduled_for) == (
        "succeeded",
        1,
        first.scheduled_for,
    )


def test_a_deadline_holds_for_retries_too(node, clock):
    jobs.fail_until.using(expires=clock.now() + timedelta(seconds=0.25)).enqueue(9)
    node.run_for(5)
    assert [run.status for run in Run.objects.order_by("id")] == ["failed", "failed", "expired"]


def test_a_run_of_a_job_that_no_node_knows_says_so_and_does_not_block_its_entry(node):
    entry = Entry.objects.create(name="e", job="note", schedule="every 50s")
    of_entry, call = entry.run_now(), jobs.note.enqueue()
    Run.objects.update(job="moved", lane=2)
    node.run_for(150)
    assert (status(of_entry), status(call)) == ("skipped", "pending")
    assert of_entry.reason == call.reason == "No live node knows the job 'moved'."
    assert node.slots() == ["00:01:40", "00:02:30"]


def test_a_run_that_raw_sql_has_mangled_fails_alone(node):
    mangled, sound = jobs.note.enqueue(), jobs.note.enqueue()
    Run.objects.filter(pk=mangled.pk).update(args="text", policy={"timeout": [], "retries": "x"})
    node.tick()
    assert (status(mangled), status(sound)) == ("failed", "succeeded")


@pytest.mark.parametrize("given", [{"countdown": -5}, {"countdown": "soon"}, {"eta": "noon"}])
def test_a_bad_time_for_a_call_is_keyed_by_its_argument(given):
    with pytest.raises(ValidationError) as caught:
        jobs.note.using(**given)
    assert caught.value.message_dict.keys() == given.keys()
