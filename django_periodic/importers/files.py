"""Turns a file, or standard input, into text or JSON."""

import json
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from django_periodic.core.wording import show
from django_periodic.importers.source import SourceError

#: An exported entry takes about 250 bytes, so this leaves room for several million.
MAX_BYTES = 1_000_000_000
_PART_BYTES = 2**20


@dataclass(frozen=True)
class Document:
    """The text of a file or of standard input, with the name to use for it in messages."""

    name: str
    text: str

    def json(self) -> Any:
        if not self.text.strip():
            raise SourceError(f"{self.name} is empty.")
        try:
            return parse_json(self.text)
        except SourceError as error:
            raise SourceError(f"{self.name}: {error}") from None


def read_document(path: str, stdin: IO[Any]) -> Document:
    """Read the file at `path`, or `stdin` for "-", and convert its line endings to line feeds."""
    name = "standard input" if path == "-" else path
    too_large = SourceError(f"{name} is larger than {MAX_BYTES // 10**6:,} MB; split it up.")
    try:
        if path == "-":
            content = _read_limited(getattr(stdin, "buffer", stdin))
        else:
            with Path(path).open("rb") as file:
                if os.fstat(file.fileno()).st_size > MAX_BYTES:
                    raise too_large
                content = _read_limited(file)
    except OSError as error:
        raise SourceError(f"Cannot read {name}: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise too_large
    text = content if isinstance(content, str) else _decode(content, name)
    return Document(name, text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))


def _read_limited(file: IO[Any]) -> Any:
    """Read to the end, or until there is more than `MAX_BYTES`.

    It reads in parts, since one `read` of that size would reserve all that memory for any file.
    """
    parts = [file.read(_PART_BYTES)]
    while len(parts[-1]) == _PART_BYTES and len(parts) * _PART_BYTES <= MAX_BYTES:
        parts.append(file.read(_PART_BYTES))
    return ("" if isinstance(parts[0], str) else b"").join(parts)


def _decode(content: bytes, name: str) -> str:
    encoding = json.detect_encoding(content)  # UTF-8, -16 or -32, whatever the text is
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        raise SourceError(
            f"{name}, line {line}: the byte 0x{error.object[error.start]:02X} is not valid "
            f"{error.encoding.upper()}; save the file as UTF-8."
        ) from None


def parse_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise SourceError(
            f"line {error.lineno}, column {error.colno} is not valid JSON: {error.msg}."
        ) from None
    except RecursionError:
        raise SourceError("The JSON is nested too deeply.") from None
    except ValueError as error:
        raise SourceError(str(error)) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"The key {show(key)} comes twice in {show(members)}; keep one.")
    return members
