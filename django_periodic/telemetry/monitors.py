"""Describes an entry as a Sentry monitor."""

import hashlib
import math
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from django.utils.text import slugify

from django_periodic.core.policies import Policy
from django_periodic.core.times import default_timezone
from django_periodic.schedules import Cron, Interval, Schedule, parse_schedule
from django_periodic.schedules.cron_rule import CronRule, Field

_LONGEST_SLUG = 50
_MINUTE = timedelta(minutes=1)
_TERM = re.compile(r"(\d+|[a-z]{3})(?:-(\d+|[a-z]{3})(?:/\d+)?)?")
_NAMES = [
    "sun",
    "mon",
    "tue",
    "wed",
    "thu",
    "fri",
    "sat",
    "jan",
    "feb",
    "mar",
    "apr",
    "may",
    "jun",
    "jul",
    "aug",
    "sep",
    "oct",
    "nov",
    "dec",
]


def monitor_of(fields: Mapping[str, Any], policy: Policy) -> dict[str, Any]:
    """Return the monitor's slug, and its configuration if Sentry can follow the schedule."""
    zone = fields["timezone"] or default_timezone()
    config = _timing(parse_schedule(fields["schedule"], zone, fields["starts_at"]))
    if fields["ends_at"] or fields["calendar"]:
        config = None  # Sentry would report a miss after the end, or on each day off
    if config:
        config["checkin_margin"] = 1 + math.ceil((policy.jitter or timedelta()) / _MINUTE)
        if limit := policy.timeout or policy.stuck_after:
            config["max_runtime"] = 1 + math.ceil(limit / _MINUTE)
    return {"slug": _slug(fields["name"]), "config": config}


def _slug(name: str) -> str:
    """Return a slug that Sentry takes. One that has lost part of the name ends in its digest."""
    slug = slugify(re.sub(r"[.:/]", "-", name))
    if name.isascii() and len(slug) <= _LONGEST_SLUG and re.search("[a-z]", slug):
        return slug
    digest = hashlib.blake2b(name.encode(), digest_size=4).hexdigest()
    return f"{slug[: _LONGEST_SLUG - 9].strip('-') or 'entry'}-{digest}"


def _timing(schedule: Schedule) -> dict[str, Any] | None:
    if isinstance(schedule, Interval) and not schedule.every % _MINUTE:
        # Our intervals count elapsed time, which Sentry does only in a zone without clock changes.
        interval = {"type": "interval", "value": schedule.every // _MINUTE, "unit": "minute"}
        return {"schedule": interval, "timezone": "UTC"}
    if isinstance(schedule, Cron) and (expression := _plain_cron(schedule.rule)):
        return {"schedule": {"type": "crontab", "value": expression}, "timezone": schedule.zone.key}
    return None


def _plain_cron(rule: CronRule) -> str | None:
    """Return the rule in Debian's plain cron, unless it uses one of our extensions."""
    must_match_both = not (rule.either_day or rule.day.starred or rule.weekday.starred)
    if rule.last_day or rule.nearest_weekdays or rule.nth_weekdays or must_match_both:
        return None
    fields = [_plain_field(f) for f in (rule.minute, rule.hour, rule.day, rule.month, rule.weekday)]
    return " ".join(fields) if all(fields) else None


def _plain_field(field: Field) -> str:
    """Return a field as it was written if every cron reads it alike, and otherwise as a list."""
    if field.starred:  # the star itself has a meaning, so no list can stand for it
        return field.text if re.fullmatch(r"\*(/\d+)?", field.text) else ""
    terms = [_TERM.fullmatch(term) for term in field.text.split(",")]
    if all(term and (not term[2] or _rises(term[1], term[2])) for term in terms):
        return field.text
    return ",".join(map(str, sorted(field.values)))


def _rises(low: str, high: str) -> bool:
    if low.isdecimal() and high.isdecimal():
        return int(low) < int(high) and high != "7"  # as a weekday, 7 is Sunday again
    return low in _NAMES and high in _NAMES and _NAMES.index(low) < _NAMES.index(high)
