import random
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

from django_periodic.schedules import parse_schedule
from tests.schedules.instants import following, upcoming, utc, utcs

MINUTE = timedelta(minutes=1)
CHANGES = [
    ("Europe/Berlin", "2027-03-28T01:00"),
    ("Europe/Berlin", "2027-10-31T01:00"),
    ("America/New_York", "2027-03-14T07:00"),
    ("America/New_York", "2027-11-07T06:00"),
    ("America/Santiago", "2022-09-11T04:00"),
    ("America/Santiago", "2022-04-03T03:00"),
    ("Australia/Lord_Howe", "2019-10-05T15:30"),
    ("Australia/Lord_Howe", "2019-04-06T15:00"),
    ("America/St_Johns", "2006-10-29T02:31"),  # back across midnight
    ("Antarctica/Troll", "2020-10-25T01:00"),  # by two hours
    ("Pacific/Apia", "2011-12-30T10:00"),  # a whole day skipped
]


def watch_the_clock(readings, matches, *, fixed):
    """Fire as a daemon would that looks at the wall clock once a minute."""
    fired, newest = [], readings[0][1]
    for instant, wall in readings[1:]:
        due = not fixed and matches(wall)
        while fixed and newest < wall:
            newest += MINUTE
            due = due or matches(newest)
        if due:
            fired.append(instant)
    return fired


@pytest.mark.parametrize(("name", "when"), CHANGES)
def test_cron_and_rrule_agree_with_a_minute_by_minute_model(name, when):
    rng, zone, change = random.Random(when), ZoneInfo(name), utc(when)
    assert (change - MINUTE).astimezone(zone).utcoffset() != change.astimezone(zone).utcoffset()
    instants = [change + MINUTE * n for n in range(-1500, 1500)]
    readings = [(instant, instant.astimezone(zone).replace(tzinfo=None)) for instant in instants]

    def field(size, likely):
        if rng.random() < 0.3:
            step = rng.choice([1, 2, 3] if size == 24 else [10, 15, 30])
            return f"*/{step}", set(range(0, size, step))
        values = set(rng.sample(likely, rng.randint(1, 3)))
        return ",".join(map(str, values)), values

    for _ in range(20):
        minute, minutes = field(60, [0, 1, 15, 30, 59])
        hour, hours = field(24, [23, 0, 1, 2, 3])
        fixed = "*" not in minute + hour
        expected = watch_the_clock(
            readings, lambda w, m=minutes, h=hours: w.minute in m and w.hour in h, fixed=fixed
        )
        texts = [f"{minute} {hour} * * *"]
        texts += [f"RRULE:FREQ=DAILY;BYHOUR={hour};BYMINUTE={minute}"] * fixed
        for text in texts:
            schedule = parse_schedule(text, name)
            assert following(schedule, instants[0], len(expected)) == expected, text
            assert schedule.latest(instants[1], instants[-1], 1001) == expected, text
            for probe in rng.sample(instants[1380:1620], 8):
                if later := [instant for instant in expected if instant > probe]:
                    assert schedule.next_after(probe.astimezone(zone)) == later[0], text
                earlier = [instant for instant in expected if instant <= probe]
                assert schedule.latest(instants[1], probe, 2) == earlier[-2:], text


@pytest.mark.parametrize(
    ("text", "zone", "after", "expected"),
    [
        ("4 16 * * *", "America/New_York", "2025-03-08T21:04", "2025-03-09T20:04"),
        ("0 17 * * *", "America/New_York", "2015-11-01", "2015-11-01T22:00 2015-11-02T22:00"),
        ("20 2 * * *", "Europe/Paris", "2020-10-25", "2020-10-25T00:20 2020-10-26T01:20"),
        ("20 2 * * *", "Europe/Paris", "2020-03-29", "2020-03-29T01:00 2020-03-30T00:20"),
        ("0 6 * * *", "Europe/Berlin", "2022-10-29", "2022-10-29T04:00 2022-10-30T05:00"),
        ("0 * * * *", "Australia/Lord_Howe", "2019-10-05T15:13", "2019-10-05T16:00"),
        ("0 0 * * 0", "America/Santiago", "2022-09-04T04:00", "2022-09-11T04:00 2022-09-18T03:00"),
        ("0 4 * * *", "Asia/Shanghai", "2027-01-01", "2027-01-01T20:00"),
        ("at 2027-03-28 02:30", "Europe/Berlin", "2027-01-01", "2027-03-28T01:00"),
        ("at 2027-10-31 02:30", "Europe/Berlin", "2027-01-01", "2027-10-31T00:30"),
    ],
)
def test_local_times_keep_their_meaning(text, zone, after, expected):
    assert upcoming(text, zone, after, len(utcs(expected))) == utcs(expected)


@pytest.mark.parametrize("day", ["2020-10-25", "2020-03-29"])
def test_a_wildcard_has_no_hole(day):
    expected = [utc(day) + MINUTE * 5 * n for n in range(1, 49)]
    assert upcoming("*/5 * * * *", "Europe/Paris", day, 48) == expected


def test_starts_in_the_two_passes_of_a_repeated_hour_are_told_apart():
    first = utc("2027-10-31T00:30").astimezone(ZoneInfo("Europe/Berlin"))
    found = [
        parse_schedule("every 1d", "UTC", start).next_after(utc("2027-01-01"))
        for start in (first, first.replace(fold=1))
    ]
    assert found == utcs("2027-10-31T00:30 2027-10-31T01:30")


@pytest.mark.parametrize(
    ("text", "instant", "words"),
    [
        ("30 2 * * *", "2027-03-28T01:00", "go forward"),
        ("at 2027-03-28 02:30", "2027-03-28T01:00", "go forward"),
        ("RRULE:FREQ=DAILY;BYHOUR=2", "2027-03-28T01:00", "go forward"),
        ("30 2 * * *", "2027-10-31T00:30", "first time"),
        ("30 * * * *", "2027-10-31T01:30", "second time"),
        ("0 3 * * *", "2027-03-28T01:00", None),
        ("0 * * * *", "2027-03-28T01:00", None),
        ("0 3 * * *", "2027-10-31T02:00", None),
    ],
)
def test_only_occurrences_that_a_change_touches_have_a_note(text, instant, words):
    note = parse_schedule(text, "Europe/Berlin").clock_note(utc(instant))
    assert words in note if words else note is None
