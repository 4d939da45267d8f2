"""Finds the exception and its message in the text of a traceback."""

import re

_LONGEST_SUMMARY = 1000
#: The line between two exceptions of a chain.
_CHAIN_LINK = re.compile(
    r"^(?:During handling of the above exception|The above exception was the direct cause).*\n",
    re.MULTILINE,
)
_HEADING = re.compile(r"^(?:Exception Group )?Traceback \(most recent call last\):\n", re.MULTILINE)
#: An exception group draws a rule between its members, and a margin beside them.
_GROUP_RULE = re.compile(r"^ +(?:\+-)?\+-{16}.*\n?", re.MULTILINE)
_GROUP_MARGIN = re.compile(r"^ +[|+] ?", re.MULTILINE)
_UNINDENTED = re.compile(r"^\S", re.MULTILINE)
_EXCEPTION = re.compile(r"^(?=[\w.]{0,200}[A-Z][a-z])[\w.]+: ", re.MULTILINE)


def exception_in(traceback: str) -> str:
    """Return the last exception with its message, in one line. A group is followed by its members.

    For text that is no traceback, return its last line.
    """
    last = _CHAIN_LINK.split(traceback)[-1].lstrip("\n")
    if not (_GROUP_MARGIN.match(last) and _GROUP_RULE.search(last)):
        return _single(last)[:_LONGEST_SUMMARY]
    parts = (_CHAIN_LINK.split(_GROUP_MARGIN.sub("", p))[-1] for p in _GROUP_RULE.split(last))
    group, *members = map(_single, parts)
    return f"{group}: {'; '.join(filter(None, members))}"[:_LONGEST_SUMMARY]


def _single(text: str) -> str:
    heading = _HEADING.search(text)
    if found := heading and _UNINDENTED.search(text, heading.end()):
        return " ".join(_lines(text[found.start() :]))
    # The exception was never raised, or the start of the text has been cut off.
    if starts := [each.start() for each in _EXCEPTION.finditer(text)]:
        return " ".join(_lines(text[starts[-1] :]))
    return "".join(_lines(text)[-1:])


def _lines(text: str) -> list[str]:
    """Return the lines without their indents, leaving out those that only point at another."""
    return [line.strip() for line in text.split("\n") if line.strip(" \t\r^~")]
