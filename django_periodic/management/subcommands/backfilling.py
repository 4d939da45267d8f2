"""`periodic backfill`, which queues runs for an entry's past occurrences."""

from argparse import ArgumentParser
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import date, datetime, time
from typing import Any

from django.core.management.base import CommandError

from django_periodic import clock
from django_periodic.core.discovery import queue_of
from django_periodic.core.times import default_timezone, local_time
from django_periodic.core.validation import InvalidFieldsError, to_instant
from django_periodic.core.wording import counted, show
from django_periodic.engine.planning import JUST_BEFORE
from django_periodic.explaining.occurrences import DID_NOT_SUCCEED, History, Result, Results
from django_periodic.explaining.ranges import results_between, wait_for_other_backfills
from django_periodic.management.subcommands import Subcommand, arguments
from django_periodic.management.subcommands.running import missing_node_warning
from django_periodic.management.subcommands.terminal import write_lines
from django_periodic.models import Entry
from django_periodic.models.backfill import MOST_OCCURRENCES, backfill, past_occurrences
from django_periodic.models.routing import write_transaction
from django_periodic.schedules import parse_zone

_PROGRESS_EVERY = 1000
_SHOWN_AT_EACH_END = 25


class Backfill(Subcommand):
    name = "backfill"
    help = "Queue a run for each of an entry's past occurrences in a range, whether it ran or not."

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("name", metavar="NAME")
        parser.add_argument(
            "--from", dest="start", required=True, metavar="TIME", help="In the entry's zone."
        )
        parser.add_argument(
            "--to",
            dest="end",
            metavar="TIME",
            help="Included. A day alone is the midnight that begins it. Default: now.",
        )
        parser.add_argument(
            "--missing",
            action="store_true",
            help="Only those that are known not to have succeeded.",
        )
        parser.add_argument("--dry-run", action="store_true", help="Show them; queue nothing.")
        arguments.add_json_flag(parser)

    def handle(self, **options: Any) -> None:
        entry = arguments.require_entry(options["name"])
        zone = entry.timezone or default_timezone()
        start, end = _range(options["start"], options["end"], zone)
        is_exclusive = options["missing"] and not options["dry_run"]
        results: Results = {}
        with _after_other_backfills() if is_exclusive else nullcontext():
            with _naming_flags(options["start"], options["end"]):
                if options["missing"]:
                    results = results_between(entry, start, end, MOST_OCCURRENCES)
                    occurrences = [at for at in results if results[at] in DID_NOT_SUCCEED]
                else:
                    occurrences = past_occurrences(entry, start, end)
            if is_queued := bool(occurrences) and not options["dry_run"]:
                self._queue(entry, occurrences, options["verbosity"])

        if options["json"]:
            queued = len(occurrences) if is_queued else 0
            report = {"entry": entry.name, "queued": queued, "occurrences": occurrences}
            self.write_json(report | _results_as_json(results) if options["missing"] else report)
        else:
            write_lines(self.stdout, _report(entry, occurrences, results, zone, is_queued))
        warnings = [
            _unknown_warning(results, zone),
            _rest_of_day_warning(entry, options["end"], end, zone),
            is_queued and missing_node_warning(entry.job, queue_of(entry.job, entry.queue)),
        ]
        write_lines(self.stderr, (warning for warning in warnings if warning))

    def _queue(self, entry: Entry, occurrences: list[datetime], verbosity: int) -> None:
        done = 0
        for batch in backfill(entry, occurrences):
            done += len(batch)
            if verbosity and done % _PROGRESS_EVERY < len(batch):
                write_lines(self.stderr, [f"Stored {done:,} of {len(occurrences):,}"])


@contextmanager
def _after_other_backfills() -> Iterator[None]:
    with write_transaction():
        wait_for_other_backfills()
        yield


def _range(first: str, last: str | None, zone: str) -> tuple[datetime, datetime]:
    """Return the times in the texts of --from and --to. Errors name those flags."""
    start = arguments.read_time("--from", first, zone)
    end = clock.now() if last is None else arguments.read_time("--to", last, zone)
    if end < start and last is None:
        raise CommandError(
            f"--from is {show(first)}, which is in the future: it is now {local_time(end, zone)}."
        )
    if end < start:
        raise CommandError(f"--to is {show(last)}, which is before --from, {show(first)}.")
    return start, end


@contextmanager
def _naming_flags(first: str, last: str | None) -> Iterator[None]:
    try:
        yield
    except InvalidFieldsError as error:
        span = f"--from {show(first)}" + ("" if last is None else f" --to {show(last)}")
        raise CommandError(f"{span}: {' '.join(error.problems.values())}") from None


def _report(
    entry: Entry, occurrences: list[datetime], results: Results, zone: str, is_queued: bool
) -> Iterator[str]:
    if counts := Counter(results.values()):
        parts = ", ".join(f"{counts[each]:,} {each.label}" for each in Result if counts[each])
        yield f"{counted(len(results), 'occurrence', 'occurrences')}: {parts}."
    runs = f'{counted(len(occurrences), "run", "runs")} of "{entry.name}"'
    if is_queued:
        first, last = local_time(occurrences[0], zone), local_time(occurrences[-1], zone)
        yield f"Queued {runs}, for {first} to {last}."
    elif occurrences:
        yield from _sample(occurrences, zone)
        yield f"Dry run: would queue {runs}."
    else:
        yield "Nothing was queued." if results else "It has no past occurrence in that range."


def _unknown(results: Results) -> list[datetime]:
    return [at for at, result in results.items() if result == Result.UNKNOWN]


def _results_as_json(results: Results) -> dict[str, Any]:
    counts, unknown = Counter(results.values()), _unknown(results)
    return {
        "results": {result.value: counts[result] for result in Result},
        "unknown": {"from": unknown[0], "to": unknown[-1]} if unknown else None,
    }


def _unknown_warning(results: Results, zone: str) -> str:
    if not (unknown := _unknown(results)):
        return ""
    count = counted(len(unknown), "occurrence", "occurrences")
    span = " to ".join(local_time(at, zone) for at in sorted({unknown[0], unknown[-1]}))
    return (
        f"History no longer tells what became of {count} ({span}). "
        "--missing leaves out what is unknown; without it, all of a range runs."
    )


def _rest_of_day_warning(entry: Entry, last: str | None, end: datetime, zone: str) -> str:
    """Say so if --to is a day alone, and that day has past occurrences after its midnight."""
    try:
        day = date.fromisoformat(str(last).strip())
    except ValueError:
        return ""
    end_of_day = to_instant(datetime.combine(day, time.max.replace(fold=1), parse_zone(zone)))
    if not (
        later := History.of(entry).occurrences(end + JUST_BEFORE, end_of_day, MOST_OCCURRENCES)
    ):
        return ""
    count = counted(len(later), "later occurrence", "later occurrences")
    return (
        f"--to {day} means the midnight that begins that day, which leaves out "
        f"{'at least ' * (len(later) == MOST_OCCURRENCES)}{count}. "
        f'To include the day, write --to "{day} 23:59:59".'
    )


def _sample(occurrences: list[datetime], zone: str) -> list[str]:
    hidden = len(occurrences) - 2 * _SHOWN_AT_EACH_END
    if hidden <= 0:
        return [f"  {local_time(at, zone)}" for at in occurrences]
    first, last = occurrences[:_SHOWN_AT_EACH_END], occurrences[-_SHOWN_AT_EACH_END:]
    return [*_sample(first, zone), f"  ... {hidden:,} more ...", *_sample(last, zone)]
