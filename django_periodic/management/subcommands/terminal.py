"""Formats tables and text for a terminal, escaping control characters in stored text."""

import unicodedata
from collections.abc import Iterable, Sequence
from datetime import timedelta

from django.core.management.base import OutputWrapper

from django_periodic.core.wording import printable


def write_lines(stream: OutputWrapper, lines: Iterable[str]) -> None:
    encoding = getattr(stream, "encoding", None) or "utf-8"
    for line in lines:
        text = printable(line).encode(encoding, "backslashreplace").decode(encoding)
        stream.write(text, style_func=str)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [[printable(str(cell)) for cell in row] for row in (headings, *rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in cells
    ]


def shorten(text: str, longest: int = 80) -> str:
    return text if len(text) <= longest else f"{text[: longest - 3]}..."


def seconds(duration: timedelta | None) -> str:
    return "-" if duration is None else f"{duration.total_seconds():.3f}s"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    spacing = (char for char in text if not unicodedata.combining(char))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in spacing)
