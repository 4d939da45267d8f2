"""`periodic explain`, which says what became of an entry at one time."""

from argparse import ArgumentParser
from typing import Any

from django.utils import timezone

from django_periodic.core.schedulers import require_database_scheduler
from django_periodic.core.times import local_time
from django_periodic.explaining import explain
from django_periodic.explaining.past import present_timing
from django_periodic.management.subcommands import Subcommand, arguments
from django_periodic.management.subcommands.terminal import write_lines


class Explain(Subcommand):
    name = "explain"
    help = "Say whether an entry ran at a time, and if it did not, why."

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("name", metavar="NAME")
        parser.add_argument(
            "--at", metavar="TIME", help="In the entry's zone. Default: its last occurrence."
        )
        arguments.add_json_flag(parser)

    def handle(self, **options: Any) -> None:
        require_database_scheduler("Explanations")
        entry, at = arguments.require_entry(options["name"]), options["at"]
        zone = present_timing(entry).zone
        with timezone.override(zone):
            answer = explain(entry, None if at is None else arguments.read_time("--at", at, zone))
            if options["json"]:
                self.write_json({"entry": entry.name, **answer._asdict()})
            else:
                write_lines(
                    self.stdout, [f'"{entry.name}" at {local_time(answer.at)}:', answer.text]
                )
