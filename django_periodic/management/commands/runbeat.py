"""`manage.py runbeat`, which runs the scheduler."""

import sys
from argparse import ArgumentParser
from contextlib import ExitStack
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from django_periodic.beat import Beat
from django_periodic.beat.reloading import Reloader, is_reloaded_process
from django_periodic.errors import PeriodicError

_FLAGS = {
    ("-S", "--scheduler"): (
        "NAME",
        "database (default), shelve, memory, an alias or a dotted path",
    ),
    ("-s", "--schedule"): ("FILE", "the shelve scheduler's file"),
    ("--max-interval",): ("DURATION", "the longest wait between ticks (default: 1s)"),
    ("-Q", "--queues"): ("NAME[:N],...", "serve only these queues; :N caps one's slots here"),
    ("-c", "--concurrency"): ("N", "the size of each pool (default: 8)"),
    ("--autoscale",): ("MAX,MIN", "grow and shrink the process pool between these sizes"),
    ("-l", "--loglevel"): ("LEVEL", "DEBUG, INFO (default), WARNING, ERROR or CRITICAL"),
    ("-f", "--logfile"): ("FILE", "log to this file instead of standard error"),
    ("--pidfile",): ("FILE", "keep the process id in this file, and refuse a second holder"),
}


class Command(BaseCommand):
    """Runs `Beat` with the given flags, and serves the probes if a port is given."""

    help = "Runs periodic jobs until it is stopped."

    def add_arguments(self, parser: ArgumentParser) -> None:
        for names, (metavar, text) in _FLAGS.items():
            parser.add_argument(*names, metavar=metavar, help=text)
        parser.add_argument("--once", action="store_true", help="run what is due, wait, and exit")
        parser.add_argument(
            "--reload", action="store_true", help="restart when code changes; for development"
        )
        parser.add_argument(
            "--probe-port", type=int, metavar="PORT", help="serve /livez, /readyz and /metrics"
        )
        parser.add_argument(
            "--probe-host", metavar="ADDRESS", help="where to serve them (default: 127.0.0.1)"
        )

    def get_check_kwargs(self, options: Any) -> Any:
        # Django 6.1 would connect to every database, and fail if one is not up yet.
        return {**super().get_check_kwargs(options), "databases": []}

    def execute(self, *args: Any, **options: Any) -> Any:
        if not options.get("reload") or is_reloaded_process():
            return super().execute(*args, **options)
        if options["once"]:
            raise CommandError("--once exits by itself, so it cannot be used with --reload.")
        # The node runs the checks, so that a failing one can be mended while this process waits.
        sys.exit(Reloader(self._echo).run())

    def handle(self, *args: Any, **options: Any) -> None:
        names = [flags[-1].removeprefix("--").replace("-", "_") for flags in _FLAGS]
        given = {name: options[name] for name in (*names, "once")}
        host, port = options["probe_host"], options["probe_port"]
        if port is None and host is not None:
            raise CommandError("--probe-host needs --probe-port.")
        if port is not None and not 0 <= port <= 65535:
            raise CommandError(f"--probe-port is {port}: it must be from 0 to 65535.")
        try:
            beat = Beat(**given, echo=self._echo)
            with ExitStack() as stack:
                if port is not None:
                    from django_periodic.monitoring.server import serving_probes

                    probes = serving_probes(beat.service, host or "127.0.0.1", port)
                    self._echo(f"Serving probes at {stack.enter_context(probes)}")
                beat.run()
        except PeriodicError as error:
            raise CommandError(error) from error

    def _echo(self, text: str) -> None:
        self.stdout.write(text)
        self.stdout.flush()
