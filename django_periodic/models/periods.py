"""The log of what was true when, from which `periodic explain` answers."""

import json
from typing import Any

from django.db import models

from django_periodic.models.columns import InstantField


class Period(models.Model):
    """Private: a stretch of time in which a node was ticking, or an entry had an earlier timing."""

    #: Null for a node's period.
    entry_id = models.BigIntegerField(null=True)
    #: Null if it began before the log did.
    since = InstantField(null=True)
    until = InstantField()
    #: A JSON object in ASCII, which a database in any encoding can store.
    details = models.TextField()

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["entry_id", "until"], name="periodic_period_entry"),
            models.Index(fields=["until"], name="periodic_period_until"),
        ]

    def __str__(self) -> str:
        return f"period {self.pk}"


def json_object(text: Any) -> dict[str, Any]:
    """Return the object in this text. What raw SQL has spoiled counts as empty."""
    try:
        value = json.loads(text)
    except (ValueError, TypeError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
