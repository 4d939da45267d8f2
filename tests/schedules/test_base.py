"""What holds for every kind of schedule."""

import random
import subprocess
import sys
from dataclasses import FrozenInstanceError
from datetime import UTC, datetime, timedelta

import pytest

from django_periodic.schedules import parse_schedule
from tests.schedules.instants import following, upcoming, utc, utcs

TICK = timedelta(microseconds=1)
FIRST, LAST = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
TEXTS = [
    "* * * * *",
    "30 2 * * *",
    "0 0 29 2 *",
    "every 100ms",
    "every 7h",
    "at 2027-06-01 09:00",
    "RRULE:FREQ=MONTHLY;BYDAY=-1SU;BYHOUR=2,3",
    "DTSTART:20270101T090000 RRULE:FREQ=DAILY;INTERVAL=3;COUNT=20",
    "sunset 52.52 13.40",
    "dawn_civil 89 0",
]


@pytest.mark.parametrize("text", TEXTS)
def test_latest_agrees_with_repeated_next_after(text):
    rng, schedule = random.Random(text), parse_schedule(text, "Europe/Berlin")
    found = following(schedule, utc("2027-01-01"), 25)
    for _ in range(20):
        low, high = sorted(rng.choices(found, k=2))
        start, end = low + TICK * rng.randint(0, 1), high - TICK * rng.randint(0, 1)
        count = rng.randint(1, 12)
        expected = [at for at in found if start <= at <= end][-count:]
        assert schedule.latest(start, end, count) == expected
    assert schedule.latest(found[0], found[-1], 0) == []


@pytest.mark.parametrize(("text", "step"), [("* * * * *", 60), ("every 5s", 5)])
def test_latest_does_not_walk_the_range(text, step):
    end = utc("2027-01-01")
    expected = [end - timedelta(seconds=step * n) for n in reversed(range(1001))]
    assert parse_schedule(text, "Europe/Berlin").latest(FIRST, end, 1001) == expected


@pytest.mark.parametrize("text", TEXTS)
def test_an_occurrence_at_the_start_counts_and_none_comes_before(text):
    start = upcoming(text, after="2027-02-01", count=1)[0]
    schedule = parse_schedule(text, "UTC", start)
    assert schedule.next_after(FIRST) == start
    assert schedule.latest(FIRST, start, 5) == [start]


@pytest.mark.parametrize("zone", ["UTC", "Pacific/Kiritimati", "America/Los_Angeles"])
@pytest.mark.parametrize("text", TEXTS)
def test_the_ends_of_the_calendar_do_not_overflow(text, zone):
    for starts_at in (None, FIRST, LAST):
        schedule = parse_schedule(text, zone, starts_at)
        assert schedule.next_after(LAST) is None
        found = following(schedule, FIRST, 2)
        assert found or starts_at == LAST
        for at in found + schedule.latest(FIRST, LAST, 2):
            schedule.clock_note(at)
            assert schedule.latest(at, at, 1) == [at]
        assert schedule.describe()


@pytest.mark.parametrize("text", TEXTS)
def test_schedules_are_immutable_values(text):
    schedule = parse_schedule(text, "UTC")
    others = parse_schedule(f" {text} ", "UTC"), parse_schedule(text, "Asia/Tokyo")
    assert len({schedule, *others}) == 2
    with pytest.raises(FrozenInstanceError):
        schedule.zone = None


def test_an_interval_keeps_to_a_grid_from_its_start_or_the_epoch():
    assert upcoming("every 7d", count=2) == utcs("2027-01-07 2027-01-14")
    found = upcoming("@every 90 minutes", starts_at="2026-12-31T23:10", count=2)
    assert found == utcs("2027-01-01T00:40 2027-01-01T02:10")


def test_a_one_off_is_local_unless_it_has_an_offset_and_may_be_past():
    assert parse_schedule("at 2001-01-31 09:00", "Asia/Tokyo").at == utc("2001-01-31")
    assert upcoming("AT 2027-01-31T09:00+01:00", "Asia/Tokyo") == utcs("2027-01-31T08:00")


@pytest.mark.parametrize(
    ("text", "libraries"),
    [
        ("every 5m", []),
        ("*/5 9-17 * * mon-fri", ["croniter", "dateutil"]),
        ("RRULE:FREQ=DAILY", ["dateutil"]),
    ],
)
def test_a_schedule_imports_only_the_library_that_it_stands_on(text, libraries):
    code = (
        "import sys; from django_periodic.schedules import parse_schedule;"
        f"parse_schedule({text!r}, 'UTC');"
        "print(sorted({'celery', 'croniter', 'dateutil', 'ephem'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == str(
        libraries
    )
