"""Fills a database with every kind of row that a project in use has."""

import io
from datetime import UTC, datetime, timedelta

from django.core.management import call_command

from django_periodic.models import Entry, Run
from django_periodic.testing import ManualScheduler

from . import jobs

DAY = timedelta(days=1)
_SCHEDULES = {
    "cron": "30 2 * * mon-fri",
    "interval": "every 1h30m",
    "rrule": "RRULE:FREQ=MONTHLY;BYDAY=-1FR;BYHOUR=17",
    "solar": "sunset 52.52 13.40",
}


def fill():
    """Play the last 60 hours. Afterwards only the backfill is due, for the next 12 hours.

    The settings must declare the entries "declared" and "retired".
    """
    now = datetime.now(UTC).replace(microsecond=0)
    began = now - 2.5 * DAY
    with ManualScheduler(began) as scheduler:
        _add_idle_entries(now + 30 * DAY)
        _add_daily_entries(began + timedelta(seconds=1))
        jobs.add.enqueue(20, b=22)
        jobs.note.using(countdown="1h").enqueue("revoked").revoke()
        scheduler.advance("1h")
        Entry.objects.get(name="paused").pause(reason="stocktaking", until=now + 9 * DAY)
        Entry.objects.filter(name="broken").update(schedule="every blue moon")
        scheduler.skip("2 days")  # leaves records of missed occurrences
        scheduler.advance_to(now - timedelta(minutes=1))
        _add_waiting_runs(scheduler, now)
        _add_backfill(began)


def retire_undeclared():
    """A scheduler does so when it starts. It is never ticked here, so it runs nothing."""
    with ManualScheduler():
        pass


def _add_idle_entries(starts_at):
    for name, schedule in _SCHEDULES.items():
        Entry.objects.create(
            name=name, job="note", schedule=schedule, timezone="Europe/Berlin", starts_at=starts_at
        )
    Entry.objects.create(name="one-off", job="note", schedule=f"at {starts_at:%Y-%m-%d %H:%M}")
    Entry.objects.create(
        name="every field \N{SNOWMAN}",
        job="note",
        schedule="0 9 * * *",
        timezone="Asia/Tokyo",
        args=[1, 2.5, None, "\N{PILE OF POO}", ["it's", '"quoted" \\']],
        kwargs={"nested": {"flag": True}},
        description="Two\nlines",
        starts_at=starts_at,
        ends_at=starts_at + 365 * DAY,
        catch_up="none",
        overlap="replace",
        expires="10m",
        jitter="90s",
        timeout="1h30m",
        retries=4,
        retry_delay="1500ms",
        priority=7,
        backend="process",
        pause_after_failures=3,
    )
    Entry.objects.create(
        name="with options",
        job="note",
        schedule="@daily",
        starts_at=starts_at,
        backend="celery",
        options={"queue": "reports", "headers": {"tenant": "7"}},
    )
    declared = Entry.objects.get(name="declared")
    declared.args = ["overridden"]
    declared.save()


def _add_daily_entries(starts_at):
    for name, fields in {
        "succeeding": {"job": "add", "args": [1], "kwargs": {"b": 2}},
        "failing": {"job": "fail_until", "args": [9], "retries": 1},
        "paused": {"job": "note"},
        "broken": {"job": "note"},
        "manual": {"job": "note", "args": ["by hand"]},
        "backfilled": {"job": "hold", "args": ["again"]},
    }.items():
        Entry.objects.create(name=name, schedule="every 1d", starts_at=starts_at, **fields)


def _add_waiting_runs(scheduler, now):
    Entry.objects.create(
        name="retrying",
        job="fail_until",
        args=[2],
        schedule=f"at {(scheduler.now + timedelta(seconds=1)).isoformat()}",
        retries=1,
        retry_delay="1d",
    )
    jobs.five_a_second.enqueue(0)
    jobs.one_a_day.enqueue(1)  # takes the day's token
    jobs.one_a_day.enqueue(2)
    scheduler.advance_to(now)

    jobs.note.using(eta=now + DAY, expires="1h", priority=3).enqueue("tomorrow", to=["a", "b"])
    jobs.add.using(eta=now + DAY, backend="process").enqueue(3, b=4)
    jobs.note.using(eta=now + 365 * DAY).enqueue("next year")
    for number in (1, 2, 3):
        jobs.five_a_second.using(eta=now + DAY).enqueue(number)
    # A manual run is due at once, so it is put off to keep it waiting.
    manual = Entry.objects.get(name="manual").run_now()
    Run.objects.filter(pk=manual.pk).update(due_at=now + DAY)


def _add_backfill(since):
    arguments = ("backfill", "backfilled", "--from", since.isoformat())
    call_command("periodic", *arguments, stdout=io.StringIO())
