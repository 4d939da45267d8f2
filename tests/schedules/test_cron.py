import csv
import random
from calendar import monthrange
from datetime import date, timedelta
from itertools import islice
from pathlib import Path

import pytest
from cronsim import CronSim, CronSimError

from django_periodic.errors import ScheduleError
from django_periodic.schedules import parse_schedule
from tests.schedules.instants import following, upcoming, utc, utcs

with Path(__file__).with_name("cron.tsv").open() as file:
    CASES = list(csv.reader(file, delimiter="\t"))[1:]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[-1])
def test_the_table_of_cases_holds(case):
    text, zone, after, expected, _ = case
    if expected == "refused":
        with pytest.raises(ScheduleError):
            parse_schedule(text, zone)
    else:
        assert upcoming(text, zone, after) == utcs(expected)


def random_field(rng, low, high, special=()):
    def term():
        a, b = sorted(rng.choices(range(low, high + 1), k=2))
        step = rng.randint(1, high)
        return rng.choice([f"{a}", f"{a}-{b}", f"{a}-{b}/{step}", f"*/{step}", f"{a}/{step}"])

    return rng.choice(["*", "*", term(), term(), f"{term()},{term()}", *special])


def test_random_expressions_agree_with_cronsim():
    rng = random.Random(1)
    compared = 0
    for _ in range(1000):
        weekday = rng.randint(0, 7)
        fields = [
            random_field(rng, 0, 59),
            random_field(rng, 0, 23),
            random_field(rng, 1, 31, [rng.choice(["L", "LW", "L,15"])]),
            random_field(rng, 1, 12),
            random_field(rng, 0, 7, [f"{weekday}L", f"{weekday}#{rng.randint(1, 5)}"]),
        ]
        text, after = " ".join(fields), utc("2020-01-01") + timedelta(seconds=rng.randrange(10**9))
        try:
            expected = list(islice(CronSim(text, after), 4))
        except CronSimError:
            continue  # it refuses 30 February even where the weekday could match instead
        if expected:
            assert following(parse_schedule(text, "UTC"), after, len(expected)) == expected, text
            compared += 1
        else:
            with pytest.raises(ScheduleError, match="never fires"):
                parse_schedule(text, "UTC")
    assert compared > 900


@pytest.mark.parametrize("sunday", ["7", "0", "sun", "sunday", "SUN", "7-7", "sun-sun"])
def test_every_spelling_of_sunday_means_sunday(sunday):
    assert upcoming(f"0 9 * * {sunday}", count=2) == utcs("2027-01-03T09:00 2027-01-10T09:00")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0 0 15W * *", "2027-04-15 2027-05-14 2027-06-15 2027-07-15 2027-08-16"),
        ("0 0 1W * *", "2027-05-03 2027-06-01"),
        ("0 0 * * fri-mon", "2027-04-02 2027-04-03 2027-04-04 2027-04-05 2027-04-09"),
        ("0 0 ? jan-jan fri#1", "2028-01-07 2029-01-05"),
        ("0 0 * * friL,mon#1", "2027-04-05 2027-04-30 2027-05-03"),
        ("0 0 29 2 +mon", "2044-02-29 2072-02-29 2112-02-29"),
        ("0 0 30 2 mon", "2028-02-07"),
        ("CRON_TZ=Asia/Tokyo @daily", "2027-04-01T15:00"),
        ("tz='Asia/Tokyo' 0 0 * * *", "2027-04-01T15:00"),
    ],
)
def test_extended_syntax_picks_the_right_days(text, expected):
    assert upcoming(text, after="2027-04-01", count=len(utcs(expected))) == utcs(expected)


def test_a_zone_prefix_is_the_effective_zone():
    assert parse_schedule("CRON_TZ=Asia/Tokyo @daily", "UTC").zone.key == "Asia/Tokyo"


@pytest.mark.parametrize("day", [1, 15, 29, 30, 31])
def test_the_nearest_weekday_stays_within_its_month(day):
    found = upcoming(f"0 0 {day}W * *", after="2026-12-31T12:00", count=48)
    for index, at in enumerate(found):
        year, month = 2027 + index // 12, index % 12 + 1
        length = monthrange(year, month)[1]
        weekdays = [n for n in range(1, length + 1) if date(year, month, n).weekday() < 5]
        assert at.date() == date(year, month, min(weekdays, key=lambda n: abs(n - day)))
