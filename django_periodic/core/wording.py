"""Pieces of error messages."""

import re
import reprlib
from collections.abc import Iterable

#: Control characters, line separators, overrides of writing direction, and lone surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_short = reprlib.Repr()
_short.maxstring = _short.maxother = 120


def show(value: object) -> str:
    """A value as a message quotes it: short, and safe to store."""
    return _short.repr(value)


def printable(text: str) -> str:
    """One line that neither a terminal nor a mail header can take for an instruction."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def suggest(word: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing."""
    import difflib

    word, known = str(word)[:200], sorted(known)
    by_last_part = {name.replace(":", ".").rpartition(".")[2]: name for name in known}
    nearest = difflib.get_close_matches(word, known, 1, 0.7) or [
        by_last_part[part] for part in difflib.get_close_matches(word, by_last_part, 1, 0.7)
    ]
    return f' Did you mean "{nearest[0]}"?' if nearest else ""


def install_hint(extra: str) -> str:
    return f'Install it from the project\'s folder: pip install "./django-periodic[{extra}]"'
