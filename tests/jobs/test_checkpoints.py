"""Checkpoints, and the runs that continue suspended ones."""

import asyncio
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from functools import partial

import pytest
from django.contrib.auth.models import Group
from django.db import connection, transaction
from django.db.transaction import TransactionManagementError

from django_periodic import current_run, halt
from django_periodic.explaining import explain
from django_periodic.models import Entry, Run
from django_periodic.testing import running
from tests.admin.pages import url
from tests.project import jobs


def history(*names):
    return list(Run.objects.order_by("pk").values_list(*names, flat=len(names) == 1))


@pytest.fixture
def start(node, as_job):
    def start(function, **fields):
        entry = Entry.objects.create(
            name="e", **{"schedule": "@hourly"} | as_job(function) | fields
        )
        node.run_for(3600)
        return entry

    return start


def test_a_shutdown_suspends_the_run_and_its_successor_uses_up_no_retry(node, start):
    seen = []

    def work():
        run = current_run()
        seen.append((run.attempt, run.cursor))
        if len(seen) == 1:
            node.begin_shutdown()
            with suppress(Exception):
                run.checkpoint({"day": date(2027, 1, 4)})
            seen.append("went past the checkpoint")
        elif len(seen) == 2:
            run.checkpoint(Decimal("1.10"))
            raise RuntimeError

    entry = start(work, retries=1, retry_delay=0, expires="1s")
    assert seen == [(1, None), (1, {"day": date(2027, 1, 4)}), (2, Decimal("1.10"))]
    assert history("status", "attempt") == [("suspended", 1), ("failed", 1), ("succeeded", 2)]
    assert len(set(history("scheduled_for"))) == 1
    entry.refresh_from_db()
    assert (entry.run_count, entry.last_status, entry.failure_streak) == (2, "succeeded", 0)
    node.run_for(3600)
    assert seen[-1] == (1, None)


def suspend_once(node, then=lambda: None):
    def work():
        if not current_run().cursor:
            then()
            node.begin_shutdown()
            current_run().checkpoint(1)

    return work


def test_the_successor_goes_before_a_run_that_was_already_waiting(node, start):
    def wait_behind():
        if not Run.objects.filter(trigger="manual"):
            Run.objects.get().run_again()

    start(suspend_once(node, wait_behind))
    assert [(run.trigger, run.cursor) for run in node.runs()][:3] == [
        *(("schedule", None), ("schedule", 1), ("manual", None))
    ]


def test_a_suspended_call_keeps_its_place_in_the_line(start_node, as_job, clock):
    node = start_node(concurrency=1)
    for function in (suspend_once(node), lambda: None):
        jobs.call_function.enqueue(*as_job(function)["args"])
        clock.sleep_until(clock.now().replace(second=clock.now().second + 1))
    node.tick()
    assert [run.args for run in node.runs()] == [[0], [0], [1]]


@pytest.mark.parametrize(
    ("meanwhile", "statuses"),
    [
        (lambda: Entry.objects.pause(), ["suspended", "succeeded"]),
        (lambda: Entry.objects.all().delete(), ["revoked"]),
        (lambda: Run.objects.revoke(terminate=True), ["revoked"]),
    ],
)
def test_work_goes_on_under_a_pause_but_not_once_it_is_unwanted(node, start, meanwhile, statuses):
    start(suspend_once(node, meanwhile))
    assert history("status") == statuses


def test_explain_and_the_page_lead_from_one_run_to_the_other(node, start, admin_client):
    entry = start(suspend_once(node))
    page = admin_client.get(url("run_change", suspended := Run.objects.earliest("pk"))).text
    assert (url("run_change", suspended.next_run()) in page, "Run again" in page) == (True, False)
    first, second = history("pk")
    assert explain(entry).text == (
        f"It ran: run {second} succeeded. It continues run {first}, which a shutdown suspended."
    )


@pytest.mark.parametrize(("moves_at", "suspensions"), [((), 4), ((3,), 7)])
def test_a_run_that_is_suspended_without_moving_fails_in_the_end(
    node, start, moves_at, suspensions
):
    def work():
        node.begin_shutdown()
        run = current_run()
        run.checkpoint("moved" if Run.objects.count() in moves_at else run.cursor)

    entry = start(work)
    assert history("status") == ["suspended"] * suspensions + ["failed"]
    assert "5 times in a row without moving" in history("reason")[-1]
    assert list(Entry.objects.failing()) == [entry]


