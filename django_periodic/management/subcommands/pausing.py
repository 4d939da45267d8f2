"""`periodic pause` and `periodic resume`, which stop and restart the scheduling of entries."""

from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError

from django_periodic import clock
from django_periodic.core.payloads import storable_text
from django_periodic.core.wording import show
from django_periodic.management.subcommands import Subcommand, arguments
from django_periodic.management.subcommands.terminal import counted, local_time, write_lines
from django_periodic.models import Entry
from django_periodic.models.routing import primary


def _named(names: list[str]) -> Any:
    """Return the named entries. Raise if any is missing, so that a typo changes nothing."""
    keys = [arguments.require_entry(name).pk for name in names]
    return Entry.objects.using(primary()).filter(pk__in=keys)


class Pause(Subcommand):
    name = "pause"
    help = "Stop scheduling entries. Runs that have started go on."

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("names", nargs="+", metavar="NAME")
        parser.add_argument("--reason", default="", metavar="TEXT", help="Shown in the admin.")
        end = parser.add_mutually_exclusive_group()
        end.add_argument("--until", metavar="TIME", help="Resume by itself at this time.")
        end.add_argument(
            "--for", dest="span", type=arguments.duration, metavar="DURATION", help="Such as 2h."
        )
        arguments.add_json_flag(parser)

    def handle(self, **options: Any) -> None:
        until = clock.now() + options["span"] if options["span"] else None
        if options["until"] is not None:
            until = arguments.read_time("--until", options["until"])
            if until <= clock.now():
                raise CommandError(
                    f"--until is {show(options['until'])}, which is in the past: "
                    f"it is now {local_time(clock.now())}."
                )
        count = _named(options["names"]).pause(reason=options["reason"], until=until)
        if options["json"]:
            self.write_json({"paused": count, "until": until})
        else:
            end = f" until {local_time(until)}" if until else ""
            self.stdout.write(f"Paused {counted(count, 'entry', 'entries')}{end}.")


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
