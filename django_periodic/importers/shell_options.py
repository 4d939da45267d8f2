"""Separates a wrapper's own options from the command that it runs."""

import getopt
from dataclasses import dataclass

from django_periodic.importers.shell import Word
from django_periodic.importers.source import SourceError


@dataclass(frozen=True)
class Options:
    """The options that a program was given, in order, and the words that are not options."""

    given: list[tuple[str, Word]]
    rest: list[Word]

    def values(self, *names: str) -> list[Word]:
        return [value for name, value in self.given if name in names]

    def has(self, *names: str) -> bool:
        return bool(self.values(*names))

    def last(self, *names: str) -> str:
        """Return the value of the last of these options that is given, or else ""."""
        return values[-1].text if (values := self.values(*names)) else ""


def read_options(
    program: str, words: list[Word], short: str, long: str = "", *, anywhere: bool = False
) -> Options:
    """Read the options that `short` and `long` list in `getopt`'s notation, and refuse others.

    They end at the first other word, unless the program takes them `anywhere` before a `--`.
    """
    given: list[tuple[str, Word]] = []
    operands: list[Word] = []
    while words:
        first = words[0]
        if first.text == "--":
            return Options(given, operands + words[1:])
        if first.text.startswith("-") and first.text != "-":
            pairs, count = _read_option(program, words, short, long.split())
            source = words[count - 1]
            given += [
                (name, Word(value, source.unresolved_reason, "", source.unresolved_parts))
                for name, value in pairs
            ]
        elif anywhere:
            operands.append(first)
            count = 1
        else:
            break
        words = words[count:]
    return Options(given, operands + words)


def _read_option(
    program: str, words: list[Word], short: str, long: list[str]
) -> tuple[list[tuple[str, str]], int]:
    """Return the options in the first word, and how many words they take up."""
    name, _, value = words[0].text.partition("=")
    if name.startswith("--") and name[2:] in long and value:  # getopt has no optional values
        return [(name, value)], 1
    for count in (1, 2):
        try:
            return getopt.getopt([word.text for word in words[:count]], short, long)[0], count
        except getopt.GetoptError as error:
            cause = error.msg
    raise SourceError(f"Cannot tell what {program} would do: {cause}.")
