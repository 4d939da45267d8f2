"""Arranges the words of a shell line into pipelines, commands, groups and redirections."""

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from django_periodic.core.wording import show
from django_periodic.importers.shell import Word
from django_periodic.importers.source import SourceError

#: How a message ends when a line does something that no entry can.
ADVICE = "move that into a job or a management command, or leave the line in cron"
_DEEPEST_GROUP = 20
_CLOSERS = {"(": ")", "{": "}"}
_REDIRECTION = re.compile(r"([0-9]*)(&?[<>].*)")


@dataclass(frozen=True)
class Redirection:
    """A redirection such as `2>> errors.log`. The stream is 0 for input and 1 for output."""

    stream: int
    operator: str
    target: Word


@dataclass
class Command:
    """The words of one program, or a group of pipelines in parentheses or braces."""

    words: list[Word] = field(default_factory=list)
    group: list["Pipeline"] = field(default_factory=list)
    is_subshell: bool = False
    redirections: list[Redirection] = field(default_factory=list)

    @property
    def text(self) -> str:
        inner = "; ".join(pipeline.commands[0].text for pipeline in self.group)
        return inner or " ".join(word.text for word in self.words)


@dataclass
class Pipeline:
    """One or more commands, each of which reads the output of the one before it."""

    commands: list[Command]
    #: The operator after it: `&&`, `||`, `;`, `&`, or "" at the end.
    operator: str = ""


def parse_pipelines(tokens: Iterable[Word | str]) -> list[Pipeline]:
    return _Parser(tokens).pipelines(opener="", depth=0)


class _Parser:
    """Takes tokens from the front of a line, and descends into each group."""

    def __init__(self, tokens: Iterable[Word | str]) -> None:
        self.tokens = deque(tokens)

    def peek(self) -> str:
        """Return the next token if it is an operator or an unquoted brace, and otherwise ""."""
        token = self.tokens[0] if self.tokens else ""
        if isinstance(token, Word):
            return token.text if token.text == token.bare and token.text in ("{", "}") else ""
        return token

    def take(self, *operators: str) -> str:
        """Remove and return the next token if it is one of these."""
        if (operator := self.peek()) not in operators:
            return ""
        self.tokens.popleft()
        return operator

    def pipelines(self, opener: str, depth: int) -> list[Pipeline]:
        if depth > _DEEPEST_GROUP:
            raise SourceError(f"It nests more than {_DEEPEST_GROUP} groups.")
        found: list[Pipeline] = []
        while self.tokens and self.peek() not in _CLOSERS.values():
            if not self.take(";"):
                found.append(self.pipeline(depth))
        if found and found[-1].operator in ("&&", "||"):
            raise SourceError(f"No command follows {found[-1].operator}.")
        if opener and not self.take(_CLOSERS[opener]):
            hint = "; a shell needs a ; before the }" * (opener == "{")
            raise SourceError(f"The {opener} is never closed{hint}.")
        if not opener and self.tokens:
            raise SourceError(f"The {self.peek()} closes nothing.")
        return found

    def pipeline(self, depth: int) -> Pipeline:
        commands = [self.command(depth)]
        while pipe := self.take("|", "|&"):
            if pipe == "|&":
                commands[-1].redirections.append(Redirection(2, ">&", Word("1")))
            commands.append(self.command(depth))
        return Pipeline(commands, self.take("&&", "||", ";", "&"))

    def command(self, depth: int) -> Command:
        command = Command()
        if opener := self.take(*_CLOSERS):
            command.group, command.is_subshell = self.pipelines(opener, depth + 1), opener == "("
        while self.tokens:
            token = self.tokens[0]
            if isinstance(token, str) and (match := _REDIRECTION.fullmatch(token)):
                self.tokens.popleft()
                command.redirections.append(self.redirection(*match.groups()))
            elif isinstance(token, Word) and not opener:
                self.tokens.popleft()
                command.words.append(token)
            elif token == "(" or not self.peek() or self.peek() == "{":
                text = token.text if isinstance(token, Word) else token
                raise SourceError(f"A shell does not expect {show(text)} where it stands.")
            else:
                break
        if not (command.words or command.group or command.redirections):
            place = f"before {self.peek()}" if self.peek() else "at the end"
            raise SourceError(f"A command is missing {place}.")
        return command

    def redirection(self, stream: str, operator: str) -> Redirection:
        target = self.tokens.popleft() if self.tokens else ""
        if "(" in (target, self.peek()) and not isinstance(target, Word):
            raise SourceError(f"It connects a stream to another program; {ADVICE}.")
        if not isinstance(target, Word):
            raise SourceError(f"No file follows {stream}{operator}.")
        return Redirection(int(stream) if stream else int("<" not in operator), operator, target)
