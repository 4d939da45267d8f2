"""Helpers for writing error messages."""

import re
import reprlib
from collections.abc import Iterable

#: Control characters, line separators, overrides of writing direction, and lone surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_short = reprlib.Repr()
_short.maxstring = _short.maxother = 120


def show(value: object) -> str:
    """Return a value's repr for a message, shortened and safe to store."""
    return _short.repr(value)


def printable(text: str) -> str:
    """Escape line breaks and control characters, which a terminal or mail header would act on."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def suggest(word: object, known: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest known word, ignoring case, or else ""."""
    import difflib

    word, by_whole = str(word)[:200].casefold(), {name.casefold(): name for name in sorted(known)}
    by_last_part = {
        key.replace(":", ".").rpartition(".")[2]: name for key, name in by_whole.items()
    }
    for names in (by_whole, by_last_part):
        if nearest := difflib.get_close_matches(word, names, 1, 0.7):
            return f' Did you mean "{names[nearest[0]]}"?'
    return ""


def install_hint(extra: str) -> str:
    return f'Install it from the project\'s folder: pip install "./django-periodic[{extra}]"'


def counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def sentences(*parts: object) -> str:
    """Join the parts that are not empty, each ending in a full stop."""
    texts = (str(part).strip() for part in parts if part)
    return " ".join(text if text.endswith((".", "?")) else f"{text}." for text in texts)
