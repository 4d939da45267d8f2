"""Jobs that hang until a file appears, and a receiver that writes down each alert."""

import asyncio
import json
import time
from pathlib import Path

from django.dispatch import receiver

from django_periodic import job
from django_periodic.signals import alerts_raised


def wait_in_the_depths():
    while not Path("released").exists():
        time.sleep(0.02)


async def await_in_the_depths():
    while not Path("released").exists():
        await asyncio.sleep(0.02)


@job(name="hang")
def hang():
    wait_in_the_depths()


@job(name="hang_async")
async def hang_async():
    await await_in_the_depths()


@job(name="fail_until_released")
def fail_until_released():
    Path("released").read_text()


@receiver(alerts_raised)
def write_down(alerts, **kwargs):
    with Path("alerts.jsonl").open("a") as log:
        for alert in alerts:
            subject = alert.entry.name if alert.entry else alert.summary.split('"')[1]
            log.write(json.dumps([subject, alert.kind, alert.summary]) + "\n")
