from datetime import timedelta

import pytest

from django_periodic.schedules import parse_duration, parse_schedule
from django_periodic.schedules.gaps import _cron_days, gap_under
from django_periodic.schedules.timeline import to_day
from tests.schedules.instants import utc

NOW = utc("2027-01-04")


@pytest.mark.parametrize(
    ("text", "smallest"),
    [
        ("every 90m", "90m"),
        ("*/7 * * * *", "4m"),
        ("0,1 0 29 2 *", "1m"),
        ("0 9 * * *", "24h"),
        ("30 2 * * *", "24h"),
        ("0 0,23 * * *", "1h"),
        ("0 0,23 * * mon", "23h"),
        ("0 0,23 1,31 * *", "1h"),
        ("0 0,23 1,29 2,3 *", "1h"),  # only in a leap year
        ("0 9 1 * *", "28d"),
        ("0 9 13 * fri", "1d"),
        ("0 9 * * 5L", "28d"),
        ("every weekend at 0:10 and 23:45", "25m"),
        ("RRULE:FREQ=DAILY;BYSECOND=0,5", "5s"),
        ("RRULE:FREQ=MONTHLY;BYMONTHDAY=1,-1;BYHOUR=0,23;BYSETPOS=1,-1", "1h"),
        ("DTSTART:20500103 RRULE:FREQ=WEEKLY;INTERVAL=2", "14d"),
    ],
)
def test_the_smallest_gap_is_found_wherever_it_lies(text, smallest):
    schedule, gap = parse_schedule(text, "Europe/Berlin"), parse_duration(smallest)
    assert gap_under(schedule, gap, NOW) is None
    assert gap_under(schedule, gap + timedelta(seconds=1), NOW) == gap


def test_the_sun_rises_a_little_less_than_a_day_apart():
    schedule = parse_schedule("sunrise 52.52 13.40", "UTC")
    assert gap_under(schedule, timedelta(hours=23), NOW) is None
    assert gap_under(schedule, timedelta(hours=24), NOW) > timedelta(hours=23)


@pytest.mark.parametrize(
    "days",
    ["1W * *", "LW,15W * *", "30W 2 *", "L,5 * 1#5", "*/3 * 5L,2", "1-7 */2 +sat", "31 * sun#1"],
)
def test_the_days_that_are_judged_are_those_on_which_cron_fires(days):
    schedule = parse_schedule(f"0 0 {days}", "UTC")
    fired = schedule.latest(utc("2027-01-01"), utc("2033-12-31"), 9999)
    assert list(_cron_days(schedule.rule, range(2027, 2034))) == [to_day(t) for t in fired]
