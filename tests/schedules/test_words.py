import random
import re
from datetime import timedelta

import pytest

from django_periodic import describe
from django_periodic.errors import ScheduleError
from django_periodic.schedules import Interval, parse_schedule, parse_zone
from django_periodic.telemetry.monitors import _timing
from tests.schedules.instants import following, upcoming, utc
from tests.schedules.test_parse import PIECES, check_parsers

AS_CRON = {
    "every weekday at 07:30": "30 7 * * mon-fri",
    "every day at 9:00 and 17:00": "0 9,17 * * *",
    "every monday, friday at 6pm": "0 18 * * mon,fri",
    "every weekend at 10:00": "0 10 * * sat,sun",
    "every month on the 1st at 08:00": "0 8 1 * *",
    "every month on the last day at 18:00": "0 18 L * *",
    "Every  Mondays, Tues, and THU at 6:05 P.M.": "5 18 * * 1,2,4",
    "every fri-mon at 12am": "0 0 * * 5,6,0,1",
    "every monday to sunday at 12pm": "0 12 * * *",
    "every week on sat through sun & wed at noon and at midnight": "0 0,12 * * 0,3,6",
    "every day at 06:00 and 9pm": "0 6,21 * * *",
    "every day at 2:00, 2:30, 3:00, 3:30": "0,30 2,3 * * *",
    "every month on the first, 10th to 12th and the last day at 2:30": "30 2 1,10-12,L * *",
    "every month on the first weekday and last weekday at 9am": "0 9 1W,LW * *",
    "every month on the 2nd tuesday and the last fri at 9am": "0 9 * * tue#2,5L",
    "every month on the 1st day and the 3rd friday at 9am": "0 9 1 * fri#3",
    "TZ=Asia/Tokyo every day at 9am": "TZ=Asia/Tokyo 0 9 * * *",
}


@pytest.mark.parametrize(("words", "cron"), AS_CRON.items())
def test_words_fire_when_their_cron_expression_does(words, cron):
    for after in ("2027-03-20", "2027-10-25"):
        assert upcoming(words, "Europe/Berlin", after, 20) == upcoming(
            cron, "Europe/Berlin", after, 20
        )
    assert parse_schedule(words, "UTC").warnings() == []


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"])
@pytest.mark.parametrize(("days", "fields"), [("day", "* * *"), ("weekend", "* * 0,6")])
def test_times_whose_minutes_differ_are_their_cron_expressions_together(zone, days, fields):
    start, end = utc("2027-03-20"), utc("2027-11-05")
    crons = [f"{time} {fields}" for time in ("0 0", "15 2", "45 2", "59 23")]
    expected = sorted({t for c in crons for t in parse_schedule(c, zone).latest(start, end, 999)})
    schedule = parse_schedule(f"every {days} at 23:59, 2:15, 2:45 and midnight", zone)
    assert schedule.latest(start, end, 9999) == expected
    assert following(schedule, start - timedelta(seconds=1), len(expected)) == expected


def test_sentry_gets_the_cron_expression_if_there_is_one():
    config = _timing(parse_schedule("every weekday at 07:30", "UTC"))
    assert config["schedule"] == {"type": "crontab", "value": "30 7 * * 1-5"}
    assert _timing(parse_schedule("every day at 9:15 and 17:45", "UTC")) is None


