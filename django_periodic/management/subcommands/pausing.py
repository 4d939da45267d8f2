"""`periodic pause` and `periodic resume`, which stop and restart the scheduling of entries."""

from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError
from django.db.models import Q

from django_periodic.core.payloads import storable_text
from django_periodic.core.times import local_time
from django_periodic.core.wording import counted, show
from django_periodic.management.subcommands import Subcommand, arguments
from django_periodic.management.subcommands.terminal import write_lines
from django_periodic.models import Entry
from django_periodic.models.routing import primary


def _named(names: list[str]) -> Any:
    """Return the named entries, and the members of the named families.

    Raise if any name is unknown, so that a typo changes nothing.
    """
    families = [n for n in names if arguments.is_family(n) and not arguments.entry_named(n)]
    keys = [arguments.require_entry(name).pk for name in names if name not in families]
    is_member = Q(family__in=families, retired=False)
    return Entry.objects.using(primary()).filter(Q(pk__in=keys) | is_member)


class Pause(Subcommand):
    name = "pause"
    help = "Stop scheduling entries. Runs that have started go on."

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("names", nargs="+", metavar="NAME")
        parser.add_argument("--reason", default="", metavar="TEXT", help="Shown in the admin.")
        arguments.add_end_flags(parser, "Resume")
        arguments.add_json_flag(parser)

    def handle(self, **options: Any) -> None:
        entries, reason = _named(options["names"]), options["reason"]
        until, named = arguments.read_end(options), entries.count()
        count = entries.pause(reason=reason, until=until)
        if named == 1 and not count:  # named on its own, it takes the new reason and end
            entries.get().pause(reason=reason, until=until)
            count = 1
        if options["json"]:
            self.write_json({"paused": count, "already_paused": named - count, "until": until})
            return
        end = f" until {local_time(until)}" if until else ""
        self.stdout.write(f"Paused {counted(count, 'entry', 'entries')}{end}.")
        if left := named - count:
            were = counted(
                left, "was paused already, and keeps its", "were paused already, and keep their"
            )
            self.stdout.write(f"{were} own reason and end.")


class Resume(Subcommand):
    name = "resume"
    help = "Schedule paused entries again, from now. The time spent paused is not made up."

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("names", nargs="*", metavar="NAME")
        parser.add_argument("--reason", metavar="TEXT", help="All paused with this reason.")
        arguments.add_json_flag(parser)

    def handle(self, **options: Any) -> None:
        names, reason = options["names"], options["reason"]
        if not (names or reason):
            raise CommandError("Name the entries to resume, or give the --reason of their pause.")
        entries = _named(names) if names else Entry.objects.using(primary()).all()
        if reason:
            entries = entries.filter(pause_reason=storable_text(reason))
        count = entries.resume()
        if options["json"]:
            self.write_json({"resumed": count})
        elif count:
            self.stdout.write(f"Resumed {counted(count, 'entry', 'entries')}.")
        else:
            why = f" with the reason {show(reason)}" if reason else ""
            write_lines(self.stdout, [f"Nothing to resume: no such entry is paused{why}."])
