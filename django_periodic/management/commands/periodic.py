"""`manage.py periodic`, which inspects, controls, imports and exports entries."""

import getpass
import os
import socket
from argparse import SUPPRESS, Action, _SubParsersAction
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import Error

from django_periodic.core.actors import acting_as
from django_periodic.errors import PeriodicError
from django_periodic.management.subcommands import Subcommand
from django_periodic.management.subcommands.backfilling import Backfill
from django_periodic.management.subcommands.explaining import Explain
from django_periodic.management.subcommands.exporting import Export
from django_periodic.management.subcommands.halting import Adopt, HaltAll, Unhalt
from django_periodic.management.subcommands.health import Health
from django_periodic.management.subcommands.history import History
from django_periodic.management.subcommands.importing import Import
from django_periodic.management.subcommands.listing import List
from django_periodic.management.subcommands.pausing import Pause, Resume
from django_periodic.management.subcommands.refreshing import Refresh
from django_periodic.management.subcommands.revoking import Revoke
from django_periodic.management.subcommands.running import RunNow
from django_periodic.management.subcommands.upcoming import Next

SUBCOMMANDS: list[type[Subcommand]] = [
    *(List, Next, RunNow, Pause, Resume, History, Revoke, Backfill, Health),
    *(Explain, HaltAll, Unhalt, Adopt, Refresh, Import, Export),
]


class Command(BaseCommand):
    """Runs the chosen subcommand, and turns our errors and database errors into messages."""

    help = "Inspect, control, import and export periodic entries."
    # A bad entry fails the checks, and these are the tools to find and mend it with.
    requires_system_checks = ()
    stealth_options = ("stdin",)

    def add_arguments(self, parser: CommandParser) -> None:
        standard_options = [action for action in parser._actions if action.dest != "help"]
        choices = parser.add_subparsers(dest="subcommand", required=True, metavar="SUBCOMMAND")
        for subcommand in SUBCOMMANDS:
            own = choices.add_parser(
                subcommand.name, help=subcommand.help, description=subcommand.help
            )
            subcommand.add_arguments(own)
            for option in standard_options:
                _repeat(option, own)

    def handle(self, *args: Any, **options: Any) -> None:
        chosen = next(each for each in SUBCOMMANDS if each.name == options["subcommand"])
        try:
            with acting_as(_shell_user()):
                chosen(self).handle(**options)
        except PeriodicError as error:
            raise CommandError(str(error)) from error
        except Error as error:
            advice = 'Check that it is up, and that "manage.py migrate" has been run.'
            raise CommandError(f"The database failed: {str(error).strip()}\n{advice}") from error


def _shell_user() -> str:
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        user = "a shell"
    return f"{user} on {socket.gethostname()}"


def _repeat(option: Action, parser: CommandParser) -> None:
    """Accept one of Django's options, such as --settings, after the subcommand too."""
    value: dict[str, Any] = (
        {"action": "store_true"}
        if option.nargs == 0
        else {"type": option.type, "choices": option.choices}
    )
    if option.dest != "version":
        parser.add_argument(*option.option_strings, default=SUPPRESS, help=SUPPRESS, **value)
    for action in parser._actions:
        if isinstance(action, _SubParsersAction):
            for nested in action.choices.values():
                _repeat(option, nested)
