"""What all three schedulers promise about timing, catch-up and overlap."""

from datetime import UTC, datetime, timedelta

import pytest

from django_periodic.beat import DatabaseScheduler, PersistentScheduler, Scheduler
from tests.support.stepping import UNHURRIED, SteppedNode

HOUR = 3600


# Only the last may make a query.
SCHEDULERS = [
    Scheduler,
    PersistentScheduler,
    pytest.param(DatabaseScheduler, marks=pytest.mark.django_db),
]


@pytest.fixture(params=SCHEDULERS)
def declare(request, settings, clock, tmp_path):
    """Starts a scheduler with one entry, "e", and any others."""
    nodes = []

    def start(schedule, job="note", *, concurrency=8, others=None, blackouts=(), **fields):
        entry = {"job": job, "schedule": schedule, **fields}
        settings.PERIODIC = {"SCHEDULE": {"e": entry, **(others or {})}, "BLACKOUTS": blackouts}
        options = {"schedule_file": str(tmp_path / "shelf"), "concurrency": concurrency}
        nodes.append(SteppedNode(clock, request.param, **UNHURRIED, **options))
        nodes[-1].tick()
        return nodes[-1]

    yield start
    for node in nodes:
        node.stop()


def test_a_slow_job_starts_on_the_grid_for_ever(declare):
    node = declare("every 3s", "sleep", args=[4], overlap="allow")
    start = node.clock.now()
    node.run_for(300)
    expected = [start + timedelta(seconds=3 * n) for n in range(1, 101)]
    assert [run.started_at for run in node.runs()] == expected
    assert [run.scheduled_for for run in node.runs()] == expected


def test_tick_asks_to_be_called_within_the_start_window_before_the_next_run(declare):
    node = declare("every 10s")
    node.run_for(3)
    assert 6.95 <= node.scheduler.tick() < 7


def test_tick_never_asks_for_more_than_max_interval(declare):
    node = declare("@daily")
    node.scheduler.max_interval = 2
    assert node.scheduler.tick() == 2


def test_nothing_starts_early(declare):
    node = declare("every 10s")
    node.run_for(9.999999)
    assert node.slots() == []
    node.run_for(0.000001)
    assert node.slots() == ["00:00:10"]


def test_an_interval_counts_from_its_start(declare):
    node = declare("every 1m", starts_at="2027-01-04 00:02:07")
    node.run_for(200)
    assert node.slots() == ["00:02:07", "00:03:07"]


def test_nothing_runs_after_the_end(declare):
    node = declare("* * * * *", ends_at="2027-01-04 00:02:30")
    node.run_for(600)
    assert node.slots() == ["00:01:00", "00:02:00"]


def test_a_one_off_runs_once(declare):
    node = declare("at 2027-01-04 01:00")
    node.run_for(3 * HOUR)
    assert node.start_times() == ["01:00:00"]


def test_a_declared_one_off_in_the_past_is_simply_finished(declare):
    node = declare("at 2020-01-01 01:00")
    node.run_for(HOUR)
    assert node.runs() == []


def test_a_disabled_entry_does_not_run(declare):
    node = declare("every 1s", enabled=False)
    node.run_for(5)
    assert node.runs() == []


def test_entries_at_one_instant_in_two_zones_each_fire_once(declare):
    pacific = {"job": "note", "schedule": "0 6 * * *", "timezone": "America/Los_Angeles"}
    node = declare("0 14 * * *", others={"pacific": pacific})
    node.run_for(24 * HOUR)
    assert (node.slots("e"), node.slots("pacific")) == (["14:00:00"], ["14:00:00"])


def test_a_fixed_time_runs_once_in_a_repeated_hour(declare, clock):
    clock.jump_to(datetime(2027, 10, 30, 12, tzinfo=UTC))
    node = declare("30 2 * * *", timezone="Europe/Berlin")
    node.run_for(24 * HOUR)
    assert node.slots() == ["00:30:00"]


def test_jitter_is_a_stable_delay_that_leaves_the_occurrence_nominal(declare):
    node = declare(
        "every 1m",
        jitter="30s",
        others={"f": {"job": "note", "schedule": "every 1m", "jitter": 30}},
    )
    node.run_for(210)
    assert node.slots("e") == ["00:01:00", "00:02:00", "00:03:00"]
    delays = {(run.entry_name, run.started_at - run.scheduled_for) for run in node.runs()}
    assert len(delays) == len({delay for _, delay in delays}) == 2
    assert all(timedelta() < delay < timedelta(seconds=30) for _, delay in delays)


