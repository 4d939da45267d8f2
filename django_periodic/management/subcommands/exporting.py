"""`periodic export`, which writes entries as JSON."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError

from django_periodic.importers.exports import export_text
from django_periodic.management.subcommands import Subcommand, arguments
from django_periodic.models import Entry
from django_periodic.models.entry import EDITABLE_FIELDS
from django_periodic.models.routing import primary


class Export(Subcommand):
    name = "export"
    help = 'Write entries as JSON, for version control or for "periodic import json".'

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("names", nargs="*", metavar="NAME", help="Default: all but retired.")
        parser.add_argument("-o", "--output", metavar="FILE", help="Default: standard output.")
        parser.add_argument("--json", action="store_true", help="The output is JSON either way.")

    def handle(self, **options: Any) -> None:
        rows = Entry.objects.using(primary()).values(*EDITABLE_FIELDS)
        names = options["names"]
        chosen = list(rows.filter(name__in=names) if names else rows.filter(retired=False))
        if missing := set(names) - {row["name"] for row in chosen}:
            raise CommandError("\n".join(map(arguments.no_such_entry, sorted(missing))))
        if options["output"] in (None, "-"):
            self.stdout.write(
                export_text(chosen, getattr(self.stdout, "encoding", None) or "utf-8")
            )
            return
        text = export_text(chosen, "utf-8")
        try:
            Path(options["output"]).write_text(text, encoding="utf-8", newline="\n")
        except OSError as error:
            raise CommandError(f"Cannot write {options['output']}: {error.strerror}.") from None
