"""The loop's hooks and parts, and the schedulers that have no tables."""

import shelve
import threading
from contextlib import contextmanager
from datetime import timedelta

import pytest
from django.core.files import locks

from django_periodic import ConfigurationError
from django_periodic.beat import PersistentScheduler, Scheduler, Service
from tests.support.processes import wait_for
from tests.support.stepping import UNHURRIED, SteppedNode


def declare(settings, **fields):
    settings.PERIODIC = {"SCHEDULE": {"e": {"job": "note", "schedule": "every 10s", **fields}}}


class Recording(Scheduler):
    def __init__(self, **options):
        self.events = []
        super().__init__(**options)

    def setup_schedule(self):
        self.events.append("setup")
        super().setup_schedule()

    def sync(self):
        self.events.append("sync")


@contextmanager
def part(name, events, fails=False):
    if fails:
        raise OSError(name)
    events.append(f"start {name}")
    try:
        yield
    finally:
        events.append(f"stop {name}")


def test_a_lazy_scheduler_sets_nothing_up_before_its_first_tick():
    service = Service(scheduler_cls=Recording)
    assert "scheduler" not in vars(service)
    scheduler = service.get_scheduler(lazy=True)
    assert scheduler.events == []
    scheduler.tick()
    assert scheduler.events == ["setup"]


def test_parts_start_in_order_and_stop_in_reverse_after_the_last_sync():
    service = Service(scheduler_cls=Recording)
    events = service.scheduler.events
    for name in "ab":
        service.add_part(part(name, events))
    service.stop()
    service.start()
    assert events == ["setup", "start a", "start b", "sync", "stop b", "stop a"]


def test_stopping_a_service_that_never_started_returns_at_once():
    Service(scheduler_cls=Recording).stop(wait=True)


def test_stop_can_wait_for_the_last_sync():
    service = Service(scheduler_cls=Recording)
    events = service.scheduler.events
    service.add_part(part("a", events))
    threading.Thread(target=service.start).start()
    wait_for(lambda: "start a" in events)
    service.stop(wait=True)
    assert events[-2:] == ["sync", "stop a"]


def test_when_a_part_fails_to_start_those_before_it_are_stopped():
    service = Service(scheduler_cls=Recording)
    events = service.scheduler.events
    for name in "abc":
        service.add_part(part(name, events, fails=name == "b"))
    with pytest.raises(OSError, match="b"):
        service.start()
    assert events == ["setup", "start a", "sync", "stop a"]


@pytest.mark.parametrize(
    ("options", "syncs"),
    [
        ({"sync_every_tasks": 3}, 2),
        ({"sync_every_tasks": 99, "sync_every": timedelta(seconds=20)}, 3),
        ({}, 6),
    ],
)
def test_sync_follows_the_count_of_runs_and_the_time(settings, clock, options, syncs):
    declare(settings)
    node = SteppedNode(clock, Recording, **options)
    node.run_for(60)
    assert node.scheduler.events.count("sync") == syncs


@pytest.mark.parametrize(
    ("fields", "feature"),
    [
        ({"retries": 1}, "retries"),
        ({"job": "limited"}, "a rate limit"),
        ({"backend": "celery"}, "celery"),
    ],
)
def test_what_needs_tables_is_refused_with_that_reason(settings, fields, feature):
    declare(settings, **fields)
    with pytest.raises(ConfigurationError, match=f"{feature}.*needs the database scheduler"):
        Scheduler()


def test_a_full_pool_does_not_grow_memory_without_bound(settings, clock):
    declare(settings, job="sleep", args=[10**6], overlap="allow", catch_up="all")
    node, ended = SteppedNode(clock, Scheduler, concurrency=1), []
    node.scheduler.observers.append(ended.append)
    for _ in range(3):
        clock.advance(timedelta(seconds=9000))
        node.tick()
    dropped = [outcome for outcome in ended if "Too many" in outcome.reason]
    assert 3 * 900 - len(node.runs()) - len(dropped) == 1000


