"""Compares schedules under random calendars with a naive model that goes day by day."""

import random
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from django_periodic import ScheduleError
from django_periodic.schedules import parse_schedule
from django_periodic.schedules.calendars import on_working_days, parse_calendar

DAY, MINUTE = timedelta(days=1), timedelta(minutes=1)
WEEKDAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
#: Days on which the clocks change. In the last four zones they do so at or across midnight.
CHANGES = [
    ("UTC", date(2027, 1, 1)),
    ("Europe/Berlin", date(2027, 3, 28)),
    ("Europe/Berlin", date(2027, 10, 31)),
    ("Australia/Lord_Howe", date(2027, 10, 3)),
    ("America/Nuuk", date(2027, 3, 27)),
    ("America/Havana", date(2027, 11, 7)),
    ("America/Santiago", date(2027, 4, 3)),
    ("America/St_Johns", date(2010, 11, 7)),
]
WRITTEN = ["30 2 * * *", "0,30 0,2,23 * * sat,sun", "15 23 */3 * *", "RRULE:FREQ=DAILY;BYHOUR=2"]
FOLLOWING = ["*/30 0,2,23 * * sat,sun", "30 */2 * * fri,sun"]
ELAPSED = ["every 97m", "every 1d", "every 61h", "sunrise 52.52 13.40"]


def occurrences(schedule, start, end):
    found, instant = [], start - timedelta(microseconds=1)
    while (instant := schedule.next_after(instant)) and instant <= end:
        found.append(instant)
    return found


def instants_of(wall, zone, follows_clock):
    """Return when a local time fires, by the table in the page on schedules."""
    passes = sorted({wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)})
    shown = [at for at in passes if at.astimezone(zone).replace(tzinfo=None) == wall]
    if follows_clock or shown:
        return shown if follows_clock else shown[:1]
    return instants_of((wall + MINUTE).replace(second=0), zone, False)


def model(text, zone, starts_at, is_off, on_day_off, start, end):
    follows_clock = text in FOLLOWING
    if text in ELAPSED:
        own = occurrences(parse_schedule(text, zone.key, starts_at), start, end)
        written = [(at.astimezone(zone).replace(tzinfo=None), [at]) for at in own]
    else:  # in UTC, the instants are the times as they are written
        walls = [
            w.replace(tzinfo=None) for w in occurrences(parse_schedule(text, "UTC"), start, end)
        ]
        written = [(wall, instants_of(wall, zone, follows_clock)) for wall in walls]
    found = set()
    for wall, own in written:
        if starts_at and max(own or instants_of(wall, zone, False)) < starts_at:
            continue
        if not is_off(wall.date()):
            found.update(own)
        elif on_day_off != "skip":
            while is_off(wall.date()):
                wall += DAY if on_day_off == "next" else -DAY
            found.update(instants_of(wall, zone, follows_clock))
    return sorted(at for at in found if not starts_at or at >= starts_at)


def check(seed):
    rng = random.Random(seed)
    name, change = rng.choice(CHANGES)
    text, zone = rng.choice(WRITTEN + FOLLOWING + ELAPSED), ZoneInfo(name)
    on_day_off = rng.choice(["skip", "next", "previous"])
    weekend = rng.sample(range(7), rng.randint(0, 4))
    listed = rng.sample([change + DAY * n for n in range(-5, 6)], 5)
    off, working = listed[:3], listed[3:]
    middle = datetime.combine(change, time(), UTC)
    starts_at = rng.choice([None, middle + MINUTE * 30 * rng.randint(-100, 60)])
    if starts_at and text.startswith("RRULE"):
        text += ";BYMINUTE=0"

    def is_off(day):
        return day in off or (day.weekday() in weekend and day not in working)

    days = parse_calendar(
        "test",
        weekend=",".join(WEEKDAYS[day] for day in weekend) or "none",
        days_off="\n".join(map(str, off)),
        working_days="\n".join(map(str, working)),
    )
    start, end = middle - 5 * DAY, middle + 5 * DAY
    expected = model(text, zone, starts_at, is_off, on_day_off, start - 16 * DAY, end + 16 * DAY)
    expected = [at for at in expected if start <= at <= end]
    try:
        schedule = on_working_days(parse_schedule(text, name, starts_at), days, on_day_off)
    except ScheduleError:
        assert not expected or change.year < 2026, seed
        return
    assert occurrences(schedule, start, end) == expected, seed
    assert schedule.latest(start, end, 10_000) == expected, seed
    for _ in range(5):
        at, count = middle + MINUTE * 15 * rng.randint(-100, 200), rng.randint(1, 4)
        assert schedule.latest(start, at, count) == [i for i in expected if i <= at][-count:], seed
        if later := [instant for instant in expected if instant > at]:
            assert schedule.next_after(at) == later[0], seed


@pytest.mark.parametrize(
    "seeds", [range(60), pytest.param(range(60, 3000), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_both_searches_agree_with_the_model(seeds):
    for seed in seeds:
        check(seed)
