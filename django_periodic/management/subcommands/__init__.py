"""The subcommands of `manage.py periodic`."""

import json
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand
from django.core.serializers.json import DjangoJSONEncoder


class Subcommand:
    """The base class of subcommands. To add one, subclass it and list it in `commands/periodic.py`.

    `handle` may raise `PeriodicError` or `CommandError` to end with a message and status 1.
    """

    name: str
    help: str

    def __init__(self, command: BaseCommand) -> None:
        self.stdout, self.stderr, self.style = command.stdout, command.stderr, command.style

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        """Add the subcommand's own arguments."""

    def handle(self, **options: Any) -> None:
        raise NotImplementedError

    def write_json(self, value: Any) -> None:
        self.stdout.write(json.dumps(value, cls=DjangoJSONEncoder, indent=2))
