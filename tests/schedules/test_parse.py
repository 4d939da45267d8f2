import random
import re
from datetime import datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from django_periodic.errors import ScheduleError
from django_periodic.schedules import (
    celery_crontab_text,
    format_duration,
    parse_duration,
    parse_schedule,
    parse_zone,
)
from tests.schedules.instants import utc
from tests.schedules.test_wording import DESCRIPTIONS

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
PIECES = [*"*/,-+#?LW:;=.0179 \n\0\ud800²٣İß", "", "", "60", "9" * 40, "e9", "nan", "sun", "TZ="]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "not NoneType"),
        ([], "not list"),
        ("  ", "empty"),
        ("* * * * *\0", r"\x00"),
        ("0," * 500 + "0 * * * *", "limit is 1,000"),
        ("*/90 * * * *", '"every 90m"'),
        ("0 */36 * * *", '"every 36h"'),
        ("0 24 * * *", "midnight is 0"),
        ("*/10 * * * * *", '"every 10s"'),
        ("0 0 0 * * * 2027", "7 fields"),
        ("0 0 * *", "4 of cron's five"),
        ("R * * * *", "jitter"),
        ("@reboot", "not periodic"),
        ("@dayly", '"@daily"'),
        ("0 0 * * mondy", '"monday"'),
        ("0 0 * * 1#6", "1 to 5"),
        ("0 0 30 2 *", "never fires"),
        ("0 0 1 * +1#2", "never fires"),
        ("5m", '"every 5m"'),
        ("sunst 1 2", '"sunset 1 2"'),
        ("sunset 91 0", "latitude"),
        ("sunset nan 0", "latitude"),
        ("every 99ms", "100ms"),
        ("every month", "no fixed length"),
        ("at 2027-02-30 09:00", "not a date"),
        ("at 0001-01-01 00:00+05:00", "years 1 to 9999"),
        ("TZ=Mars/Base @daily", "unknown time zone"),
        ("RRULE:FREQ=HOURLY", "daily or slower"),
        ("RRULE:FREQ=WEEKLY", "needs a start"),
        ("RRULE:FREQ=DAILY;COUNT=3", "needs a start"),
        ("RRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=MO", "needs a start"),
        ("RRULE:FREQ=DAILY;INTERVAL=0", "INTERVAL"),
        ("RRULE:FREQ=DAILY;BYHOURS=1", "did you mean BYHOUR"),
        ("RRULE:FREQ=DAILY\nEXDATE:20270101", "one RRULE"),
        ("RRULE:FREQ=WEEKLY;BYDAY=2MO", "FREQ=MONTHLY"),
        ("RRULE:FREQ=DAILY;BYMONTH=2;BYMONTHDAY=30", "never fires"),
        ("RRULE:FREQ=DAILY;BYHOUR=1;BYSETPOS=2", "never fires"),
        ("DTSTART:20270104 RRULE:FREQ=DAILY;UNTIL=20260101", "never fires"),
        ("DTSTART:20270104 RRULE:FREQ=DAILY;INTERVAL=7;BYDAY=TU", "too much work"),
    ],
    ids=lambda value: repr(value)[:50],
)
def test_a_bad_schedule_is_refused_with_its_cause(text, words):
    with pytest.raises(ScheduleError, match=re.escape(words)):
        parse_schedule(text, "UTC")


@pytest.mark.parametrize("start", [datetime(2027, 1, 1), "2027-01-01"])
def test_a_start_must_be_an_aware_datetime(start):
    with pytest.raises(ScheduleError, match="with a time zone"):
        parse_schedule("@daily", "UTC", start)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("europe/berlin", 'did you mean "Europe/Berlin"'),
        ("Europe/Berln", 'did you mean "Europe/Berlin"'),
        ("New York", 'did you mean "America/New_York"'),
        ("utc", 'did you mean "UTC"'),
        ("GMT+2", "IANA"),
        ("Europe", "unknown"),
        ("America/Argentina", "unknown"),
        ("Europe/BERLIN", 'did you mean "Europe/Berlin"'),
        ("localtime", "unknown"),
        ("../UTC", "unknown"),
        ("", "unknown"),
        ("\0" * 5000, "unknown"),
        ([], "not list"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_zone_is_refused_with_the_nearest_name(name, words):
    with pytest.raises(ScheduleError, match=words):
        parse_zone(name)
    with pytest.raises(ScheduleError, match=words):
        parse_schedule("@daily", name)


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("90s", 90),
        ("1h30m", 5400),
        ("2 Days", 172_800),
        ("1 hour, and 30 minutes", 5400),
        ("1.5h", 5400),
        ("250ms", 0.25),
        (" 2.5 ", 2.5),
        (0, 0),
        (0.1, 0.1),
        (timedelta(minutes=1), 60),
    ],
)
def test_durations_are_read_in_every_form(value, seconds):
    assert parse_duration(value) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    "value",
    [True, None, -1, "-5m", "", "5x", "1h30", "nan", "1e3", "999999d", timedelta.max, b"5s"],
)
def test_a_bad_duration_is_refused(value):
    with pytest.raises(ScheduleError):
        parse_duration(value)


def test_numbers_that_are_no_length_of_time_are_refused():
    for value in (float("nan"), float("inf"), 1e308, 10**5000, "9" * 5000):
        with pytest.raises(ScheduleError):
            parse_duration(value)


def test_durations_are_written_compactly():
    found = [format_duration(timedelta(seconds=n)) for n in (5400, 0.25, 0, 90_000)]
    assert found == ["1h30m", "250ms", "0s", "1d1h"]


@seeded
@given(st.timedeltas(timedelta(), timedelta(days=36_525)))
def test_a_written_duration_reads_back_exactly(value):
    assert parse_duration(format_duration(value)) == value


def outcome(parse, *args):
    """Return the value, or None after an error of ours that is safe to store and show."""
    try:
        return parse(*args)
    except ScheduleError as error:
        message = str(error)
    assert message.isprintable()
    assert len(message) < 1500
    return None


def check_parsers(text):
    duration = outcome(parse_duration, text)
    assert duration is None or duration >= timedelta()
    outcome(celery_crontab_text, text, "*", "*", "*", "*")
    schedule = outcome(parse_schedule, text, "Europe/Berlin")
    if schedule:
        after = utc("2027-01-01")
        found = schedule.next_after(after)
        assert found is None or found > after
        assert all([schedule.describe(), *schedule.warnings()])
    return schedule


@seeded
@given(st.sampled_from(["", "every ", "at ", "RRULE:", "sunset ", "* * * * "]), st.text())
def test_any_text_gives_a_value_or_our_error(prefix, text):
    check_parsers(prefix + text)


def test_any_damage_to_valid_text_gives_a_value_or_our_error():
    rng, accepted = random.Random(3), 0
    for _ in range(3000):
        text = rng.choice([*DESCRIPTIONS, "1h30m", "2.5 days", "1-5/2,*/7"])
        for _ in range(rng.randint(1, 2)):
            at = rng.randint(0, len(text))
            text = (
                text[:at]
                + rng.choice(rng.choice([PIECES, "0123456789"]))
                + text[at + rng.randint(0, 2) :]
            )
        accepted += check_parsers(text) is not None
    assert accepted > 150
