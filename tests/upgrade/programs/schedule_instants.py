"""Prints what many seeded schedules mean, one to a line, so that two releases can be compared."""

import random
import sys
from datetime import UTC, datetime, timedelta

from django_periodic.schedules import parse_schedule

ZONES = ["UTC", "Europe/Berlin", "America/New_York", "America/Santiago", "Australia/Lord_Howe"]
NEAR_CHANGES = [(2027, 3, 28), (2027, 10, 31), (2027, 3, 14), (2027, 11, 7), (2027, 4, 3)]
WEEKDAYS = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"]
rng = random.Random(1)


def some(make, most=3):
    return ",".join(str(make()) for _ in range(rng.randint(1, most)))


def cron_field(low, high, *special):
    def term():
        a, b, step = rng.randint(low, high), rng.randint(low, high), rng.randint(1, high)
        plain = [a, f"{a}-{b}", f"{a}-{a}", f"{a}-{b}/{step}", f"*/{step}", f"{a}/{step}", "*"]
        return rng.choice([*plain, *(form.format(a, rng.randint(1, 5)) for form in special)])

    return rng.choice(["*", term(), some(term)])


def cron():
    day, weekday = cron_field(1, 31, "L", "LW", "{}W"), cron_field(0, 7, "{}L", "{}#{}")
    hour = rng.choice([cron_field(0, 23), cron_field(0, 3)])
    return f"{cron_field(0, 59)} {hour} {day} {cron_field(1, 12)} {rng.choice('  +')}{weekday}"


def rrule():
    def signed(*likely):
        return lambda: rng.choice([1, -1]) * rng.choice(likely)

    frequency = rng.choice(["DAILY", "WEEKLY", "MONTHLY", "YEARLY", "YEARLY"])
    nth = (lambda: "") if frequency in ("DAILY", "WEEKLY") else signed(0, 1, 2, 5, 20, 53)
    parts = {
        "INTERVAL": rng.choice([2, 3, 7, 100]),
        "WKST": rng.choice(WEEKDAYS),
        "BYMONTH": some(lambda: rng.choice([1, 2, 3, 10, 12])),
        "BYDAY": some(lambda: f"{nth() or ''}{rng.choice(WEEKDAYS)}", 5),
        "BYMONTHDAY": some(signed(1, 2, 13, 28, 29, 31)),
        "BYSETPOS": some(signed(1, 2, 3)),
        "BYHOUR": some(lambda: rng.randint(0, 3)),
        "COUNT": rng.randint(1, 500),
    }
    if frequency == "YEARLY":
        parts |= {"BYWEEKNO": some(signed(1, 20, 52, 53)), "BYYEARDAY": some(signed(1, 60, 366))}
    chosen = ";".join(f"{name}={value}" for name, value in parts.items() if rng.random() < 0.3)
    return f"DTSTART:2026{rng.randint(1, 12):02}17T023000 RRULE:FREQ={frequency};{chosen}"


def meaning(text, zone, instant):
    try:
        schedule = parse_schedule(text, zone)
        found = schedule.latest(instant - timedelta(days=800), instant, 4)
        while len(found) < 9 and (instant := schedule.next_after(instant)):
            found.append(instant)
    except ValueError as error:
        return error
    instants = [(at.isoformat(), schedule.clock_note(at)) for at in found]
    return schedule.describe(), schedule.warnings(), instants


for number in range(int(sys.argv[1])):
    text, zone = cron() if number % 4 else rrule(), rng.choice(ZONES)
    start = datetime(*rng.choice(NEAR_CHANGES), tzinfo=UTC)
    print(text, zone, meaning(text, zone, start + timedelta(seconds=rng.randrange(60_000))))
