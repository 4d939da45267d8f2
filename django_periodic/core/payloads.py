"""Makes arguments, results and output fit every database's columns."""

import json
import math
from decimal import Decimal
from typing import Any

from django_periodic.core.tags import TAGGED_TYPES, TaggingDecoder, TaggingEncoder
from django_periodic.core.wording import show

MAX_BYTES = 64 * 1024
MAX_DEPTH = 32
_encode, _decode = TaggingEncoder(ensure_ascii=False).encode, TaggingDecoder().decode


def storable_text(text: str) -> str:
    """Spell out NUL and lone surrogates, which databases refuse."""
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def tail(text: str) -> str:
    """Return the last 64 KB of a text, ready to store."""
    if not text:
        return ""
    return storable_text(text[-MAX_BYTES:]).encode()[-MAX_BYTES:].decode(errors="ignore")


def is_cut(stored: str) -> bool:
    """Whether `tail` has left out the start of this text, which then fills all its room."""
    return len(stored.encode(errors="replace")) > MAX_BYTES - 4


def from_whole_line(stored: str) -> str:
    """Return a stored text without what `tail` has left of its first line, unless that is long."""
    return stored[stored.find("\n", 0, 2000) + 1 :] if is_cut(stored) else stored


def to_json(value: Any, *, tagged: bool = False) -> Any:
    """Return a plain copy of a JSON value, or raise a ValueError that says why it is not one.

    If it is to be `tagged`, it may also hold the types that `tags.py` lists.
    """
    too_large = ValueError(f"it is larger than {MAX_BYTES // 1024} KB")
    least_size = 0

    def copy(item: Any, depth: int) -> Any:
        nonlocal least_size
        least_size += len(item) if isinstance(item, str) else 1
        if least_size > MAX_BYTES:
            raise too_large
        if isinstance(item, str) and storable_text(item) != item:
            raise ValueError(f"{show(item)} holds a NUL or a lone surrogate")
        if isinstance(item, float) and not math.isfinite(item):
            raise ValueError(f"{item} is not a JSON number")
        if item is None or isinstance(item, str | int | float):
            return item
        if tagged and isinstance(item, TAGGED_TYPES):
            if isinstance(item, Decimal) and not item.is_finite():
                raise ValueError(f"{item} is not a finite number")
            return item
        if tagged and hasattr(item, "_meta") and hasattr(item, "pk"):
            kind = type(item).__name__
            raise ValueError(f"this {kind} is a model instance; pass its primary key instead")
        if not isinstance(item, list | tuple | dict):
            raise ValueError(f"{show(item)} is a {type(item).__name__}, which is not JSON")
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
        if not isinstance(item, dict):
            return [copy(member, depth + 1) for member in item]
        for key in item:
            if not isinstance(key, str):
                raise ValueError(f"the key {show(key)} is not text, as JSON requires")
        return {copy(key, depth): copy(member, depth + 1) for key, member in item.items()}

    plain = copy(value, 1)
    text = _encode(plain) if tagged else json.dumps(plain, ensure_ascii=False)
    if len(text.encode()) > MAX_BYTES:
        raise too_large
    return _decode(text) if tagged else json.loads(text)


def nests_deeper_than(levels: int, value: Any) -> bool:
    """Whether a JSON value has more levels than this. It does not recurse, so it cannot fail."""
    members = [value]
    for _ in range(levels):
        containers = [each for each in members if isinstance(each, list | dict)]
        members = [m for c in containers for m in (c.values() if isinstance(c, dict) else c)]
        if not members:
            return False
    return True


def copy_json(value: Any) -> Any:
    """Return a deep copy of a JSON value, much faster than `copy.deepcopy` does."""
    if isinstance(value, dict):
        return {key: copy_json(member) for key, member in value.items()} if value else {}
    return [copy_json(member) for member in value] if isinstance(value, list) else value


def storable_result(value: Any) -> Any:
    """Return a job's return value as JSON, or failing that its repr."""
    if value is None:
        return None
    try:
        return to_json(value)
    except BaseException:  # a result's own methods may raise anything, even SystemExit
        try:
            text = str.__str__(repr(value))
        except BaseException:
            text = object.__repr__(value)
        return storable_text(text if len(text) <= 2000 else text[:2000] + "…")
