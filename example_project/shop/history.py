"""Gives a new shop a day of history, by running its jobs on the real scheduler and a manual clock.

No run is written by hand, so every page of the admin agrees on what happened.
"""

import io
import logging
from contextlib import contextmanager, redirect_stdout
from datetime import timedelta

from django.conf import settings
from django.core.management import call_command
from django.db import transaction
from django.test import override_settings
from django.utils import timezone

from django_periodic.models import Entry
from django_periodic.testing import ManualScheduler

HOUR = timedelta(hours=1)
#: On their own schedules these entries would make about 35,000 runs, with the receipts.
SLOWER_SCHEDULES = {
    "simulate customers": "15 * * * *",
    "ship paid orders": "30 */2 * * *",
    "cancel unpaid orders": "45 */4 * * *",
    "top up empty shelves": "45 1-23/4 * * *",
    "rebuild recommendations": "45 2-23/4 * * *",
}
#: The manual clock jumps from one run to the next, which can be an hour later. With the usual
#: heartbeat each jump would be logged as an outage. The suppliers do not change during the day.
SLOWER_SETTINGS = {"HEARTBEAT": "1h", "DEAD_AFTER": "3h", "REFRESH_EVERY": "1d"}


@transaction.atomic  # so that Ctrl-C leaves an empty shop, and the next start tries again
def replay_last_day():
    """Seed the shop as of 24 hours ago, and run it until now, with an outage and a mistake."""
    now = timezone.now().replace(microsecond=0)
    with scheduler_from(now - 24 * HOUR) as scheduler:
        call_command("seed_shop")
        for entry in Entry.objects.filter(name__in=SLOWER_SCHEDULES):
            entry.schedule = SLOWER_SCHEDULES[entry.name]
            entry.save()
        advertisement = Entry.objects.create(
            name="advertise a tea",
            job="shop.jobs.advertise_product",
            kwargs={"product": "Sencha, 100 g"},
            schedule="every 4h",
            starts_at=now.replace(second=0) - 22 * HOUR,
        )
        scheduler.advance_to(now - 13 * HOUR)

    # No scheduler runs for four hours.

    with scheduler_from(now - 9 * HOUR) as scheduler:
        scheduler.advance_to(now - 7 * HOUR)
        advertisement.kwargs = {"product": "Earl Gray, 250 g"}  # the shop spells it "Grey"
        advertisement.save()
        scheduler.advance_to(now)

    for entry in Entry.objects.filter(name__in=SLOWER_SCHEDULES):
        entry.reset_to_code()


@contextmanager
def scheduler_from(start):
    """Start a scheduler at a time in the past. What its jobs print goes only to their runs."""
    logging.disable(logging.ERROR)
    try:
        with (
            override_settings(PERIODIC=settings.PERIODIC | SLOWER_SETTINGS),
            redirect_stdout(io.StringIO()),
            ManualScheduler(start, travel=True) as scheduler,
        ):
            yield scheduler
    finally:
        logging.disable(logging.NOTSET)
