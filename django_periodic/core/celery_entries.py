"""Reads an entry that is written as Celery's `beat_schedule` writes it."""

from collections.abc import Mapping
from typing import Any


def from_celery_entry(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Our fields for a dict with Celery's `task`, `schedule`, `args`, `kwargs` and `options`."""
    fields = dict(entry)
    fields["job"] = fields.pop("task")
    return fields