@pytest.mark.parametrize(
    ("catch_up", "asleep", "caught_up"),
    [
        ("latest", 35 * 60, ["00:30:00"]),
        ("none", 35 * 60, []),
        ("none", 31 * 60, ["00:30:00"]),
        ("all", 35 * 60, ["00:10:00", "00:20:00", "00:30:00"]),
    ],
)
def test_catch_up_decides_what_runs_after_downtime(declare, clock, catch_up, asleep, caught_up):
    node = declare("*/10 * * * *", catch_up=catch_up)
    clock.advance(timedelta(seconds=asleep))
    node.run_for(40 * 60 - asleep)
    assert node.slots() == [*caught_up, "00:40:00"]


def test_catch_up_all_takes_the_newest_thousand_oldest_first(declare, clock):
    node = declare("every 1s", catch_up="all", overlap="allow", concurrency=500)
    start = clock.now()
    clock.advance(timedelta(seconds=5000))
    node.tick()
    seconds = [(run.scheduled_for - start).total_seconds() for run in node.runs()]
    assert seconds == list(range(4001, 5001))


def test_catch_up_runs_go_one_at_a_time_and_are_not_skipped(declare, clock):
    node = declare("@hourly", "sleep", args=[60], catch_up="all")
    clock.advance(timedelta(hours=3, minutes=10))
    node.run_for(600)
    assert node.slots() == ["01:00:00", "02:00:00", "03:00:00"]
    assert node.start_times() == ["03:10:00", "03:11:00", "03:12:00"]


@pytest.mark.parametrize("overlap", ["skip", "queue"])
def test_live_occurrences_join_the_line_of_a_catch_up(declare, clock, overlap):
    node = declare("every 1m", "sleep", args=[40], catch_up="all", overlap=overlap)
    clock.advance(timedelta(minutes=5, seconds=10))
    node.run_for(15 * 60)
    assert node.slots() == [f"00:{minute:02}:00" for minute in range(1, 21)]
    assert node.start_times()[-1] == "00:20:00"


@pytest.mark.parametrize(("overlap", "minutes"), [("skip", "147"), ("queue", "1246")])
def test_overlap_decides_as_usual_for_an_entry_that_is_not_catching_up(declare, overlap, minutes):
    node = declare("every 1m", "sleep", args=[140], catch_up="all", overlap=overlap)
    node.run_for(8 * 60 + 30)
    assert node.slots() == [f"00:0{minute}:00" for minute in minutes]


def test_catch_up_stops_at_the_end(declare, clock):
    node = declare("@hourly", ends_at="2027-01-04 02:30")
    clock.advance(timedelta(hours=9))
    node.tick()
    assert node.slots() == ["02:00:00"]


def test_a_clock_that_jumps_from_1970_gives_one_catch_up(declare, clock):
    today = clock.now()
    clock.jump_to(datetime(1970, 1, 1, tzinfo=UTC))
    node = declare("every 5s")
    clock.jump_to(today)
    node.run_for(5)
    assert node.slots() == ["00:00:00", "00:00:05"]


def test_after_a_suspend_the_first_tick_applies_catch_up_and_carries_on(declare, clock):
    node = declare("0 12 * * *")
    node.run_for(11 * HOUR + 50 * 60)
    clock.jump_to(clock.now() + timedelta(minutes=40))  # the monotonic clock stood still
    node.run_for(24 * HOUR)
    assert node.start_times() == ["12:30:00", "12:00:00"]


def test_a_clock_set_back_a_little_repeats_nothing(declare, clock):
    node = declare("every 10s")
    node.run_for(30)
    clock.jump_to(clock.now() - timedelta(minutes=2))
    node.run_for(130)
    assert node.slots() == ["00:00:10", "00:00:20", "00:00:30", "00:00:40"]


def test_after_a_jump_a_year_ahead_and_back_the_entry_does_not_wait_a_year(declare, clock):
    node = declare("every 10s")
    node.run_for(10)
    home = clock.now()
    clock.jump_to(home + timedelta(days=365, hours=5))
    node.tick()
    clock.jump_to(home)
    node.run_for(20)
    assert node.slots() == ["00:00:10", "05:00:10", "00:00:20", "00:00:30"]


@pytest.mark.parametrize("concurrency", [1, 8])
def test_overlap_skip_forms_no_backlog(declare, concurrency):
    node = declare("* * * * *", "sleep", args=[90], concurrency=concurrency)
    node.run_for(6 * 60)
    assert node.start_times() == node.slots() == ["00:01:00", "00:03:00", "00:05:00"]


