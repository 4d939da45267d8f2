import random
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from celery import Celery
from celery.schedules import ParseException, crontab, schedule, solar
from dateutil import tz

from django_periodic.errors import ScheduleError
from django_periodic.schedules import (
    ConvertedSchedule,
    celery_crontab_text,
    convert_schedule,
    parse_schedule,
)
from tests.schedules.instants import utc

APP = Celery(set_as_current=False)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("@daily", "@daily"),
        (30, "every 30s"),
        (0.5, "every 500ms"),
        (timedelta(minutes=90), "every 1h30m"),
        (datetime(2027, 1, 31, 9), "at 2027-01-31 09:00:00"),
        (utc("2027-01-31T09:00"), "at 2027-01-31 09:00:00+00:00"),
        (schedule(10), "every 10s"),
        (crontab(), "* * * * *"),
        (crontab("*/15", "*/2"), "*/15 */2 * * *"),
        (crontab("*/90", "0-23"), "*/60 0-23 * * *"),
        (crontab("*/15,7", [1, 2, 3, 9]), "*/15,7 1-3,9 * * *"),
        (crontab(0, 22, "saturday", "1-7"), "0 22 1-7 * +6"),
        (solar("sunset", 52.52, 0.00001), "sunset 52.52 0.00001"),
        (solar("sunrise", 0, -100), "sunrise 0 -100"),
    ],
    ids=repr,
)
def test_objects_become_text_that_parses(value, text):
    assert convert_schedule(value) == ConvertedSchedule(text, None)
    assert parse_schedule(text, "UTC").next_after(utc("2027-01-01"))


@pytest.mark.parametrize("seconds", [10, 60, 90, 300, 3600, 5400, 21_600, 86_400, 260_000])
def test_a_relative_interval_keeps_celerys_rounded_deadlines(seconds):
    now = utc("2027-01-01T10:17:23").astimezone(ZoneInfo("Asia/Kolkata"))
    theirs = schedule(seconds, relative=True, nowfun=lambda: now, app=APP)
    converted = convert_schedule(theirs)
    ours = parse_schedule(converted.text, converted.timezone)
    now = ours.next_after(now).astimezone(now.tzinfo)
    assert ours.next_after(now) == now + theirs.remaining_estimate(now)


@pytest.mark.parametrize(
    ("zone", "name"),
    [
        (ZoneInfo("Asia/Tokyo"), "Asia/Tokyo"),
        (tz.gettz("Asia/Tokyo"), "Asia/Tokyo"),
        (UTC, "UTC"),
        (timezone(timedelta(hours=2)), "Etc/GMT-2"),
        (None, None),
    ],
)
def test_a_nowfun_gives_the_zone(zone, name):
    assert convert_schedule(crontab(nowfun=lambda: datetime.now(zone))).timezone == name


@pytest.mark.peers
def test_django_celery_beats_crontab_gives_its_zone():
    from django_celery_beat.tzcrontab import TzAwareCrontab

    converted = convert_schedule(TzAwareCrontab("0", "9", tz=ZoneInfo("Asia/Tokyo")))
    assert converted == ConvertedSchedule("0 9 * * *", "Asia/Tokyo")


class Labelled(crontab):
    label = "nightly"


class NotOnHolidays(crontab):
    def is_due(self, last_run_at):
        return False, 60


def test_a_subclass_that_leaves_the_timing_alone_is_converted():
    assert convert_schedule(Labelled(0, 2)).text == "0 2 * * *"


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (NotOnHolidays(), "own is_due"),
        (schedule(timedelta(hours=5), relative=True), "every 5h"),
        (crontab(minute=[]), "minute"),
        (crontab(nowfun=lambda: datetime.now(timezone(timedelta(minutes=90)))), "IANA"),
        (crontab(nowfun=lambda: 1 / 0), "nowfun"),
        (True, "bool"),
        (None, "NoneType"),
    ],
)
def test_what_cannot_be_kept_is_refused(value, words):
    with pytest.raises(ScheduleError, match=words):
        convert_schedule(value)


def random_field(rng, low, high, names=()):
    def term():
        a, b = (rng.choice([rng.randint(low, high), *rng.choices(names or [low])]) for _ in "ab")
        step = rng.randint(1, high + 9)
        if rng.random() < 0.04:
            return rng.choice(["", f"{high + 1}", "*/0", "*/", "5/2", " 3", "1-2-3", "L", "-1"])
        return rng.choice([f"{a}", f"{a}-{b}", f"{a}-{b}/{step}", f"*/{step}"])

    return rng.choice(["*", term(), f"{term()},{term()}"])


def test_random_crontabs_mean_what_they_mean_to_celery():
    rng, compared, refused = random.Random(4), 0, 0
    for _ in range(600):
        fields = {
            "minute": random_field(rng, 0, 59),
            "hour": random_field(rng, 0, 23),
            "day_of_month": random_field(rng, 1, 31),
            "month_of_year": random_field(rng, 1, 12, ["jan", "March", "DEC"]),
            "day_of_week": random_field(rng, 0, 6, ["sun", "tues", "Friday"]),
        }
        now = utc("2027-01-01") + timedelta(minutes=rng.randrange(10**6))
        try:
            theirs = crontab(**fields, nowfun=lambda now=now: now, app=APP)
        except (ValueError, ParseException):
            with pytest.raises(ScheduleError):
                celery_crontab_text(**fields)
            refused += 1
            continue
        text = celery_crontab_text(**fields)
        assert convert_schedule(theirs).text == text
        expected = now + theirs.remaining_estimate(now)
        assert parse_schedule(text, "UTC").next_after(now) == expected, fields
        compared += 1
    assert compared > 400
    assert refused > 30
