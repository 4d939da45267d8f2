"""Calls with a key."""

from collections import Counter
from datetime import timedelta

import pytest
from django.core.exceptions import ValidationError
from django.db import connection, transaction

from django_periodic.models import KeyLock, Run
from tests.project import jobs

pytestmark = pytest.mark.django_db


def remind(*args, key="remind:7", **options):
    return jobs.note.using(key=key, **{"countdown": "1h"} | options).enqueue(*args)


def test_while_a_call_waits_its_key_gives_that_call(node):
    first = remind("first")
    assert (remind("second", countdown=0), remind("third").args) == (first, ["first"])
    others = [remind(key=key) for key in ("REMIND:7", "remind:7 ", "rémind:7")]
    assert len({first, *others, jobs.add.using(key="remind:7", countdown="1h").enqueue(1)}) == 5
    assert Run.objects.filter(key="REMIND:7").revoke() == 1
    node.run_for(3600)
    assert remind() != first


def test_replace_gives_the_waiting_call_the_new_time_arguments_and_policies(node):
    first = remind("first", expires="1s")
    node.run_for(1800)
    second = remind("second", replace=True, priority=3)
    assert (second, second.args, Run.objects.get().expires_at) == (first, ["second"], None)
    node.run_for(7200)
    assert [(run.args, run.policy.priority) for run in node.runs()] == [(["second"], 3)]
    assert node.start_times() == ["01:30:00"]


@pytest.mark.parametrize("replace", [False, True])
def test_a_call_that_has_started_is_left_alone_and_its_retry_keeps_the_key(node, replace):
    first = jobs.fail_until.using(key="k").enqueue(2)
    node.tick()
    second = jobs.fail_until.using(key="k", countdown="1h", replace=replace).enqueue(1)
    assert second not in (first, first.next_run())
    assert Run.objects.filter(key="k").revoke() == 2


def test_a_call_that_is_revoked_or_past_its_deadline_frees_its_key(clock):
    (revoked := remind()).revoke()
    late = remind(expires="1s")
    clock.advance(timedelta(hours=2))
    assert len({revoked, late, remind()}) == 3


def test_a_call_that_has_been_sent_is_given_back_or_else_replaced_by_a_new_one():
    sent = remind()
    Run.objects.update(status="queued")
    assert remind() == sent
    remind(replace=True)
    assert list(Run.objects.order_by("pk").values_list("status", flat=True)) == [
        "revoked",
        "pending",
    ]


def test_the_locks_of_old_keys_are_pruned_and_their_calls_still_count(start_node):
    first = remind(countdown="30d")
    start_node(keep_runs=timedelta(hours=1)).run_for(86400)
    assert not KeyLock.objects.exists()
    assert remind() == first


@pytest.mark.parametrize(
    "options", [{"key": ""}, {"key": 7}, {"key": "k" * 192}, {"replace": True}]
)
def test_a_bad_key_is_refused(options):
    with pytest.raises(ValidationError) as raised:
        jobs.note.using(**options)
    assert raised.value.message_dict.keys() == options.keys()


RACER = """
import sys, time, django
from contextlib import nullcontext
from pathlib import Path
django.setup()
from django.db import transaction
from tests.project import jobs

number = int(sys.argv[1])
jobs.note.using(key="warm up").enqueue()
print("ready")
while not Path("go").exists():
    time.sleep(0.001)
for key in range(25):
    try:
        with transaction.atomic() if number % 2 else nullcontext():
            run = jobs.note.using(key=f"race:{key}", replace=number >= 4).enqueue(number)
            if number == 7:
                raise KeyError
        print("got", key, run.pk)
    except KeyError:
        pass
"""


@pytest.mark.slow
def test_eight_processes_that_race_on_a_key_make_one_run(processes, tmp_path):
    racers = [processes.python("-c", RACER, number) for number in range(8)]
    for racer in racers:
        racer.wait_for_output("ready")
    (tmp_path / "go").touch()
    assert [racer.wait(120) for racer in racers] == [0] * 8, [racer.output for racer in racers]
    stored = Run.objects.filter(key__startswith="race").values_list("key", "pk")
    lines = Counter(line for racer in racers for line in racer.output.splitlines()[1:])
    assert lines == {f"got {key.removeprefix('race:')} {pk}": 7 for key, pk in stored}
    assert len(stored) == 25


@pytest.mark.slow
@pytest.mark.skipif(connection.vendor == "sqlite", reason="there the whole database is locked")
def test_a_waiting_call_does_not_start_before_the_caller_that_it_was_given_to_commits(processes):
    first = remind(countdown=0)
    with transaction.atomic():
        assert remind() == first
        beat = processes.runbeat(
            periodic={"SCHEDULE": {"e": {"job": "add", "args": [1], "schedule": "every 100ms"}}}
        )
        beat.wait_for_output("e succeeded")
        assert not processes.starts("")
    processes.wait_for_status(first, "succeeded")


BUSY_CALLER = """
import random, sys, django
django.setup()
from django.db import transaction
from django_periodic.models import Run
from tests.project import jobs

choose = random.Random(sys.argv[1])
for number in range(120):
    key = f"key {number // 4}"
    with transaction.atomic():
        jobs.note.using(key=key, replace=choose.random() < 0.5).enqueue()
        transaction.set_rollback(choose.random() < 0.5)
    if choose.random() < 0.5:
        Run.objects.filter(key=key).revoke(terminate=True)
"""


@pytest.mark.slow
@pytest.mark.skipif(connection.vendor == "sqlite", reason="there the whole database is locked")
def test_callers_that_replace_revoke_and_roll_back_beside_a_node_never_deadlock(processes):
    beat = processes.runbeat(periodic={"MAX_INTERVAL": 0.01})
    callers = [processes.python("-c", BUSY_CALLER, number) for number in range(4)]
    assert [caller.wait(120) for caller in callers] == [0] * 4, [each.output for each in callers]
    starts = [start["run"] for start in processes.starts()]
    assert len(starts) == len(set(starts)) > 0
    assert "ERROR" not in beat.output
