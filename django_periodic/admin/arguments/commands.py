"""The parameters of a management command, from its parser.

Values are stored as they would be typed in a shell, since Django converts only those.
"""

import argparse
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import tzinfo
from enum import Enum
from typing import Any, NamedTuple

from django.core.management.base import BaseCommand, CommandError
from django.forms.utils import pretty_name
from django.utils.translation import gettext as _

from django_periodic.admin.arguments.kinds import Kind, choice_of, kind_of, yes_or_no
from django_periodic.admin.arguments.parameters import MISSING, Arguments, Parameter, Values
from django_periodic.core.commands import parser_of

_COMMON = set(BaseCommand().create_parser("", "")._option_string_actions)


class _Use(NamedTuple):
    """One use of an option or a positional argument on the command line."""

    action: argparse.Action
    option: str | None
    texts: list[str]

    def words(self) -> list[str]:
        if self.option and self.option.startswith("--") and len(self.texts) == 1:
            return [f"{self.option}={self.texts[0]}"]  # also right for a value such as "-1d"
        return [self.option, *self.texts] if self.option else self.texts


class CommandParameters:
    def __init__(self, command: str, zone: tzinfo) -> None:
        self._command, self._zone = command, zone
        actions = parser_of(command)._actions
        has_subcommands = any(a.nargs in (argparse.PARSER, argparse.REMAINDER) for a in actions)
        self._actions = {} if has_subcommands else {_name(a): a for a in actions if _has_input(a)}
        self.parameters = [self._parameter(name, a) for name, a in self._actions.items()]

    def read(self, arguments: Arguments) -> Values:
        if not self._actions:
            return Values({}, has_others=any(arguments))
        uses, keywords, values = self._uses(arguments.args), set(), {}
        for parameter in self.parameters:
            action = self._actions[parameter.name]
            if own := [use for use in uses if _name(use.action) == parameter.name]:
                values[parameter.name] = _value(own, parameter.kind)
            for keyword in _keywords(action, arguments.kwargs):
                values[parameter.name] = _is_flag(action) or arguments.kwargs[keyword]
                keywords.add(keyword)
        has_others = any(_name(use.action) not in self._actions for use in uses)
        return Values(values, has_others or len(keywords) < len(arguments.kwargs))

    def write(self, arguments: Arguments, changes: Mapping[str, Any]) -> Arguments:
        uses = [use for use in self._uses(arguments.args) if _name(use.action) not in changes]
        kwargs = dict(arguments.kwargs)
        for name, value in changes.items():
            action = self._actions[name]
            for keyword in _keywords(action, kwargs):
                del kwargs[keyword]
            uses += [] if value is MISSING else _uses_for(action, value)
        given, positional = {_name(use.action): use.texts for use in uses}, list[str]()
        names = [name for name, action in self._actions.items() if not action.option_strings]
        for position, name in enumerate(names):
            if name not in given and given.keys() & names[position:]:
                raise LookupError(name)
            positional += given.get(name, [])
        options = [word for use in uses if use.option for word in use.words()]
        if any(word.startswith("-") for word in positional):
            return Arguments([*options, "--", *positional], kwargs)
        return Arguments([*positional, *options], kwargs)

    def _uses(self, args: list[Any]) -> list[_Use]:
        """Let the command's parser split the words, with none of its checks and effects."""
        parser, uses = parser_of(self._command), []

        def record(action: Any, _: Any, __: Any, value: Any, option: str | None = None) -> None:
            texts = value if isinstance(value, list) else [] if value is None else [value]
            if option or texts:
                uses.append(_Use(action, option, texts))

        for action in parser._actions:
            action.__class__ = type("Recorded", (type(action),), {"__call__": record})
            action.type = action.choices = action.default = action.const = None
            action.required = False
        parser._mutually_exclusive_groups.clear()
        try:
            argparse.ArgumentParser.parse_args(parser, [*map(str, args)])
        except (CommandError, SystemExit) as error:
            raise ValueError(str(error)) from None
        return uses

    def _parameter(self, name: str, action: argparse.Action) -> Parameter:
        default = MISSING if action.default in (None, argparse.SUPPRESS, []) else action.default
        default = _plain(default) if isinstance(default, Enum) else default
        options = [option for option in action.option_strings if not _is_negation(action, option)]
        help_text = str(action.help or "")
        with suppress(ValueError, LookupError, TypeError):
            help_text %= {**vars(action), "prog": self._command}
        if action.nargs == 0:
            kind = yes_or_no()
            default = default if _is_switch(action) else False
        elif action.choices:
            kind = choice_of([(_plain(choice), str(_plain(choice))) for choice in action.choices])
        else:
            kind = kind_of(action.type if action.type in (int, float) else str, self._zone)
        return Parameter(
            name=name,
            label=max(options, key=len, default=pretty_name(name)),
            kind=_one_a_line(kind) if _takes_many(action) else kind,
            default=default,
            is_required=action.required and action.nargs != "*",
            takes_none=not action.required,
            # By keyword, a type of the command's own takes whatever that type gives.
            is_checked=action.type in (None, str, int, float),
            help=help_text,
        )


