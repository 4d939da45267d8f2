"""Shows the queue and the concurrency key of an entry or a run."""

from django.utils.html import format_html
from django.utils.translation import gettext as _

from django_periodic import clock
from django_periodic.admin import display
from django_periodic.core.policies import Policy
from django_periodic.core.queues import DEFAULT_QUEUE
from django_periodic.core.statuses import Trigger
from django_periodic.engine.limits import key_of
from django_periodic.engine.runs import RunRecord, new_run
from django_periodic.errors import PeriodicError
from django_periodic.models import Entry, Run


def limits_of_entry(entry: Entry) -> list[tuple[str, str]]:
    """Return the labels and values to show. An entry that uses neither has none."""
    try:
        return _limits(entry._new_run(Trigger.MANUAL, clock.now()))
    except PeriodicError:  # it is broken, as its page says
        return []


def limits_of_run(run: Run) -> list[tuple[str, str]]:
    """Do the same for a run. An ended run has given its key up, so that is worked out again."""
    record = new_run(
        job=run.job,
        args=run.args,
        kwargs=run.kwargs,
        policy=Policy.from_json(run.policy),
        trigger=run.trigger,
        scheduled_for=clock.now(),
        due_at=clock.now(),
        concurrency_key=run.concurrency_key,
    )
    return _limits(record)


def _limits(run: RunRecord) -> list[tuple[str, str]]:
    shown = [] if run.policy.queue == DEFAULT_QUEUE else [(_("Queue"), run.policy.queue)]
    if run.policy.limit:
        limit = display.aside(_("%(count)d at a time") % {"count": run.policy.limit})
        shown.append((_("Concurrency key"), format_html("<code>{}</code> {}", key_of(run), limit)))
    return shown
