import pytest

from django_periodic.schedules import parse_schedule

DESCRIPTIONS = {
    "* * * * *": "Every minute",
    "@hourly": "Every hour",
    "15 */2 * * *": "Every 2 hours at minute 15",
    "30 2 * * *": "At 02:30 every day",
    "0 9,17 * jan,jul 0,6": "At 09:00 and 17:00 on Saturday and Sunday, in January and July",
    "*/5 9-17 * * mon-fri": "Every 5 minutes from 09:00 to 17:55 on Monday to Friday",
    "*/25 * * * *": "At minutes 0, 25 and 50 of every hour",
    "0 18 LW * *": "At 18:00 on the last weekday of the month",
    "0 7 * * 5L": "At 07:00 on the last Friday of the month",
    "0 22 1-7 * sat": (
        "At 22:00 on the 1st to 7th of the month, and also on Saturday (either may match)"
    ),
    "0 22 1-7 * +sat": (
        "At 22:00 on the 1st to 7th of the month, but only on Saturday (both must match)"
    ),
    "0 0 */20 * 1": (
        "At 00:00 on the 1st and 21st of the month, but only on Monday (both must match)"
    ),
    "0 0 1-31 * mon": "At 00:00 every day",
    "every 10s": "Every 10 seconds",
    "every minute": "Every minute",
    "every 24h": "Every 24 hours of elapsed time",
    "every 90m": "Every 1 hour and 30 minutes of elapsed time",
    "at 2027-01-31 09:00": "Once, on 31 January 2027 at 09:00",
    "at 2027-01-31 09:00+01:00": "Once, on 31 January 2027 at 09:00 UTC+01:00",
    "RRULE:FREQ=MONTHLY;BYDAY=-1FR;BYHOUR=17": "Every month on the last Friday at 17:00",
    "DTSTART:20270104T090000 RRULE:FREQ=WEEKLY;INTERVAL=2;COUNT=3": (
        "Every 2 weeks on Monday at 09:00, from 4 January 2027, 3 times in all"
    ),
    "dusk_civil -33.87 151.21": "At civil dusk at 33.87°S, 151.21°E",
}


@pytest.mark.parametrize(("text", "description"), DESCRIPTIONS.items())
def test_a_schedule_reads_as_plain_english(text, description):
    assert parse_schedule(text, "Europe/Berlin").describe() == description


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("* 2 * * *", "60 times"),
        ("* */2 * * *", "60 times"),
        ("0 22 1-7 * sat", '"+sat"'),
        ("0 0 1-31 * mon", '"+mon"'),
        ("*/7 * * * *", '"every 7m"'),
        ("0 */5 * * *", '"every 5h"'),
        ("0 0 */2 * *", '"every 2d"'),
        ("0 0 31 * *", "February, April, June, September and November"),
        ("0 0 29 * *", "leap years"),
        ("every 24h", "elapsed time"),
        ("RRULE:FREQ=MONTHLY;BYMONTHDAY=31", "BYMONTHDAY=-1"),
        ("DTSTART:20270101T102345 RRULE:FREQ=DAILY;BYHOUR=9", "BYMINUTE"),
        ("sunrise 70 20", "no sunrise"),
    ],
)
def test_a_likely_slip_gets_a_warning(text, words):
    (warning,) = parse_schedule(text, "Europe/Berlin").warnings()
    assert words in warning


@pytest.mark.parametrize(
    "text",
    [
        "* * * * *",
        "* 9-17 * * *",
        "*/15 */6 * */3 *",
        "0 22 1-7 * +sat",
        "0 0 31 12 *",
        "0 0 L * *",
        "every 5m",
        "RRULE:FREQ=DAILY;BYHOUR=9",
        "sunset 52.52 13.40",
    ],
)
def test_an_ordinary_schedule_gets_none(text):
    assert parse_schedule(text, "Europe/Berlin").warnings() == []
