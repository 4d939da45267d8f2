"""`periodic next`, which explains a schedule and shows its next times."""

from argparse import ArgumentParser
from collections.abc import Iterator
from datetime import datetime
from itertools import islice, takewhile
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import CommandError
from django.db import Error

from django_periodic import clock
from django_periodic.core.policies import OnDayOff
from django_periodic.core.times import default_timezone, local_time
from django_periodic.core.wording import sentences, show
from django_periodic.engine.planning import JUST_BEFORE
from django_periodic.errors import ScheduleError
from django_periodic.management.subcommands import Subcommand, arguments
from django_periodic.management.subcommands.terminal import write_lines
from django_periodic.models import Entry
from django_periodic.models.calendar import schedule_of_entry
from django_periodic.models.chains import ancestors_of
from django_periodic.preview import with_calendar
from django_periodic.schedules import Manual, Schedule, parse_schedule, parse_zone
from django_periodic.schedules.days_off import left_out_note, move_note


class Next(Subcommand):
    name = "next"
    help = "Say what an entry's schedule, or a schedule text, means and when it fires next."

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("subject", metavar="NAME_OR_SCHEDULE", help='Such as "0 9 * * mon".')
        count = arguments.number_up_to(1000)
        parser.add_argument("-n", "--count", type=count, default=5, help="Default: 5.")
        parser.add_argument("--timezone", help="A schedule text's zone; default TIME_ZONE.")
        parser.add_argument("--calendar", help='For a schedule text: a name, or a code like "DE".')
        parser.add_argument("--on-day-off", choices=OnDayOff.values, help="Default: skip.")
        parser.add_argument("--after", metavar="TIME", help="Default: now.")
        arguments.add_json_flag(parser)

    def handle(self, **options: Any) -> None:
        entry, schedule = _resolve(options["subject"], options["timezone"])
        if entry and (options["calendar"] or options["on_day_off"]):
            raise CommandError("--calendar and --on-day-off are for a schedule text, not an entry.")
        schedule = with_calendar(schedule, options["calendar"], options["on_day_off"])
        zone, after = schedule.zone.key, options["after"]
        after = arguments.read_time("--after", after, zone) if after else clock.now()
        end = entry.ends_at if entry else None
        coming = takewhile(lambda at: not end or at <= end, _occurrences(schedule, after))
        times = list(islice(coming, options["count"]))
        warnings = [*schedule.warnings(), *(_caveats(entry) if entry else ())]
        if times and (left_out := left_out_note(schedule, after + JUST_BEFORE, times[-1])):
            warnings.insert(0, left_out)
        if options["json"]:
            self.write_json(
                {
                    "entry": entry and entry.name,
                    "schedule": entry.schedule if entry else options["subject"],
                    "timezone": zone,
                    "description": schedule.describe(),
                    "next_runs": times,
                    "warnings": warnings,
                }
            )
            return
        never = "It has no times of its own." if isinstance(schedule, Manual) else ""
        lines = [_line(schedule, at) for at in times] or [f"  {never or 'It does not fire again.'}"]
        write_lines(self.stdout, [f"{schedule.describe()} ({zone})", *lines, *warnings])


def _resolve(subject: str, zone: str | None) -> tuple[Entry | None, Schedule]:
    """Return the entry that `subject` names and its schedule, or else None and the parsed text.

    An entry's name is tried first. A schedule text works even without a database.
    """
    parse_zone(zone or default_timezone())
    try:
        entry = arguments.entry_named(subject)
    except (Error, ImproperlyConfigured) as failure:
        try:
            return None, parse_schedule(subject, zone or default_timezone())
        except ScheduleError as error:
            raise (error if _looks_like_a_schedule(subject) else failure) from None
    if entry and zone:
        raise CommandError("--timezone is for a schedule text; an entry has its own zone.")
    if entry:
        return entry, schedule_of_entry(entry)
    try:
        return None, parse_schedule(subject, zone or default_timezone())
    except ScheduleError as error:
        hint = arguments.advice_on_missing(subject)
        if hint or not _looks_like_a_schedule(subject):
            raise CommandError(
                f"No entry is named {show(subject)}, and it is not a schedule.{hint}"
            ) from error
        raise


def _looks_like_a_schedule(text: str) -> bool:
    return any(char in text for char in " @*=")


def _occurrences(schedule: Schedule, after: datetime) -> Iterator[datetime]:
    while following := schedule.next_after(after):
        yield (after := following)


def _line(schedule: Schedule, at: datetime) -> str:
    day = f"{at.astimezone(schedule.zone):%a}"
    note = sentences(move_note(schedule, at), schedule.clock_note(at))
    return f"  {day} {local_time(at, schedule.zone.key)}  {note}".rstrip()


def _caveats(entry: Entry) -> Iterator[str]:
    if entry.retired:
        yield "The entry is retired, so it will not run."
    elif not entry.enabled:
        yield "The entry is paused, so it will not run until it is resumed."
    if entry.error:
        yield f"The entry is broken: {entry.error}"
    if first := next(reversed(ancestors_of(entry.schedule)), None):
        due = f", which is next due at {local_time(first.next_run_at)}" if first.next_run_at else ""
        yield f'Its chain begins with "{first.name}"{due}.'
    if entry.delay_ms:
        yield f"Jitter starts each run {entry.delay_ms / 1000:g}s later."
