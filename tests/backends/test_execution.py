"""Whatever a job does, its record is true and nothing else is harmed."""

import contextvars
import logging
import threading
from dataclasses import replace
from datetime import timedelta

import pytest
from django.db import connection

from django_periodic import current_run, signals
from django_periodic.backends.dispatcher import Dispatcher
from django_periodic.clock import Clock
from django_periodic.core.conf import get_settings
from django_periodic.engine.runs import RunRecord
from django_periodic.models import Entry, Run
from tests.project import jobs
from tests.support.processes import wait_for


@pytest.fixture
def run(node):
    def run_job(job, *args, **kwargs):
        entry = Entry.objects.create(
            name=f"e{Entry.objects.count()}", job=job, args=args, kwargs=kwargs, schedule="@yearly"
        )
        stored = entry.run_now()
        node.tick()
        stored.refresh_from_db()
        return stored

    return run_job


def test_a_failure_keeps_its_traceback_and_is_logged_with_its_exception(run, caplog):
    failed = run("fail", "boom")
    assert failed.status == "failed"
    assert "raise RuntimeError(message)" in failed.error
    [record] = [record for record in caplog.records if record.levelno == logging.ERROR]
    assert repr(record.exc_info[1]) == "RuntimeError('boom')"
    assert Entry.objects.values_list("last_status", "run_count", "error").get() == ("failed", 1, "")


def test_sys_exit_fails_the_run_unless_its_status_is_zero(run):
    assert run("misbehave", "exit").error.endswith("SystemExit: 3\n")
    assert run("misbehave", "exit zero").status == "succeeded"


def test_nul_bytes_and_surrogates_are_spelt_out(run):
    stored = run("misbehave", "nul")
    assert stored.output == "a\\x00b\\udc80\n"
    assert stored.error.endswith("ValueError: c\\x00d\n")


@pytest.mark.parametrize(
    ("how", "result"),
    [("set", "{1}"), ("nan", "nan"), ("nul text", "'a\\x00b'"), ("huge", "'" + "x" * 1999 + "…")],
)
def test_a_result_that_is_not_json_is_kept_as_its_repr(run, how, result):
    stored = run("misbehave", how)
    assert (stored.status, stored.result) == ("succeeded", result)


def test_output_is_the_last_64_kb_of_prints_and_logs(run):
    output = run("chatter", "🙂é", times=30_000).output
    assert output.endswith("🙂é\n🙂é on stderr\nWARNING tests.project.jobs: 🙂é in the log\n")
    assert 65_530 < len(output.encode()) <= 65_536


def test_an_async_job_can_query_and_knows_its_run(run):
    stored = run("async_query")
    assert (stored.result, stored.output) == (0, "attempt 1\n")


def test_an_allowed_command_runs_with_its_arguments(run):
    assert "no issues" in run("command:check", "--tag", "models", fail_level="ERROR").output
    assert run("command:clearsessions").status == "succeeded"


def test_a_plain_call_is_just_a_call():
    assert jobs.add(1, 2) == 3
    assert current_run() is None
    assert jobs.add.__doc__ == "Add two numbers."


tenant = contextvars.ContextVar("tenant", default=None)


@pytest.fixture
def connect():
    connected = []

    def add(signal, receiver):
        signal.connect(receiver)
        connected.append((signal, receiver))

    yield add
    for signal, receiver in connected:
        signal.disconnect(receiver)


def test_signals_fire_where_the_job_runs_and_no_context_leaks_to_the_next(run, connect):
    seen = []

    def started(run, **kwargs):
        seen.append(("before", tenant.get()))
        tenant.set(run.kwargs["tenant"])

    connect(signals.run_started, started)
    connect(signals.run_finished, lambda status, **_: seen.append((status, tenant.get())))
    run("note", tenant="a")
    run("note", tenant="b")
    assert seen == [("before", None), ("succeeded", "a"), ("before", None), ("succeeded", "b")]


def test_no_argument_is_shared_between_runs(node, connect):
    def add_tenant(run, **kwargs):
        run.kwargs.setdefault("tenant", run.id)
        run.args[0].append(run.id)

    seen = []
    connect(signals.run_started, add_tenant)
    connect(signals.run_finished, lambda run, **_: seen.append((run.kwargs["tenant"], run.args)))
    ids = [jobs.note.enqueue([]).pk for _ in range(3)]
    node.tick()
    assert seen == [(pk, [[pk]]) for pk in ids]


