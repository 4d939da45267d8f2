"""`periodic refresh`, which brings a family's members in line with its objects at once."""

from argparse import ArgumentParser
from typing import Any

from django_periodic.core.wording import counted
from django_periodic.errors import PeriodicError
from django_periodic.management.subcommands import Subcommand, arguments
from django_periodic.management.subcommands.terminal import write_lines
from django_periodic.refreshing import refresh
from django_periodic.store.database.batches import outage_errors
from django_periodic.store.database.families import describe_error, members


class Refresh(Subcommand):
    name = "refresh"
    help = "Create, update and retire a family's members now, without waiting for a node."

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("name", metavar="NAME", help="The name of a for_each declaration.")
        arguments.add_json_flag(parser)

    def handle(self, **options: Any) -> None:
        try:
            refresh(name := options["name"])
        except Exception as error:  # the project's own function may raise anything
            if isinstance(error, (PeriodicError, *outage_errors())):
                raise
            cause = describe_error(error)
            raise PeriodicError(f"for_each failed, so nothing was retired. {cause}") from error
        active, retired = (members([name]).filter(retired=each).count() for each in (False, True))
        if options["json"]:
            self.write_json({"family": name, "members": active, "retired": retired})
        else:
            count = counted(active, "member", "members")
            write_lines(self.stdout, [f'"{name}" has {count}, and {retired:,} retired.'])
