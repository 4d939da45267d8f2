"""Run as a script: fills the real django-celery-beat's tables, and writes when it would fire."""

import json
import random
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import django

NOW = datetime(2027, 1, 4, tzinfo=UTC)
ZONES = ["UTC", "Asia/Kolkata", "Asia/Tokyo", "America/Sao_Paulo", "Europe/Berlin", "US/Pacific"]


def cron_field(rng, low, high, names=()):
    def number():
        return rng.choice(names) if names and rng.random() < 0.4 else rng.randint(low, high)

    def term():
        step = rng.randint(1, 7)
        return rng.choice(
            [f"{number()}", f"{number()}-{number()}", f"{number()}-{number()}/{step}", f"*/{step}"]
        )

    return "*" if rng.random() < 0.35 else ",".join(term() for _ in range(rng.randint(1, 2)))


def schedules(rng):
    from django_celery_beat import models

    for _ in range(300):
        crontab = models.CrontabSchedule.objects.create(
            minute=cron_field(rng, 0, 59),
            hour=cron_field(rng, 0, 23),
            day_of_month=cron_field(rng, 1, 28),
            month_of_year=cron_field(rng, 1, 12),
            day_of_week=cron_field(rng, 0, 6, ["sun", "mon", "friday", "sat"]),
            timezone=rng.choice(ZONES),
        )
        yield {"crontab": crontab}
    for period in ("days", "hours", "minutes"):
        interval = models.IntervalSchedule.objects.create(every=7, period=period)
        yield {"interval": interval, "last_run_at": NOW - timedelta(seconds=123.456)}
    place = {"latitude": 52.52, "longitude": 13.4}
    yield {"solar": models.SolarSchedule.objects.create(event="sunset", **place)}
    clocked = models.ClockedSchedule.objects.create(clocked_time=NOW + timedelta(days=3))
    yield {"clocked": clocked, "one_off": True}


def next_times(task):
    schedule, last, now, times = task.schedule, task.last_run_at or NOW, NOW, []
    for _ in range(1 if task.one_off or task.solar else 3):
        # In the crontab's zone, as its own `is_due` and `nowfun` have them.
        zone = task.crontab.timezone if task.crontab else UTC
        schedule.nowfun = lambda now=now, zone=zone: now.astimezone(zone)
        last = now = now + schedule.remaining_estimate(last.astimezone(zone))
        times.append(now.timestamp())
    return times


def main(folder):
    django.setup()
    from django.core.management import call_command
    from django.db import transaction
    from django_celery_beat.models import PeriodicTask

    call_command("migrate", "django_celery_beat", verbosity=0)
    with transaction.atomic():
        for number, columns in enumerate(schedules(random.Random(6))):
            PeriodicTask.objects.create(name=f"t{number}", task="shop.report", **columns)
    expected = {task.name: next_times(task) for task in PeriodicTask.objects.all()}
    (folder / "expected.json").write_text(json.dumps(expected))
    call_command("dumpdata", "django_celery_beat", output=str(folder / "dump.json"), verbosity=0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