def test_a_job_does_not_run_if_a_run_started_receiver_fails(run, connect):
    connect(signals.run_started, lambda **_: 1 / 0)
    stored = run("add", 1)
    assert (stored.status, stored.output) == ("failed", "")


def test_a_failing_run_finished_receiver_does_not_change_the_outcome(run, connect):
    connect(signals.run_finished, lambda **_: 1 / 0)
    assert run("add", 1).status == "succeeded"


class Threads:
    """The real thread pool, running any functions. Runs are known by their ids."""

    def __init__(self, size, clock):
        self.clock = clock
        self.outcomes = {}
        settings = replace(get_settings(), concurrency=size)
        self.dispatcher = Dispatcher(
            settings=settings, clock=clock, wake=lambda: None, keeps_history=True
        )

    def submit(self, function):
        return self.submit_together([function])[0]

    def submit_together(self, functions):
        now, first = self.clock.now(), len(jobs.functions)
        jobs.functions.extend(functions)
        for number in (ids := range(first, len(jobs.functions))):
            run = RunRecord("call_function", [number], {}, "call", now, now, number)
            self.dispatcher.add(run._replace(status="running"), now)
        self.dispatcher.submit()
        return ids

    def outcome_of(self, run_id):
        def collect():
            self.outcomes |= {outcome.run.id: outcome for outcome in self.dispatcher.collect()}
            return self.outcomes.get(run_id)

        return wait_for(collect)

    def capacity(self):
        [capacity] = self.dispatcher.capacities([("call_function", "thread")]).values()
        return capacity.runs_that_fit


@pytest.fixture
def threads(transactional_db):
    pool = Threads(2, Clock())
    yield pool
    pool.dispatcher.close()


def test_threads_that_print_at_once_each_keep_their_own_output(threads):
    together = threading.Barrier(2)

    def speak(word):
        for _ in range(3):
            together.wait(20)
            print(word)

    runs = [threads.submit(lambda word=word: speak(word)) for word in "ab"]
    print("from outside")
    assert [threads.outcome_of(run).output for run in runs] == ["a\na\na\n", "b\nb\nb\n"]


def test_threads_start_on_demand_and_a_run_that_cannot_begin_in_time_is_handed_back(threads):
    def count():
        return sum(thread.name.startswith("periodic-thread") for thread in threading.enumerate())

    release = threading.Event()
    assert (threads.capacity(), count()) == (2, 0)
    threads.submit(release.wait)
    assert count() == 1
    threads.submit(release.wait)
    extra = threads.outcome_of(threads.submit(pytest.fail))
    assert (extra.status, extra.started_at, count(), threads.capacity()) == ("pending", None, 2, 0)
    release.set()


def test_one_commit_serves_many_runs_of_a_job_that_has_proved_brief(threads):
    wait_for(lambda: threads.outcome_of(threads.submit(int)) and threads.capacity() > 20)


def test_a_line_of_instant_jobs_goes_on_past_one_that_blocks(transactional_db, clock):
    threads, done = Threads(2, clock), []
    threads.outcome_of(threads.submit(int))  # which proves it instant
    has_begun, release = threading.Event(), threading.Event()

    def block():
        has_begun.set()
        release.wait()

    blocked, *_ = threads.submit_together([block, *[lambda: done.append(1)] * 20])
    assert (has_begun.wait(20), done) == (True, [])
    clock.advance(timedelta(milliseconds=10))
    wait_for(lambda: len(done) == 20, timeout=10)
    release.set()
    assert threads.outcome_of(blocked).status == "succeeded"
    threads.dispatcher.close()


def test_a_job_leaves_no_connection_or_transaction_to_the_next(threads):
    from django.db import transaction

    def abandon_a_transaction():
        transaction.atomic().__enter__()
        Run.objects.create(job="uncommitted")
        used_threads.append(threading.get_ident())

    def look():
        return [threading.get_ident(), connection.connection is None, Run.objects.count()]

    used_threads = []
    first = threads.outcome_of(threads.submit(abandon_a_transaction))
    assert first.status == "failed"
    assert first.reason == 'It left atomic() open on "default", so its writes were rolled back.'
    for _ in range(2):
        assert threads.outcome_of(threads.submit(look)).result == [*used_threads, True, 0]
