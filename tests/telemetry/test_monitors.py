"""Sentry is given only a schedule that it reads as we do."""

import re
from datetime import UTC, datetime
from itertools import islice

import pytest
from cronsim import CronSim
from hypothesis import assume, given
from hypothesis import strategies as st

from django_periodic import ScheduleError, next_runs
from django_periodic.core.policies import Policy
from django_periodic.core.validation import empty_entry
from django_periodic.models import Entry, Run
from django_periodic.telemetry.monitors import monitor_of

START = datetime(2027, 1, 4, tzinfo=UTC)


def monitor(schedule="@daily", **fields):
    return monitor_of(empty_entry() | {"name": "e", "schedule": schedule, **fields}, Policy())


def test_a_run_carries_the_zone_the_jitter_and_the_schedule_as_it_is_overridden(
    start_node, settings
):
    entry = {"job": "note", "schedule": "@daily", "timezone": "Europe/Berlin", "jitter": "90s"}
    settings.PERIODIC = {"SCHEDULE": {"e": entry | {"stuck_after": "2h"}}, "SENTRY_MONITORS": True}
    node = start_node()
    Entry.objects.update(schedule="*/5 1-17 * * mon-fri")
    node.run_for(390)
    assert Run.objects.get().telemetry["monitor"]["config"] == {
        "schedule": {"type": "crontab", "value": "*/5 1-17 * * mon-fri"},
        "timezone": "Europe/Berlin",
        "checkin_margin": 3,
        "max_runtime": 121,
    }


def test_an_interval_of_whole_minutes_counts_elapsed_time():
    config = monitor("every 1d", timezone="Europe/Berlin")["config"]
    assert config["schedule"] == {"type": "interval", "value": 1440, "unit": "minute"}
    assert config["timezone"] == "UTC"


@pytest.mark.parametrize(
    "schedule",
    [
        "every 90s",
        "0 9 L * *",
        "0 9 * * 1#2",
        "0 9 13 * +fri",
        "RRULE:FREQ=DAILY",
        "at 2099-01-01 09:00",
    ],
)
def test_other_schedules_are_left_out(schedule):
    assert monitor(schedule, starts_at=START)["config"] is None


def field(*terms):
    return st.lists(st.sampled_from(terms), min_size=1, max_size=2).map(",".join)


@given(
    st.tuples(
        field("0", "*/20", "5/25", "50-10", "9-9", "0-30/15"),
        field("*", "9", "22-2", "9-17/4"),
        field("*", "?", "13", "*/10", "1-31", "28-3"),
        field("*", "jan", "march", "nov-feb", "jan-jun/2", "2-7"),
        field("*", "0", "7", "5-7", "0-7/2", "sat-sun", "mon-fri", "monday", "*/3", "sun-tue"),
    ).map(" ".join)
)
def test_the_library_that_sentry_uses_finds_our_instants(expression):
    try:
        ours = next_runs(expression, "UTC", after=START, count=60)
    except ScheduleError:
        assume(False)
    assume(config := monitor(expression)["config"])
    assert list(islice(CronSim(config["schedule"]["value"], START), 60)) == ours


def test_slugs_are_valid_and_stay_apart():
    names = ["shop.jobs.digest", "x" * 60 + "a", "x" * 60 + "b", "日報", "週報", "42", "Café"]
    slugs = {monitor(name=name)["slug"] for name in names}
    assert len(slugs) == len(names)
    assert all(re.fullmatch(r"(?!\d+$)[a-z0-9_-]{1,50}", slug) for slug in slugs)
