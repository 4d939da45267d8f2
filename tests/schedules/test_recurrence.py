import random
from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest
from dateutil.rrule import rrulestr

from django_periodic.schedules import parse_schedule
from tests.schedules.instants import following, upcoming, utc, utcs

DAY_PARTS = {
    "DAILY": ["", "BYDAY=MO,TH", "BYMONTHDAY=1,15,-1"],
    "WEEKLY": ["", "BYDAY=SU,TU", "BYDAY=MO,WE,SA;BYSETPOS=2,-1"],
    "MONTHLY": [
        "",
        "BYMONTHDAY=31,-3",
        "BYDAY=2TU,-1FR",
        "BYDAY=FR;BYMONTHDAY=13,14,15",
        "BYDAY=MO,TU,WE,TH,FR;BYSETPOS=3,-1",
    ],
    "YEARLY": [
        "",
        "BYYEARDAY=60,-1,200",
        "BYDAY=1MO,-2SU",
        "BYWEEKNO=1,20,-1;BYDAY=MO,SU",
        "BYMONTHDAY=29",
        "BYDAY=TU;BYSETPOS=-3",
    ],
}


def test_random_rules_agree_with_dateutil():
    rng = random.Random(2)
    for _ in range(250):
        frequency = rng.choice(list(DAY_PARTS))
        start = datetime(2020, 1, 1) + timedelta(seconds=rng.randrange(3 * 10**8))
        days, week_start = rng.choice(DAY_PARTS[frequency]), rng.choice([0, 2, 6])
        if frequency == "WEEKLY" and "BYSETPOS" in days:
            # dateutil counts the first week's positions from DTSTART, against the RFC.
            start -= timedelta(days=(start.weekday() - week_start) % 7)
        parts = [
            f"FREQ={frequency}",
            f"INTERVAL={rng.choice([1, 1, 2, 3, 5])}",
            f"WKST={['MO', 'TU', 'WE', 'TH', 'FR', 'SA', 'SU'][week_start]}",
            days,
            rng.choice(["", "", "BYMONTH=1,2,3,8,12"]),
            rng.choice(["", "BYHOUR=9,17", "BYHOUR=0;BYMINUTE=0,30;BYSECOND=0"]),
            rng.choice(["", "COUNT=7", f"UNTIL={start + timedelta(days=2500):%Y%m%dT%H%M%S}"]),
        ]
        rule = "RRULE:" + ";".join(filter(None, parts))
        expected = [at.replace(tzinfo=UTC) for at in islice(rrulestr(rule, dtstart=start), 15)]
        schedule = parse_schedule(rule, "UTC", start.replace(tzinfo=UTC))
        assert following(schedule, utc("2000-01-01"), 15) == expected, (rule, start)
        if expected:
            assert schedule.latest(utc("2000-01-01"), expected[-1], 9) == expected[-9:]


@pytest.mark.parametrize(
    "text",
    [
        "DTSTART:20270104T090000\nRRULE:FREQ=WEEKLY;INTERVAL=2",
        "DTSTART:20270104T090000\r\nRRULE:FREQ=WEEKLY;INTERVAL=2\r\n",
        "dtstart:20270104t090000 rrule:freq=weekly;interval=2;",
        "RRULE:FREQ=WEEKLY;DTSTART=20270104T090000;INTERVAL=2",
        "DTSTART:20270104T080000Z FREQ=WEEKLY;INTERVAL=2",
        "DTSTART;TZID=Asia/Tokyo:20270104T170000 RRULE:FREQ=WEEKLY;INTERVAL=2",
    ],
)
def test_a_rule_may_carry_its_own_start(text):
    assert upcoming(text, "Europe/Berlin", count=2) == utcs("2027-01-04T08:00 2027-01-18T08:00")


def test_its_own_start_sets_the_phase_and_starts_at_only_cuts():
    text = "DTSTART:20270104T090000 RRULE:FREQ=WEEKLY;INTERVAL=2;COUNT=2"
    assert upcoming(text, starts_at="2027-01-10") == utcs("2027-01-18T09:00")


def test_a_start_between_seconds_does_not_lose_the_first_occurrence():
    found = upcoming("RRULE:FREQ=WEEKLY;COUNT=1", starts_at="2027-01-04T09:00:00.5")
    assert found == utcs("2027-01-04T09:00:01")


def test_an_ancient_rule_is_followed_within_the_work_budget():
    text = "DTSTART:00010101T090000 RRULE:FREQ=DAILY;INTERVAL=7"
    assert upcoming(text, count=1) == utcs("2027-01-04T09:00")


@pytest.mark.parametrize(
    ("until", "count"), [("20270102", 2), ("20270102T085959", 1), ("20270102T080000Z", 2)]
)
def test_until_is_inclusive_and_local_unless_it_says_utc(until, count):
    assert len(upcoming(f"RRULE:FREQ=DAILY;BYHOUR=9;UNTIL={until}", "Europe/Berlin")) == count


def test_plain_and_numbered_weekdays_add_up():
    found = upcoming("RRULE:FREQ=MONTHLY;BYDAY=MO,1TU")
    assert found == utcs("2027-01-04 2027-01-05 2027-01-11")
