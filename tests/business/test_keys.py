"""A concurrency key limits the runs of any entries and calls, on any number of nodes."""

from datetime import timedelta

import pytest
from django.core.exceptions import ValidationError
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_periodic import ConfigurationError, current_run, halt, job, unhalt
from django_periodic.beat import PersistentScheduler, Scheduler
from django_periodic.core.concurrency import fill_key
from django_periodic.models import Entry, Run
from tests.business.conftest import create, statuses
from tests.project import jobs
from tests.support.stepping import UNHURRIED, SteppedNode, run_together

BEATING = {"heartbeat": timedelta(seconds=5), "dead_after": timedelta(seconds=30)}


def hold(name, seconds, key="k", **fields):
    return create(name, job="sleep", args=[seconds], concurrency_key=key, **fields).run_now()


def timeline(*nodes):
    runs = sorted(
        (run for node in nodes for run in node.runs()), key=lambda run: (run.started_at, run.id)
    )
    return [(run.name, run.started_at.minute * 60 + run.started_at.second) for run in runs]


def test_jobs_that_share_a_key_never_run_together_and_keep_their_order(start_node, clock, redefine):
    nodes = [start_node(), start_node()]
    redefine(jobs.note, concurrency_key="k")
    first, second = hold("a", 10), hold("b", 10)
    run_together(clock, nodes, 1)
    call = jobs.note.enqueue()
    create("c", "at 2027-01-04 00:00:10", "sleep", args=[5], concurrency_key="k")
    hold("free", 1, key="other")
    run_together(clock, nodes, 1)
    assert statuses(first, second, call) == ["running", "pending", "pending"]
    assert Run.objects.get(pk=call.pk).reason == 'Waiting for its turn at the concurrency key "k".'
    run_together(clock, nodes, 30)
    assert timeline(*nodes) == [("a", 0), ("free", 1), ("b", 10), ("note", 20), ("c", 20)]
    assert not Run.objects.exclude(concurrency_key=None)


def test_a_key_is_split_by_argument_however_that_is_passed(node, redefine):
    redefine(jobs.sleep, concurrency=2, concurrency_key="erp:{seconds}")
    redefine(jobs.add, concurrency=2, concurrency_key="erp:{b}")
    calls = [jobs.sleep.enqueue(seconds) for seconds in (5, 5, 5, 7)]
    node.tick()
    calls += [jobs.add.enqueue(1, 5), jobs.add.enqueue(1, b=5), jobs.add.enqueue(5)]
    node.tick()
    assert statuses(*calls) == [
        *("running", "running", "pending", "running"),
        *("pending", "pending", "succeeded"),
    ]


def test_the_key_defaults_to_the_job_and_a_backlog_moves_at_its_limit(node, redefine):
    redefine(jobs.sleep, concurrency=3).enqueue_many([(10,)] * 10)
    node.run_for(40)
    assert [at for _, at in timeline(node)] == [0, 0, 0, 10, 10, 10, 20, 20, 20, 30]
    assert [run.id for run in node.runs()] == sorted(run.id for run in node.runs())


def test_the_lowest_limit_on_a_key_holds_for_all_and_is_not_starved(node):
    hold("reads", 10, concurrency=3), hold("reads too", 20, concurrency=3)
    node.run_for(1)
    hold("writes", 10)
    node.run_for(1)
    hold("reads later", 1, concurrency=3)
    node.run_for(40)
    assert timeline(node)[2:] == [("writes", 20), ("reads later", 30)]


def test_a_higher_priority_goes_first_in_the_line(node):
    hold("a", 10)
    node.tick()
    hold("b", 10), node.run_for(1), hold("c", 10, priority=5), node.run_for(30)
    assert timeline(node) == [("a", 0), ("c", 10), ("b", 20)]


def test_waiting_runs_take_no_thread_and_only_due_runs_compete(start_node, redefine):
    node = start_node(concurrency=2)
    redefine(jobs.sleep, concurrency=1)
    jobs.sleep.using(countdown=100).enqueue(1)
    jobs.sleep.enqueue_many([(10,)] * 5)
    jobs.note.using(countdown=1).enqueue()
    node.run_for(2)
    assert timeline(node) == [("sleep", 0), ("note", 1)]


def end_by_raw_sql(node, run):
    Run.objects.filter(pk=run.pk).update(status="failed")