@pytest.mark.parametrize("text", ["every day", "every week", "every 2 weeks", "every 1 day, and"])
def test_an_interval_stays_an_interval(text):
    assert isinstance(parse_schedule(text, "UTC"), Interval)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("every mondy at 9:00", "every monday at 9:00"),
        ("evry weekday at 9:00", "every weekday at 9:00"),
        ("every monday", "every monday at 09:00"),
        ("every day at", "every day at 09:00"),
        ("every day 9:00", "every day at 9:00"),
        ("daily at 9:00", "every day at 9:00"),
        ("weekdays at 7.30", "every weekday at 7:30"),
        ("at 9:00 every day", "every day at 9:00"),
        ("monday and friday at 6pm", "every monday and friday at 6pm"),
        ("every 1st of the month at 8am", "every month on the 1st at 8am"),
        ("every day at 13pm", "every day at 13:00"),
        ("@every month", "every month on the 1st at 09:00"),
    ],
)
def test_text_that_is_nearly_right_gets_a_valid_form_as_advice(text, advice):
    with pytest.raises(ScheduleError, match=re.escape(f'did you mean "{advice}"?')):
        parse_schedule(text, "UTC")
    assert upcoming(advice)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("every day at 9", '"9am" or "9pm"'),
        ("every day at 6:00 and 9pm", '"6:00am" or "6:00pm"'),
        ("every day at 24:00", "not a time"),
        ("every day at 0am", "not a time"),
        ("every night at 11:00", "not a day"),
        ("every mon-mon at 9am", "not a day"),
        ("every month on the 1st and 3rd friday at 9am", "two ways"),
        ("every month on the 32nd at 9am", "not a day"),
        ("every other monday at 9am", "RRULE"),
        ("every 2 days at 9am", "RRULE"),
    ],
)
def test_unclear_text_is_refused_with_no_guess(text, cause):
    with pytest.raises(ScheduleError, match=cause) as refusal:
        parse_schedule(text, "UTC")
    assert "did you mean" not in str(refusal.value)


@pytest.mark.parametrize("times", ["9am", "9:15 and 17:45"])
def test_a_date_that_some_months_lack_gets_a_warning_in_words(times):
    (warning,) = parse_schedule(f"every month on the 31st at {times}", "UTC").warnings()
    assert 'write "the last day"' in warning


def test_any_damage_to_words_gives_a_value_or_our_error():
    rng, accepted = random.Random(5), 0
    for _ in range(600):
        text = rng.choice(list(AS_CRON))
        at = rng.randint(0, len(text))
        damaged = text[:at] + rng.choice(PIECES) + text[at + rng.randint(0, 2) :]
        accepted += check_parsers(damaged) is not None
    assert accepted > 10


@pytest.mark.parametrize(
    ("schedule", "zone", "words"),
    [
        ("0 9 * * mon-fri", None, "At 09:00 on Monday to Friday"),
        ("every day at 9:15 and 17:45", "UTC", "At 09:15 and 17:45 every day (UTC)"),
        ("TZ=Asia/Tokyo @daily", None, "At 00:00 every day (Asia/Tokyo)"),
        (timedelta(minutes=5), "Asia/Tokyo", "Every 5 minutes"),
        (utc("2027-01-31"), "Asia/Tokyo", "Once, on 31 January 2027 at 00:00 UTC"),
        ("after extract", "Asia/Tokyo", 'After each success of "extract"'),
    ],
)
def test_describe_names_a_zone_that_is_given_and_matters(schedule, zone, words):
    assert describe(schedule, zone) == words


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("JST", "Asia/Tokyo"),
        ("PST", "America/Los_Angeles"),
        ("CEST", "Europe/Berlin"),
        ("Beijing", "Asia/Shanghai"),
        ("Osaka", "Asia/Tokyo"),
        ("India", "Asia/Kolkata"),
        ("Mars", None),
        ("XST", None),
    ],
)
def test_a_city_country_or_abbreviation_gets_the_right_zone_or_no_guess(name, first):
    with pytest.raises(ScheduleError) as refusal:
        parse_zone(name)
    if first:
        assert re.findall('"(.*?)"', str(refusal.value))[:2] == [name, first]
    assert ("use an IANA name" in str(refusal.value)) == (first is None)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("every business day at 9:00", "give the entry a calendar"),
        ("working days at 9:00", "give the entry a calendar"),
        ("last business day of the month", "give the entry a calendar"),
        ("never", 'did you mean "manual"'),
    ],
)
def test_what_words_cannot_say_is_pointed_elsewhere(text, advice):
    with pytest.raises(ScheduleError, match=advice):
        parse_schedule(text, "UTC")
