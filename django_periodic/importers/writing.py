"""Writes an import plan to the database, in one transaction."""

from itertools import islice

from django.db import IntegrityError, transaction

from django_periodic import clock
from django_periodic.importers.plan import BATCH_SIZE, ImportAction, ImportPlan, Progress
from django_periodic.importers.source import SourceError
from django_periodic.models import Entry
from django_periodic.models.routing import primary

_TIMING_FIELDS = {"schedule", "timezone", "starts_at", "ends_at", "enabled", "retired"}
#: These values turn a retired entry into an ordinary one that code does not declare.
_UNRETIRED_VALUES = {"retired": False, "declared_name": None, "declared": None}


def write_plan(plan: ImportPlan, progress: Progress) -> None:
    entries = Entry.objects.using(alias := primary())
    new = [step.candidate for step in plan.steps if step.action == ImportAction.CREATE]
    changed = [step for step in plan.steps if step.action == ImportAction.OVERWRITE]
    rows = (Entry(**each.fields, **each.state) for each in progress("Created", new))
    try:
        with transaction.atomic(alias):
            while batch := list(islice(rows, BATCH_SIZE)):
                entries.bulk_create(batch)
            for step in progress("Overwrote", changed):
                values = {
                    name: (step.candidate.fields | _UNRETIRED_VALUES)[name] for name in step.changes
                }
                if "retired" in values:
                    values |= _UNRETIRED_VALUES
                if values.keys() & _TIMING_FIELDS:
                    values["changed_at"] = clock.now()  # so that past times are not caught up
                entries.filter(name=step.candidate.fields["name"]).update(**values)
    except IntegrityError as error:
        raise SourceError(
            f"Nothing was written, since a name is taken: {error}. Import again for the details."
        ) from error
