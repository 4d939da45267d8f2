"""Writes an import plan to the database, in one transaction."""

from django.db import IntegrityError, transaction

from django_periodic import clock
from django_periodic.importers.calendars import write_calendars
from django_periodic.importers.families import note_families
from django_periodic.importers.plan import ImportPlan, Progress, batches
from django_periodic.importers.source import ImportAction, SourceError
from django_periodic.models import Entry
from django_periodic.models.calendar import SCHEDULE_FIELDS
from django_periodic.models.routing import primary

_TIMING_FIELDS = {*SCHEDULE_FIELDS, "ends_at", "enabled", "retired"}
#: These values turn a retired entry into an ordinary one that code does not declare.
_UNRETIRED_VALUES = {
    "retired": False,
    **dict.fromkeys(("declared_name", "declared", "family", "family_key", "family_digest")),
}


def write_plan(plan: ImportPlan, progress: Progress) -> None:
    entries = Entry.objects.using(alias := primary())
    new = [step.candidate for step in plan.steps if step.action == ImportAction.CREATE]
    changed = [step for step in plan.steps if step.action == ImportAction.OVERWRITE]
    rows = (
        Entry(**each.fields, **each.state, **each.membership) for each in progress("Created", new)
    )
    try:
        with transaction.atomic(alias):
            write_calendars(plan.calendars.steps)
            note_families([*new, *(step.candidate for step in changed)])
            for batch in batches(rows):
                entries.bulk_create(batch)
            for step in progress("Overwrote", changed):
                values = {
                    name: (step.candidate.fields | _UNRETIRED_VALUES)[name] for name in step.changes
                }
                if "retired" in values:
                    values |= _UNRETIRED_VALUES | step.candidate.membership
                if values.keys() & _TIMING_FIELDS:
                    values["changed_at"] = clock.now()  # so that past times are not caught up
                entries.filter(name=step.candidate.fields["name"]).update(**values)
    except IntegrityError as error:
        raise SourceError(
            f"Nothing was written, since a name is taken: {error}. Import again for the details."
        ) from error