def _name(action: argparse.Action) -> str:
    """Return a keyword by which `call_command` knows it."""
    name = action.dest if _is_switch(action) else min(action.option_strings, default=action.dest)
    return name.lstrip("-").replace("-", "_")


def _has_input(action: argparse.Action) -> bool:
    """Django's own options, hidden ones and those that count or nest are left to the JSON."""
    is_nested = type(action) is argparse._AppendAction and action.nargs is not None
    is_counted = isinstance(action, argparse._CountAction)
    is_hidden = action.help == argparse.SUPPRESS or _COMMON.intersection(action.option_strings)
    return not (
        action.option_strings and (is_hidden or is_nested or is_counted or action.nargs == "?")
    )


def _is_switch(action: argparse.Action) -> bool:
    return isinstance(action, argparse.BooleanOptionalAction)


def _is_flag(action: argparse.Action) -> bool:
    return action.nargs == 0 and not _is_switch(action)


def _is_negation(action: argparse.Action, option: object) -> bool:
    return any(option == f"--no-{other[2:]}" for other in action.option_strings)


def _keywords(action: argparse.Action, kwargs: Mapping[str, Any]) -> list[str]:
    """Return the keywords that stand for this action. Flags may share one, each with its value."""
    named = {_name(action), action.dest} & kwargs.keys()
    return [name for name in named if not _is_flag(action) or kwargs[name] == action.const]


def _takes_many(action: argparse.Action) -> bool:
    return isinstance(action, argparse._AppendAction) or action.nargs not in (None, 0, "?")


def _plain(choice: Any) -> Any:
    return choice if type(choice) in (int, float) else str(getattr(choice, "value", choice))


def _one_a_line(kind: Kind) -> Kind:
    return replace(
        kind,
        noun=_("%s, one on each line") % kind.noun,
        parse=lambda text: [kind.parse(line.strip()) for line in text.split("\n") if line.strip()],
        show=lambda values: "\n".join(map(kind.show, values)),
        fits=lambda values: isinstance(values, list) and all(map(kind.fits, values)),
        choices={},
        is_long=True,
    )


def _value(uses: list[_Use], kind: Kind) -> Any:
    action, option, texts = uses[-1]
    if action.nargs == 0:
        return not (_is_switch(action) and _is_negation(action, option))
    if isinstance(action, argparse._AppendAction):
        texts = [text for use in uses for text in use.texts]
    try:
        return kind.parse("\n".join(texts))
    except (ValueError, LookupError):
        return texts if _takes_many(action) else texts[0]


def _uses_for(action: argparse.Action, value: Any) -> list[_Use]:
    options = action.option_strings
    if _is_switch(action):
        return [_Use(action, next(o for o in options if _is_negation(action, o) != value), [])]
    option = max(options, key=len, default=None)
    if action.nargs == 0:
        return [_Use(action, option, [])] if value else []
    texts = [*map(str, value if isinstance(value, list) else [value])]
    if action.nargs is None and isinstance(action, argparse._AppendAction):
        return [_Use(action, option, [text]) for text in texts]
    return [_Use(action, option, texts)]