@pytest.mark.parametrize("in_test_transaction", [True, False])
def test_a_checkpoint_counts_only_once_its_transaction_commits(request, in_test_transaction):
    request.getfixturevalue("db" if in_test_transaction else "transactional_db")
    with running(cursor="start") as run:
        with suppress(KeyError), transaction.atomic():
            run.checkpoint("rolled back")
            raise KeyError
        assert run.cursor == "start"
        with transaction.atomic():
            for number in range(100):
                run.checkpoint(number)
            assert len(connection.run_on_commit) == 1
            with suppress(KeyError), transaction.atomic():
                run.checkpoint("rolled back to a savepoint")
                raise KeyError
            assert run.cursor == "start"
        assert run.cursor == 99
    assert not connection.run_on_commit
    assert "run_and_clear_commit_hooks" not in vars(connection.cursor().db)


@pytest.mark.django_db(transaction=True)
def test_inside_atomic_the_run_is_suspended_after_the_commit_and_its_callbacks(node, start):
    steps = []

    def work():
        if run_is_first := not current_run().cursor:
            node.begin_shutdown()
            with suppress(KeyError), transaction.atomic():
                current_run().checkpoint("rolled back")
                raise KeyError
            with transaction.atomic():
                steps.append("a commit without a checkpoint")
            with transaction.atomic():
                current_run().checkpoint("kept")
                Group.objects.create(name="written after the checkpoint")
                transaction.on_commit(lambda: steps.append("callback"))
        steps.append((run_is_first, current_run().cursor))

    start(work)
    assert steps == ["a commit without a checkpoint", "callback", (False, "kept")]
    assert Group.objects.count() == 1


@pytest.mark.django_db(transaction=True)
def test_a_checkpoint_in_a_commit_callback_lets_the_later_callbacks_run(node, start):
    sent = []

    def work():
        run = current_run()
        if not run.cursor:
            node.begin_shutdown()
        for number in range((run.cursor or 0) + 1, 5):
            with transaction.atomic():
                transaction.on_commit(partial(run.checkpoint, number))
                transaction.on_commit(partial(sent.append, number))

    start(work)
    assert (sent, history("status")) == ([1, 2, 3, 4], ["suspended", "succeeded"])


@pytest.mark.django_db(transaction=True)
def test_a_checkpoint_is_refused_while_autocommit_is_off():
    transaction.set_autocommit(False)
    try:
        with running() as run, pytest.raises(TransactionManagementError, match="autocommit"):
            run.checkpoint(1)
    finally:
        transaction.set_autocommit(True)


def test_a_deadline_holds_through_a_suspension_and_revoking_follows_it(node, as_job, clock):
    deadline = clock.now() + timedelta(hours=1)
    [number] = as_job(suspend_once(node, halt))["args"]
    run = jobs.call_function.using(expires=deadline).enqueue(number)
    node.tick()
    assert run.revoke()
    assert history("status", "expires_at") == [("suspended", deadline), ("revoked", deadline)]


def test_a_checkpoint_in_a_task_group_suspends_the_run(node, start):
    async def part():
        current_run().checkpoint(1)

    async def work():
        if not current_run().cursor:
            node.begin_shutdown()
            async with asyncio.TaskGroup() as group:
                group.create_task(part())

    start(work)
    assert history("status") == ["suspended", "succeeded"]


@pytest.mark.parametrize(
    ("value", "cause"),
    [(Group(pk=1), "primary key"), ({1}, "set"), ("x" * 70_000, "64 KB")],
    ids=["instance", "set", "large"],
)
def test_a_checkpoint_that_cannot_be_stored_is_refused(value, cause):
    with running(cursor=7) as run, pytest.raises(ValueError, match=cause):
        run.checkpoint(value)
    assert run.cursor == 7


def test_changing_a_value_after_its_checkpoint_does_not_move_the_cursor():
    with running() as run:
        run.checkpoint(state := {"page": 1})
        state["page"] = 2
        run.cursor["page"] = 3
        assert run.cursor == {"page": 1}
