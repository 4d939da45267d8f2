"""How the database itself notices an edit of an entry, however and whenever it was committed.

A row keeps a fingerprint of the fields that it was planned from, and a generated column flags any
difference. Nodes of every release compute `FINGERPRINT`, so its fields can never change. Each
later field gets a fingerprint and a flag of its own, which older nodes simply do not see.
"""

from typing import Any

from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Coalesce
from django.db.models.lookups import IsNull

from django_periodic.core.validation import ADDED_FIELDS, FIRST_FIELDS
from django_periodic.models.columns import (
    Fingerprint,
    IsUnplanned,
    SparseIndex,
    fingerprint_unless_empty,
)

FINGERPRINT = Fingerprint(*map(F, FIRST_FIELDS))
LATER_FIELDS = ("paused_until", *ADDED_FIELDS)
#: The generated columns. Each is true while the entry needs planning, and otherwise null.
EDIT_FLAGS = ("needs_planning", *(f"{name}_unplanned" for name in LATER_FIELDS))
#: Matches the entries whose latest edit some node has seen. Given a test for each flag, MariaDB
#: would intersect their indexes, and so read every entry.
IS_PLANNED = Q(IsNull(Coalesce(*EDIT_FLAGS, output_field=models.BooleanField()), True))
IS_EDITED = Q(*((f"{flag}__isnull", False) for flag in EDIT_FLAGS), _connector=Q.OR)


def watch_later_fields(model: Any) -> None:
    """Give the model a fingerprint, a flag and an index for each later field."""
    for name in LATER_FIELDS:
        planned: Any = models.TextField(default="", db_default="", editable=False, serialize=False)
        flag = models.GeneratedField(
            expression=IsUnplanned(name),
            output_field=models.BooleanField(null=True),
            db_persist=True,
            serialize=False,
        )
        # `makemigrations` adds fields by name, so these names also put them in the right order.
        model.add_to_class(f"{name}_planned", planned)
        model.add_to_class(f"{name}_unplanned", flag)
        index = SparseIndex(fields=[flag.name], name=f"periodic_edit_{name}"[:30])
        model._meta.indexes.append(index)


def as_planned(model: type[models.Model]) -> dict[str, Any]:
    """Return the arguments of an `update()` that clears the flags of a row that was planned."""
    later = (model._meta.get_field(name) for name in LATER_FIELDS)
    fingerprints = {f"{field.name}_planned": fingerprint_unless_empty(field) for field in later}
    return {"planned_from": FINGERPRINT, "changed_at": None, **fingerprints}
