"""Reads the fenced blocks and the tables of a Markdown page."""

import re
import textwrap
from typing import NamedTuple

_BLOCK = re.compile(
    r"^(?P<indent> *)```(?P<language>\w*)\n(?P<code>.*?)^(?P=indent)```$"
    r"|(?P<table>(?:^\|[^\n]*\n)+)",
    re.MULTILINE | re.DOTALL,
)


class Block(NamedTuple):
    #: The language of a fenced block, or "table".
    kind: str
    text: str
    #: The line of the page on which the text begins.
    line: int

    @property
    def file(self):
        """The file that a comment on the first line names, if any."""
        named = re.match(r"# ([\w/]+\.py)\b", self.text)
        return named[1] if named else ""


def blocks(page):
    text = page.read_text(encoding="utf-8")
    for found in _BLOCK.finditer(text):
        part = "table" if found["table"] else "code"
        kind = "table" if found["table"] else found["language"]
        yield Block(kind, textwrap.dedent(found[part]), text.count("\n", 0, found.start(part)) + 1)
