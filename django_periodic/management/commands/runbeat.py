from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from django_periodic.beat import Beat
from django_periodic.errors import PeriodicError

_FLAGS = {
    ("-S", "--scheduler"): (
        "NAME",
        "database (default), shelve, memory, an alias or a dotted path",
    ),
    ("-s", "--schedule"): ("FILE", "the shelve scheduler's file"),
    ("--max-interval",): ("DURATION", "the longest wait between ticks (default: 1s)"),
    ("-c", "--concurrency"): ("N", "the size of each pool (default: 8)"),
    ("--autoscale",): ("MAX,MIN", "grow and shrink the process pool between these sizes"),
    ("-l", "--loglevel"): ("LEVEL", "DEBUG, INFO (default), WARNING, ERROR or CRITICAL"),
    ("-f", "--logfile"): ("FILE", "log to this file instead of standard error"),
    ("--pidfile",): ("FILE", "keep the process id in this file, and refuse a second holder"),
}


class Command(BaseCommand):
    help = "Runs periodic jobs until it is stopped."

    def add_arguments(self, parser: ArgumentParser) -> None:
        for names, (metavar, text) in _FLAGS.items():
            parser.add_argument(*names, metavar=metavar, help=text)
        parser.add_argument("--once", action="store_true", help="run what is due, wait, and exit")

    def handle(self, *args: Any, **options: Any) -> None:
        names = [flags[-1].removeprefix("--").replace("-", "_") for flags in _FLAGS]
        given = {name: options[name] for name in (*names, "once")}
        try:
            Beat(**given, echo=self._echo).run()
        except PeriodicError as error:
            raise CommandError(error) from error

    def _echo(self, text: str) -> None:
        self.stdout.write(text)
        self.stdout.flush()
