"""A node that freezes between the commit of a run and its instant, on each real backend."""

from contextlib import closing
from datetime import timedelta

import pytest

from django_periodic.beat import DatabaseScheduler
from django_periodic.clock import Clock, ManualClock, use
from django_periodic.core.conf import get_settings
from django_periodic.core.discovery import tasks_package
from django_periodic.core.logs import Throttle
from django_periodic.models import Run
from tests.project import jobs
from tests.support.processes import wait_for

pytestmark = pytest.mark.django_db(transaction=True)
AHEAD = timedelta(milliseconds=10)


class WaitingClock(ManualClock):
    """Whoever sleeps on it waits until the test has moved it."""

    sleep_until = Clock.sleep_until


@pytest.fixture
def clock():
    with use(clock := WaitingClock(Clock().now())):
        yield clock


def commit_early(scheduler, clock, job, backend):
    run = job.using(backend=backend, eta=clock.now() + AHEAD).enqueue()
    row = Run.objects.filter(pk=run.pk)
    wait_for(lambda: (scheduler.tick(), row.exclude(owner=None).exists())[1])
    return row


def outcome_of(scheduler, row):
    wait_for(lambda: (scheduler.sync(), not scheduler.load)[1])
    return row.get().status


@pytest.mark.parametrize(
    ("backend", "ending"),
    [
        ("thread", "succeeded"),
        ("asyncio", "succeeded"),
        ("process", "succeeded"),
        ("isolated", "succeeded"),
        ("tasks", "sent"),
    ],
)
def test_a_run_does_not_begin_once_its_nodes_lease_has_ended(clock, settings, backend, ending):
    dummy = f"{tasks_package().__name__}.backends.dummy.DummyBackend"
    settings.TASKS = {"default": {"BACKEND": dummy}}
    job, lease = jobs.async_query if backend == "asyncio" else jobs.note, get_settings().dead_after
    with closing(DatabaseScheduler()) as scheduler:
        row = commit_early(scheduler, clock, job, backend)
        clock.advance(lease)
        assert (outcome_of(scheduler, row), row.get().started_at) == ("pending", None)

        wait_for(lambda: (scheduler.tick(), row.get().is_finished)[1])
        assert row.get().status == ending

        row = commit_early(scheduler, clock, job, backend)
        clock.advance(lease - AHEAD)
        assert outcome_of(scheduler, row) == ending


def test_a_run_that_is_handed_back_is_logged_and_does_not_prove_its_job_brief(
    clock, caplog, monkeypatch
):
    monkeypatch.setattr(Throttle, "allows", lambda *_: True)  # other tests have had the warning
    with closing(DatabaseScheduler()) as scheduler:
        row = commit_early(scheduler, clock, jobs.note, "thread")
        # The wall clock alone moves, as when a virtual machine has been paused.
        clock.jump_to(clock.now() + get_settings().dead_after)
        assert outcome_of(scheduler, row) == "pending"
        assert "silent for longer than DEAD_AFTER" in caplog.text
        jobs.note.enqueue_many([()] * 100)
        scheduler.tick()
        assert Run.objects.exclude(status="pending").count() == get_settings().concurrency


def test_a_subclass_whose_apply_entry_outlasts_the_lease_still_has_its_runs_begin(clock):
    class Slow(DatabaseScheduler):
        def apply_entry(self, entry):
            super().apply_entry(entry)
            clock.advance(2 * self.settings.dead_after)

    jobs.note.enqueue()
    with closing(Slow()) as scheduler:
        scheduler.tick()
        assert outcome_of(scheduler, Run.objects.all()) == "succeeded"
