"""Splits a shell command into words as sh would, without running or looking up anything.

`shlex` is not enough: it forgets which text was quoted, and that decides what `$`, `*` and `>`
mean.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from django_periodic.core.wording import show
from django_periodic.importers.source import SourceError

_LONGEST_EXPANSION = 100_000
_EXPANSIONS = r"""
    \$(?P<variable>[A-Za-z_]\w*|\{[A-Za-z_]\w*\})
  | (?P<substitution>\$\([^()]*\)|`[^`]*`)
  | (?P<unreadable>\$[({'\d@*\#?$!-]|`)
"""
_UNQUOTED = re.compile(
    r"""
    (?P<blank>[ \t]+)
  | (?P<operator>&>>?|>>|>[&|]?|<&|<+|&&|\|[|&]?|[;&()])
  | '(?P<single>[^']*)'
  | "(?P<double>(?:\$\([^()]*\)|[^"\\]|\\.)*+)"
  | \\(?P<escaped>.)
  | (?P<unclosed>['"\\])
  | """
    + _EXPANSIONS
    + r"| (?P<plain>[\w./-]+|.)",
    re.VERBOSE | re.ASCII | re.DOTALL,
)
_QUOTED = re.compile(
    r'\\(?P<escaped>[$`"\\]) |' + _EXPANSIONS + r"| (?P<literal>.)",
    re.VERBOSE | re.ASCII | re.DOTALL,
)
_TYPOGRAPHIC = re.compile(r"[^\S \t]|[\u2018\u2019\u201c-\u201e\u200b]|^[\u2013\u2014]")


@dataclass
class Word:
    """One word of a shell command, with its quotes removed and known variables expanded."""

    text: str = ""
    #: Why its value is only known when the line runs, if that is so.
    unresolved_reason: str = ""
    #: The characters of it that stood outside quotes.
    bare: str = ""
    #: The variables and command substitutions in it that were left as they are written.
    unresolved_parts: list[str] = field(default_factory=list)

    @property
    def substitutions(self) -> list[str]:
        """The commands whose output the shell would put into it."""
        return [
            part[1:-1].removeprefix("(").strip()
            for part in self.unresolved_parts
            if part.startswith(("$(", "`"))
        ]

    def add_unresolved(self, part: str) -> None:
        self.unresolved_parts.append(part)
        self.unresolved_reason = (
            "takes its value from another program"
            if part.startswith(("$(", "`"))
            else f"uses {part}, which the crontab does not set for this command"
        )

    def literal(self) -> str:
        """Return the text, or raise `SourceError` if the value is only known when the line runs."""
        if self.unresolved_reason:
            raise SourceError(
                f"{show(self.text)} {self.unresolved_reason}; write the value itself."
            )
        return self.text


@dataclass
class Script:
    """A shell command line as a list of words and operators. Operators are plain strings."""

    tokens: list[Word | str] = field(default_factory=list)
    has_comment: bool = False


def split_script(
    text: str, variables: Mapping[str, str], unresolved_parts: Collection[str] = ()
) -> Script:
    """Split a command line.

    `unresolved_parts` are the parts of `text` that an outer shell would have replaced. They stay
    unknown, however `text` quotes them.
    """
    script = _Splitter(variables).split(text)
    for word in script.tokens:
        for part in unresolved_parts:
            if isinstance(word, Word) and part in word.text and part not in word.unresolved_parts:
                word.add_unresolved(part)
    return script


class _Splitter:
    """Builds a `Script` from one command line, a piece of text at a time."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.variables = variables
        self.script = Script()
        self.word: Word | None = None
        self.expanded = 0

    def split(self, text: str) -> Script:
        previous = "blank"
        for match in _UNQUOTED.finditer(text):
            kind = str(match.lastgroup)
            piece = match[kind]
            if match[0] == "#" and previous in ("blank", "operator"):
                self.script.has_comment = True
                break
            if kind == "blank":
                self.end_word()
            elif kind == "operator":
                self.add_operator(piece)
            elif kind == "double":
                self.add_quoted(piece)
            elif kind == "variable" and piece.strip("{}") in self.variables:
                self.add_fields(self.value_of(piece))
            else:
                self.add(kind, piece)
            previous = kind
        self.end_word()
        return self.script

    def value_of(self, variable: str) -> str:
        value = self.variables[variable.strip("{}")]
        self.expanded += len(value)
        if self.expanded > _LONGEST_EXPANSION:
            raise SourceError(f"Its variables expand to over {_LONGEST_EXPANSION:,} characters.")
        return value

    def add_operator(self, operator: str) -> None:
        if operator[0] in "<>" and self.word and self.word.text == self.word.bare:
            stream = self.word.text
            previous = self.script.tokens[-1] if self.script.tokens else ""
            is_target = isinstance(previous, str) and previous.endswith((">&", "<&"))
            # Only bash takes a longer number for a stream, but after a group it is no argument.
            follows_group = previous in (")", Word("}", bare="}"))
            if re.fullmatch("[0-9]{1,4}" if follows_group else "[0-9]", stream) and not is_target:
                operator, self.word = stream + operator, None
        self.end_word()
        self.script.tokens.append(operator)

    def add_quoted(self, text: str) -> None:
        self.add("literal", "")
        for match in _QUOTED.finditer(text):
            kind = str(match.lastgroup)
            if kind == "variable" and match[kind].strip("{}") in self.variables:
                self.add("literal", self.value_of(match[kind]))
            else:
                self.add(kind, match[kind])

    def add_fields(self, value: str) -> None:
        """Add the value of an unquoted variable, split into words at blanks as a shell does."""
        for index, part in enumerate(re.split(r"[ \t]+", value)):
            if index:
                self.end_word()
            if part:
                self.add("plain", part)

    def add(self, kind: str, piece: str) -> None:
        if kind == "unclosed":
            raise SourceError(
                "It ends in a backslash, but cron does not join lines."
                if piece == "\\"
                else f"The quote {piece} is never closed."
            )
        if kind == "unreadable":
            raise SourceError(f"Only a shell can work out what follows {show(piece)}.")
        word = self.word = self.word or Word()
        if kind == "variable":
            piece = f"${piece}"
        if kind in ("variable", "substitution"):
            word.add_unresolved(piece)
        elif kind == "plain":
            word.bare += piece
        word.text += piece

    def end_word(self) -> None:
        if word := self.word:
            if odd := _TYPOGRAPHIC.search(word.bare):
                raise SourceError(
                    f"{show(word.text)} holds U+{ord(odd[0]):04X}, which a shell does not take for "
                    "a space, quote or hyphen; retype it, or put the word in straight quotes."
                )
            is_home = word.bare.startswith("~") and word.text.startswith("~")
            if is_home or _is_pattern(word.bare):
                word.unresolved_reason = word.unresolved_reason or "would be expanded by the shell"
            self.script.tokens.append(word)
        self.word = None


def _is_pattern(bare: str) -> bool:
    in_braces = bare.partition("{")[2].rpartition("}")[0]
    in_brackets = bare.partition("[")[2].rpartition("]")[0]
    return any(("*" in bare, "?" in bare, in_brackets, "," in in_braces, ".." in in_braces))
