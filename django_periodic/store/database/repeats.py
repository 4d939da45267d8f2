"""Runs the latest failures of any number of entries again, a batch at a time."""

from typing import Any

from django.db.models import Exists, OuterRef, QuerySet, Subquery

from django_periodic import telemetry
from django_periodic.core.schedulers import require_database_scheduler
from django_periodic.core.statuses import FAILURES, UNFINISHED
from django_periodic.core.tuning import BATCH_ROWS
from django_periodic.models import Run, states
from django_periodic.models.routing import primary, wake_nodes
from django_periodic.models.run import LAST_TO_RUN_FIRST
from django_periodic.store.database import runs
from django_periodic.store.database.sql import rows

_COPIED = ("entry", "entry_name", "job", "args", "kwargs", "policy", "parent_run", "scheduled_for")


def repeat_failures(entries: QuerySet[Any]) -> int:
    """Do as `Run.run_again` does for each failing entry's latest failure, and return their number.

    An entry that has an unfinished run is left out, so that asking twice runs nothing twice.
    """
    require_database_scheduler()
    own = Run.objects.filter(entry=OuterRef("pk"))
    failures = own.filter(status__in=FAILURES).order_by(*LAST_TO_RUN_FIRST)
    idle = entries.filter(states.FAILING, ~Exists(own.filter(status__in=UNFINISHED))).order_by()
    ids = [pk for pk in idle.values_list(Subquery(failures.values("pk")[:1]), flat=True) if pk]
    caller, count = telemetry.of_caller(), 0
    for start in range(0, len(ids), BATCH_ROWS):
        failed = rows(Run, ids[start : start + BATCH_ROWS]).only(*_COPIED, "task")
        again = (run._repeated(has_entry=True).but(telemetry=caller) for run in failed)
        count += sum(1 for _ in runs.insert_all(again))
    wake_nodes(primary())
    return count