ENDINGS = {
    "fails": lambda node, run: node.pool.end(next(iter(node.pool.ends)), "failed"),
    "times out": lambda node, run: node.pool.end(next(iter(node.pool.ends)), "timed_out"),
    "is terminated": lambda node, run: run.revoke(terminate=True),
    "is ended by raw SQL": end_by_raw_sql,
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_slot_comes_free_at_once_when_its_run(node, ending):
    holder, waiting = hold("a", 1000), hold("b", 1)
    node.tick()
    ENDINGS[ending](node, holder)
    node.tick(), node.tick()
    assert statuses(waiting) == ["running"]


def test_a_slot_comes_free_when_its_node_dies_or_its_run_is_deleted(start_node):
    holder, waiting, last = hold("a", 1000), hold("b", 1000), hold("c", 1)
    start_node(**BEATING).tick()
    survivor = start_node(**BEATING)
    survivor.run_for(25)
    assert statuses(holder, waiting) == ["running", "pending"]
    survivor.run_for(40)
    assert statuses(holder, waiting, last) == ["lost", "running", "pending"]
    Run.objects.filter(pk=waiting.pk).delete()
    survivor.run_for(7)
    assert statuses(last) == ["succeeded"]


def test_a_run_that_expires_or_is_revoked_in_line_or_at_its_turn_holds_nobody_up(start_node):
    node = start_node(concurrency=1)
    runs = [
        hold("a", 10),
        hold("expires", 1, expires="5s"),
        hold("in line", 1),
        hold("at its turn", 1),
    ]
    runs += [hold("last", 1)]
    node.tick()
    jobs.sleep.using(priority=1).enqueue(10)
    runs[2].revoke()
    node.run_for(15)
    runs[3].revoke()
    node.run_for(10)
    assert statuses(*runs) == ["succeeded", "expired", "revoked", "revoked", "succeeded"]


def test_a_run_in_a_halted_queue_lets_others_pass_and_then_finds_its_place_again(node):
    hold("a", 10), hold("halted", 10, queue="heavy"), hold("b", 10), hold("c", 10)
    node.tick()
    halt(queue="heavy")
    node.run_for(15)
    unhalt()
    node.run_for(30)
    assert timeline(node) == [("a", 0), ("b", 10), ("halted", 20), ("c", 30)]


def test_the_order_holds_between_nodes_that_serve_other_queues(start_node, clock):
    nodes = [start_node(queues={name: None}, **BEATING) for name in ("default", "heavy")]
    run_together(clock, nodes, 5)
    for name, queue in [("a", ""), ("b", "heavy"), ("c", "")]:
        hold(name, 10, queue=queue)
        run_together(clock, nodes, 1)
    run_together(clock, nodes, 30)
    assert [name for name, _ in timeline(*nodes)] == ["a", "b", "c"]


def test_a_run_that_waits_for_its_rate_limit_does_not_hold_the_key(node, redefine):
    redefine(jobs.note, concurrency_key="k", rate_limit="1/h").enqueue_many([(), ()])
    node.run_for(1)
    hold("other", 1)
    node.run_for(2)
    assert timeline(node) == [("note", 0), ("other", 1)]


def test_a_retry_gives_up_the_slot_and_a_suspended_run_keeps_it(start_node, as_job):
    node = start_node()

    def work():
        if current_run().cursor is None:
            node.begin_shutdown()
            current_run().checkpoint(1)
        elif current_run().attempt == 1:
            raise RuntimeError

    create("a", **as_job(work), concurrency_key="k", retries=1, retry_delay=5).run_now()
    hold("b", 1)
    node.run_for(10)
    assert [run.name for run in node.runs()] == ["a", "a", "b", "a"]
    assert node.start_times() == ["00:00:00"] * 3 + ["00:00:05"]


def test_an_occurrence_that_waits_for_its_key_counts_for_overlap_and_is_not_overdue(node):
    hold("holder", 200)
    create("e", "every 1m", concurrency_key="k")
    node.run_for(190)
    assert not Entry.objects.overdue()
    node.run_for(10)
    assert list(
        Run.objects.filter(entry_name="e").order_by("pk").values_list("status", flat=True)
    ) == ["succeeded", "skipped", "skipped"]


def test_a_call_that_keeps_others_waiting_for_an_hour_is_stuck(node, redefine, alert):
    redefine(jobs.sleep, concurrency=1).enqueue_many([(9000,), (1,)])
    node.run_for(3500)
    assert alert() == []
    node.run_for(200)
    assert alert(heartbeat=timedelta(seconds=5)) == ['A call of "sleep" is stuck']


def test_runs_in_line_add_nothing_to_an_idle_tick(start_node, redefine):
    node = start_node(concurrency=100)
    redefine(jobs.sleep, concurrency_key="{seconds}").enqueue_many(
        (1000 + n % 60,) for n in range(700)
    )
    node.run_for(1)
    assert len(node.runs()) == 60
    with CaptureQueriesContext(connection) as queries:
        assert node.scheduler.tick() > 1
    assert len(queries) == 1


@pytest.mark.parametrize("scheduler", [Scheduler, PersistentScheduler])
def test_keys_hold_without_tables_too(settings, clock, tmp_path, scheduler):
    fields = {"job": "sleep", "args": [10], "concurrency_key": "k"}
    declared = {
        name: {**fields, "schedule": f"at 2027-01-04 00:01:0{second}"}
        for name, second in zip("abc", (0, 2, 1), strict=True)
    }
    settings.PERIODIC = {"SCHEDULE": declared}
    node = SteppedNode(clock, scheduler, **UNHURRIED, schedule_file=str(tmp_path / "shelf"))
    node.run_for(100)
    node.stop()
    assert timeline(node) == [("a", 60), ("c", 70), ("b", 80)]


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        *(
            (text, "only name parameters plainly")
            for text in ("{a.real}", "{a[0]}", "{0}", "{}", "{a!r}", "{a:>9}")
        ),
        ("erp:{a", "unmatched brace"),
        ("{tenant}", "add has no parameter 'tenant'"),
        ("x" * 192, "191 characters"),
    ],
)
def test_a_bad_pattern_is_refused(db, pattern, cause):
    with pytest.raises(ValidationError, match=cause):
        create("e", job="add", args=[1], concurrency_key=pattern)


def test_a_limit_of_zero_and_a_key_with_no_argument_are_refused(db, redefine):
    with pytest.raises(ConfigurationError, match="concurrency: 0 is not"):
        job(concurrency=0)(jobs.note)
    with pytest.raises(ValidationError, match="No argument is named tenant"):
        redefine(jobs.note, concurrency_key="{tenant}").enqueue(tenat=1)


def test_any_argument_makes_a_key_that_fits_and_stays_distinct():
    values = ["x" * 300 + "a", "x" * 300 + "b", "{a}", "", {"a": 1, "b": 2}, "A", "a"]
    keys = [fill_key("{a}", {"a": value}) for value in values]
    assert len(set(keys)) == len(values)
    assert all(0 < len(key) <= 191 for key in keys)
    assert fill_key("{a}", {"a": {"b": 2, "a": 1}}) == keys[4]