@pytest.fixture
def shelf(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def start(settings, clock, shelf):
    declare(settings)
    return lambda **options: SteppedNode(
        clock, PersistentScheduler, schedule_file=str(shelf), **UNHURRIED, **options
    )


def test_a_restart_catches_up_from_the_shelf_and_repeats_nothing(start, clock, shelf):
    first = start()
    first.run_for(20)
    first.stop()
    clock.advance(timedelta(seconds=25))
    second = start()
    second.run_for(5)
    second.stop()
    assert first.slots() + second.slots() == ["00:00:10", "00:00:20", "00:00:40", "00:00:50"]
    with shelve.open(shelf, "r") as stored:
        state = stored["django_periodic"]
    assert (state["version"], state["entries"]["e"]["last_run"]["run_count"]) == (1, 4)


def test_runs_that_were_waiting_at_shutdown_are_kept(start, settings):
    declare(settings, job="sleep", args=[15], overlap="allow")
    first = start(concurrency=1)
    first.run_for(21)
    first.stop()
    second = start()
    second.tick()
    second.stop()
    assert (first.slots(), second.slots()) == (["00:00:10"], ["00:00:20"])


def test_a_changed_schedule_counts_from_the_restart(start, settings, clock):
    start().stop()
    clock.advance(timedelta(seconds=25))
    declare(settings, schedule="every 4s")
    node = start()
    node.run_for(4)
    node.stop()
    assert node.slots() == ["00:00:28"]


def test_nothing_is_dispatched_while_the_shelf_cannot_be_written(start, shelf, caplog):
    node = start()
    folder = shelf.parent
    away = folder.rename(f"{folder}-away")
    node.run_for(15)
    assert node.runs() == []
    away.rename(folder)
    node.run_for(3)
    node.stop()
    assert node.slots() == ["00:00:10"]
    assert caplog.text.count("Saving the schedule failed") == 1


def test_an_unreadable_shelf_is_set_aside_and_never_erased(start, shelf, caplog):
    start().stop()
    for path in shelf.parent.glob("state*"):
        if path.suffix != ".lock":
            path.write_bytes(b"damaged")
    node = start()
    node.run_for(10)
    node.stop()
    assert node.slots() == ["00:00:10"]
    kept = list(shelf.parent.glob("*.unreadable-*"))
    assert {path.read_bytes() for path in kept} == {b"damaged"}
    assert str(kept[0]) in caplog.text


def test_a_start_that_cannot_write_its_lock_is_refused_and_keeps_the_shelf(
    start, shelf, monkeypatch
):
    def fail(*arguments):
        raise OSError("No locks available")

    start().stop()
    monkeypatch.setattr(locks, "lock", fail)
    with pytest.raises(ConfigurationError, match="No locks available"):
        start()
    with shelve.open(shelf, "r") as stored:
        assert list(stored["django_periodic"]["entries"]) == ["e"]


def test_an_idle_node_whose_disk_is_failing_stops_without_waiting(start, shelf, caplog):
    node = start(shutdown_grace=timedelta(hours=1))
    shelf.parent.rename(f"{shelf.parent}-away")
    node.run_for(15)
    node.stop()  # it would time out if it waited for the grace
    assert "The last sync failed" in caplog.text


def test_a_start_clears_the_drafts_that_kills_have_left(start, shelf):
    for draft in (".periodic-k2x_9abc", ".state.draft"):
        (shelf.parent / draft).mkdir()
        (shelf.parent / draft / "shelf.dat").write_text("half written")
    (shelf.parent / ".periodic-notes").mkdir()
    start().stop()
    assert [path.name for path in shelf.parent.iterdir() if path.is_dir()] == [".periodic-notes"]


def test_a_shelf_from_a_later_release_is_refused_untouched(start, shelf):
    with shelve.open(shelf) as stored:
        stored["django_periodic"] = {"version": 2}
    with pytest.raises(ConfigurationError, match="has format 2"):
        start()
    with shelve.open(shelf, "r") as stored:
        assert stored["django_periodic"] == {"version": 2}


def test_once_does_not_spin_on_what_falls_due_after_its_start(settings, clock):
    declare(settings)
    node = SteppedNode(clock, Scheduler)
    node.scheduler.until = clock.now()
    clock.advance(timedelta(seconds=15))
    assert node.scheduler.tick() == node.scheduler.max_interval
    assert node.runs() == []
