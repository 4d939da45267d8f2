"""Management commands as jobs."""

import argparse
import json
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

from django.core.management import call_command, get_commands, load_command_class
from django.core.management.base import BaseCommand, CommandError

from django_periodic.core.registry import JobDefinition

COMMAND_PREFIX = "command:"
#: The values of an argument's `type=` that are known to do nothing but convert text.
_PURE_TYPES = (
    *(None, bool, complex, float, int, str, Decimal, Fraction, Path, PurePath, UUID, json.loads),
    *(date.fromisoformat, datetime.fromisoformat, time.fromisoformat, str.lower, str.upper),
)


def command_job(name: str) -> JobDefinition:
    command = _load(name)
    return JobDefinition(
        name=COMMAND_PREFIX + name,
        call=partial(_run, name),
        check_arguments=partial(check_command_arguments, name),
        summary=str(command.help),
        command_module=f"{get_commands()[name]}.management.commands.{name}",
    )


def check_command_arguments(name: str, args: list[Any], kwargs: dict[str, Any]) -> None:
    """Raise `TypeError` if the arguments do not fit a management command.

    Django parses them for a copy of the command that does nothing, and whose parser has no effects.
    """
    if exits := {"-h", "--help", "--version"}.intersection(map(str, args)):
        raise TypeError(f"{exits.pop()} would not run the command")
    command = _load(name)
    create_parser = command.create_parser
    vars(command)["create_parser"] = lambda *a, **kw: _without_effects(create_parser(*a, **kw))
    vars(command)["execute"] = lambda *args, **options: None
    try:
        call_command(command, *map(str, args), **kwargs)
    except (CommandError, SystemExit) as error:
        raise TypeError(str(error).removeprefix("Error: ")) from None
    except Exception as error:  # the parser is the command's code, and may raise anything
        raise TypeError(f"{type(error).__name__}: {error}") from error


def parser_of(name: str) -> argparse.ArgumentParser:
    """Return a new parser of this command, which the caller may change."""
    parser: argparse.ArgumentParser = _load(name).create_parser("", name)
    return parser


def _load(name: str) -> BaseCommand:
    return load_command_class(get_commands()[name], name)


def _run(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return call_command(name, *map(str, args), **kwargs)


def _without_effects(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    """Take the command's own types and actions out of its parser, since they may do anything.

    `FileType("w")`, for one, empties the file. The values that they take go unchecked.
    """
    for action in parser._actions:
        kind = action.type
        if kind not in _PURE_TYPES and not (isinstance(kind, type) and issubclass(kind, Enum)):
            action.type = action.choices = None
        if isinstance(action, argparse._SubParsersAction):
            for subparser in action.choices.values():
                _without_effects(subparser)
        elif type(action).__module__ != "argparse":
            action.__class__ = type("Inert", (type(action),), {"__call__": lambda *a, **kw: None})
    return parser
