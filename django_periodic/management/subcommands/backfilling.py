"""`periodic backfill`, which queues runs for an entry's past occurrences."""

from argparse import ArgumentParser
from datetime import datetime
from typing import Any

from django.core.management.base import CommandError

from django_periodic import clock
from django_periodic.core.times import default_timezone, local_time
from django_periodic.core.validation import InvalidFieldsError
from django_periodic.core.wording import counted, show
from django_periodic.management.subcommands import Subcommand, arguments
from django_periodic.management.subcommands.running import missing_node_warning
from django_periodic.management.subcommands.terminal import write_lines
from django_periodic.models import Entry
from django_periodic.models.backfill import backfill, past_occurrences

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
        parser.add_argument("--to", dest="end", metavar="TIME", help="Included. Default: now.")
        parser.add_argument("--dry-run", action="store_true", help="Show them; queue nothing.")
        arguments.add_json_flag(parser)

    def handle(self, **options: Any) -> None:
        entry = arguments.require_entry(options["name"])
        zone = entry.timezone or default_timezone()
        occurrences = _occurrences(entry, options["start"], options["end"], zone)
        is_queued = bool(occurrences) and not options["dry_run"]
        if is_queued:
            self._queue(entry, occurrences, options["verbosity"])

        runs = f'{counted(len(occurrences), "run", "runs")} of "{entry.name}"'
        if options["json"]:
            queued = len(occurrences) if is_queued else 0
            self.write_json({"entry": entry.name, "queued": queued, "occurrences": occurrences})
        elif is_queued:
            first, last = local_time(occurrences[0], zone), local_time(occurrences[-1], zone)
            write_lines(self.stdout, [f"Queued {runs}, for {first} to {last}."])
        elif occurrences:
            write_lines(self.stdout, [*_sample(occurrences, zone), f"Dry run: would queue {runs}."])
        else:
            self.stdout.write("It has no past occurrence in that range.")
        if is_queued and (warning := missing_node_warning(entry.job)):
            write_lines(self.stderr, [warning])

    def _queue(self, entry: Entry, occurrences: list[datetime], verbosity: int) -> None:
        done = 0
        for batch in backfill(entry, occurrences):
            done += len(batch)
            if verbosity and done % _PROGRESS_EVERY < len(batch):
                write_lines(self.stderr, [f"Stored {done:,} of {len(occurrences):,}"])


def _occurrences(entry: Entry, first: str, last: str | None, zone: str) -> list[datetime]:
    """Return the occurrences between the texts of --from and --to. Errors name those flags."""
    start = arguments.read_time("--from", first, zone)
    end = clock.now() if last is None else arguments.read_time("--to", last, zone)
    if end < start and last is None:
        raise CommandError(
            f"--from is {show(first)}, which is in the future: it is now {local_time(end, zone)}."
        )
    if end < start:
        raise CommandError(f"--to is {show(last)}, which is before --from, {show(first)}.")
    try:
        return past_occurrences(entry, start, end)
    except InvalidFieldsError as error:
        span = f"--from {show(first)}" + ("" if last is None else f" --to {show(last)}")
        raise CommandError(f"{span}: {' '.join(error.problems.values())}") from None


def _sample(occurrences: list[datetime], zone: str) -> list[str]:
    hidden = len(occurrences) - 2 * _SHOWN_AT_EACH_END
    if hidden <= 0:
        return [f"  {local_time(at, zone)}" for at in occurrences]
    first, last = occurrences[:_SHOWN_AT_EACH_END], occurrences[-_SHOWN_AT_EACH_END:]
    return [*_sample(first, zone), f"  ... {hidden:,} more ...", *_sample(last, zone)]