def test_a_run_that_ends_on_the_instant_is_no_overlap(declare):
    node = declare("every 10s", "sleep", args=[10])
    node.run_for(30)
    assert node.slots() == ["00:00:10", "00:00:20", "00:00:30"]


@pytest.mark.parametrize("overlap", ["skip", "queue", "replace"])
def test_a_run_that_ends_between_the_early_commit_and_the_instant_is_no_overlap(declare, overlap):
    node, ended = declare("every 10s", "sleep", args=[9.999], overlap=overlap), []
    node.scheduler.observers.append(lambda outcome: ended.append(outcome.status))
    node.run_for(30)
    assert node.start_times() == ["00:00:10", "00:00:20", "00:00:30"]
    assert ended == ["succeeded"] * 2


def test_a_run_is_committed_within_the_start_window_and_begins_on_its_instant(declare):
    node = declare("every 10s")
    node.run_for(9.949)
    assert node.scheduler.load == 0
    node.run_for(0.05)
    assert (node.scheduler.load, node.runs()) == (1, [])
    node.run_for(0.001)
    assert node.start_times() == ["00:00:10"]


def test_a_burst_of_one_job_takes_turns_with_another_job(declare):
    slow = {"job": "sleep", "args": [0.25], "schedule": "at 2027-01-04 00:00:01"}
    node = declare("every 1s", concurrency=2, others={f"slow{n}": slow for n in range(60)})
    node.run_for(6.5)
    assert node.slots("e") == [f"00:00:0{n}" for n in range(1, 7)]
    assert all(run.started_at - run.due_at <= timedelta(seconds=0.25) for run in node.runs("e"))
    assert len(node.runs()) < 60


def test_overlap_queue_lets_one_run_wait(declare):
    node = declare("every 10s", "sleep", args=[25], overlap="queue")
    node.run_for(60)
    assert node.slots() == ["00:00:10", "00:00:20", "00:00:40"]
    assert node.start_times() == ["00:00:10", "00:00:35", "00:01:00"]


def test_overlap_replace_stops_the_previous_run(declare):
    node = declare("every 10s", "sleep", args=[25], overlap="replace")
    node.run_for(31)
    assert node.start_times() == ["00:00:10", "00:00:20", "00:00:30"]
    assert len(node.pool.ends) == 1


def test_a_full_pool_makes_runs_wait_without_shifting_the_grid(declare, caplog):
    node = declare("every 10s", "sleep", args=[15], overlap="allow", concurrency=1)
    node.run_for(55)
    assert node.slots() == ["00:00:10", "00:00:20", "00:00:30", "00:00:40"]
    assert node.start_times() == ["00:00:10", "00:00:25", "00:00:40", "00:00:55"]
    assert caplog.text.count("pool is full") == 1


def test_a_run_that_cannot_start_in_time_expires(declare):
    hog = {"job": "sleep", "args": [25], "schedule": "at 2027-01-04 00:00:01"}
    node = declare("every 10s", expires="7s", overlap="allow", concurrency=1, others={"hog": hog})
    node.run_for(30)
    assert node.slots("e") == ["00:00:20", "00:00:30"]


def test_higher_priority_starts_first(declare):
    entry = {"job": "sleep", "args": [1], "schedule": "every 1m"}
    others = {"high": entry | {"priority": 5}, "low": entry | {"priority": -1}}
    node = declare("every 1m", "sleep", args=[1], concurrency=1, others=others)
    node.run_for(70)
    assert [run.entry_name for run in node.runs()] == ["high", "e", "low"]


def test_a_failing_job_disturbs_neither_its_schedule_nor_its_neighbour(declare):
    node = declare("every 10s", "fail", others={"f": {"job": "note", "schedule": "every 10s"}})
    node.run_for(20)
    assert node.slots("e") == node.slots("f") == ["00:00:10", "00:00:20"]


def test_nothing_starts_in_a_blackout_and_catch_up_decides_afterwards(declare):
    night = {"schedule": "0 2 * * *", "duration": "1h30m", "timezone": "Europe/Berlin"}
    others = {"all": {"job": "note", "schedule": "@hourly", "catch_up": "all"}}
    node = declare("*/30 * * * *", others=others, blackouts=[night])
    node.run_for(3 * HOUR)
    assert node.start_times("e") == node.slots("e") == ["00:30:00", "02:30:00", "03:00:00"]
    assert node.slots("all") == ["01:00:00", "02:00:00", "03:00:00"]
    assert node.start_times("all") == ["02:30:00", "02:30:00", "03:00:00"]
