"""Reads the pattern of a concurrency key, and fills it in with a run's arguments."""

import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from inspect import Parameter, Signature
from string import Formatter
from typing import Any

from django_periodic.core.wording import printable, show

MAX_KEY_LENGTH = 191
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def parse_key_pattern(value: Any) -> str:
    is_text = isinstance(value, str) and value.isprintable() and value.strip()
    if not is_text or len(value) > MAX_KEY_LENGTH:
        raise ValueError(
            f'{show(value)} is not a key such as "erp:{{tenant_id}}", of up to {MAX_KEY_LENGTH} '
            "characters."
        )
    parameters_in(value)
    return str(value)


@functools.lru_cache(maxsize=1024)
def parameters_in(pattern: str) -> frozenset[str]:
    """Return the parameters that a pattern names."""
    try:
        named = [part[1:] for part in Formatter().parse(pattern) if part[1] is not None]
    except ValueError:
        raise ValueError(f"{show(pattern)} has an unmatched brace; write {{{{ for one.") from None
    if any(not str(name).isidentifier() or spec or conversion for name, spec, conversion in named):
        raise ValueError(
            f"{show(pattern)} may only name parameters plainly, as in {{tenant_id}}: no "
            "attributes, indexes or formats."
        )
    return frozenset(str(name) for name, *_ in named)


def named_arguments(
    signature: Signature | None, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """Return a run's arguments by name, with the defaults of those that it leaves out."""
    parameters = list(signature.parameters.values()) if signature else []
    positional = (p.name for p in parameters if p.kind <= Parameter.POSITIONAL_OR_KEYWORD)
    defaults = {p.name: p.default for p in parameters if p.default is not Parameter.empty}
    return {**defaults, **dict(zip(positional, args, strict=False)), **kwargs}


def unknown_parameters(pattern: str, signature: Signature | None) -> frozenset[str]:
    """Return the names in a pattern that no run of a job with this signature can have."""
    parameters = list(signature.parameters.values()) if signature else []
    if signature is None or any(p.kind == Parameter.VAR_KEYWORD for p in parameters):
        return frozenset()
    return parameters_in(pattern) - {p.name for p in parameters if p.kind not in _VARIADIC}


def fill_key(pattern: str, arguments: Mapping[str, Any]) -> str:
    """Return the key for these arguments. A missing one counts as empty."""
    texts = {name: _text_of(arguments.get(name, "")) for name in parameters_in(pattern)}
    return storable_key(pattern.format_map(texts))


def storable_key(key: str) -> str:
    """Return a key that fits its column. A long one ends in a digest, so that it stays distinct."""
    key = printable(key).strip() or "-"  # MariaDB ignores the spaces at the end of a text
    if len(key) <= MAX_KEY_LENGTH:
        return key
    digest = hashlib.blake2b(key.encode(), digest_size=16).hexdigest()
    return f"{key[: MAX_KEY_LENGTH - len(digest) - 1]}#{digest}"


def _text_of(value: Any) -> str:
    # PostgreSQL reorders the keys of a stored object.
    is_nested = isinstance(value, list | tuple | dict)
    return json.dumps(value, sort_keys=True, default=str) if is_nested else str(value)
