"""`periodic export`, which writes entries and their calendars as JSON."""

from argparse import ArgumentParser
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError

from django_periodic.importers.exports import export_parts
from django_periodic.importers.families import MEMBER_COLUMNS
from django_periodic.importers.streaming import read_snapshot, replace_file
from django_periodic.management.subcommands import Subcommand, arguments
from django_periodic.models import Calendar, Entry
from django_periodic.models.calendar import CALENDAR_FIELDS
from django_periodic.models.entry import EDITABLE_FIELDS
from django_periodic.models.routing import primary

Rows = Iterable[Mapping[str, Any]]


class Export(Subcommand):
    name = "export"
    help = 'Write entries and calendars as JSON, for version control or for "periodic import json".'

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("names", nargs="*", metavar="NAME", help="Default: all but retired.")
        parser.add_argument("-o", "--output", metavar="FILE", help="Default: standard output.")
        parser.add_argument("--json", action="store_true", help="The output is JSON either way.")

    def handle(self, **options: Any) -> None:
        rows = Entry.objects.using(primary()).values("pk", *EDITABLE_FIELDS, *MEMBER_COLUMNS)
        calendars = Calendar.objects.using(primary()).values(*CALENDAR_FIELDS)
        if names := options["names"]:
            named = list(rows.filter(name__in=names))
            if missing := set(names) - {row["name"] for row in named}:
                raise CommandError("\n".join(map(arguments.no_such_entry, sorted(missing))))
            used = {row["calendar"] for row in named}
            self._write(named, [row for row in calendars if row["name"] in used], options["output"])
        else:
            with closing(read_snapshot(rows.filter(retired=False))) as entries:
                self._write(entries, calendars, options["output"])

    def _write(self, entries: Rows, calendars: Rows, output: str | None) -> None:
        if output is None or output == "-":
            encoding = getattr(self.stdout, "encoding", None) or "utf-8"
            for part in export_parts(entries, calendars, encoding):
                self.stdout.write(part, ending="")
            return
        try:
            replace_file(Path(output), export_parts(entries, calendars, "utf-8"))
        except OSError as error:
            raise CommandError(f"Cannot write {output}: {error.strerror}.") from None
