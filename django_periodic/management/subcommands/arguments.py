"""Parses the arguments of subcommands: entry names, numbers and times."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from django.core.management.base import CommandError

from django_periodic import clock
from django_periodic.core.declarations import validate_declarations
from django_periodic.core.payloads import storable_text
from django_periodic.core.times import default_timezone, local_time
from django_periodic.core.validation import MAX_NAME_LENGTH, to_instant
from django_periodic.core.wording import printable, show, suggest
from django_periodic.errors import PeriodicError, ScheduleError
from django_periodic.models import Entry
from django_periodic.models.members import all_families
from django_periodic.models.routing import primary
from django_periodic.schedules import parse_duration, parse_zone

MOST_ROWS = 100_000
#: A misspelt name is compared with this many on each side of it, not with a million.
_NEIGHBOURS = 1000


def add_json_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="Report as JSON.")


def number_up_to(most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and len(text) < 20 and 1 <= int(text) <= most):
            raise ArgumentTypeError(f"{show(text)} is not a whole number from 1 to {most:,}")
        return int(text)

    return parse


run_id = number_up_to(2**63 - 1)


def duration(text: str) -> timedelta:
    try:
        value = parse_duration(text)
    except ScheduleError as error:
        raise ArgumentTypeError(str(error)) from None
    if not timedelta() < value <= timedelta(days=36_500):
        raise ArgumentTypeError(f"{show(text)} must be longer than zero, and at most 100 years")
    return value


def read_time(flag: str, text: str, zone: str = "") -> datetime:
    """Parse an ISO 8601 time. Without an offset it is read in `zone`, or else in TIME_ZONE."""
    tzinfo = parse_zone(zone or default_timezone())
    try:
        value = datetime.fromisoformat(str(text).strip())
        if 1 < value.year < 9999:
            return to_instant(value if value.tzinfo else value.replace(tzinfo=tzinfo))
    except ValueError:
        pass
    raise CommandError(f'{flag} is {show(text)}: write a time such as "2027-01-31 09:00".')


def add_end_flags(parser: ArgumentParser, action: str) -> None:
    end = parser.add_mutually_exclusive_group()
    end.add_argument("--until", metavar="TIME", help=f"{action} by itself at this time.")
    end.add_argument("--for", dest="span", type=duration, metavar="DURATION", help="Such as 2h.")


def read_end(options: dict[str, Any]) -> datetime | None:
    """Return the time that `--until` or `--for` gives."""
    if options["until"] is None:
        return clock.now() + options["span"] if options["span"] else None
    if (until := read_time("--until", options["until"])) <= clock.now():
        raise CommandError(
            f"--until is {show(options['until'])}, which is in the past: "
            f"it is now {local_time(clock.now())}."
        )
    return until


def entry_named(name: str) -> Entry | None:
    return Entry.objects.using(primary()).filter(name=storable_text(name)).first()


def require_entry(name: str) -> Entry:
    if (entry := entry_named(name)) is None:
        raise CommandError(no_such_entry(name))
    return entry


def is_family(name: str) -> bool:
    return all_families().filter(name=storable_text(name)).exists()


def no_such_entry(name: str) -> str:
    return f"No entry is named {show(name)}.{advice_on_missing(name)}"


def advice_on_missing(name: str) -> str:
    """Return a sentence on what may be meant by a name that no stored entry has, or else ""."""
    if is_family(name):
        return printable(f' That is a family; "periodic list --family {name}" shows its members.')
    try:
        declared: dict[str, dict[str, Any]] = validate_declarations()[0]
    except (PeriodicError, ImportError):  # `manage.py check` tells of these
        declared = {}
    if name in declared:
        return " It is declared in code, and appears when runbeat first starts with that code."
    users = Entry.objects.using(primary()).filter(job=storable_text(name), retired=False)
    declared_users = (key for key, fields in declared.items() if fields["job"] == name)
    if user := users.values_list("name", flat=True).first() or min(declared_users, default=None):
        return printable(f' That is a job; the entry "{user}" uses it.')
    return suggest_entry(name) or printable(suggest(name, declared))


def suggest_entry(name: str) -> str:
    name = storable_text(name)[:MAX_NAME_LENGTH]
    names = Entry.objects.using(primary()).values_list("name", flat=True)
    after = names.filter(name__gte=name).order_by("name")[:_NEIGHBOURS]
    before = names.filter(name__lt=name).order_by("-name")[:_NEIGHBOURS]
    return printable(suggest(name, [*before, *after]))
