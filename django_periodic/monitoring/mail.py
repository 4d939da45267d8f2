"""Writes the mail to ADMINS."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice

from django.core.mail import mail_admins

from django_periodic.core.policies import Policy
from django_periodic.core.statuses import FAILURES
from django_periodic.core.wording import printable
from django_periodic.models import Entry, Run
from django_periodic.monitoring.alert_state import AlertGroup, AlertKind
from django_periodic.store.database.sql import Among, rows

_MOST_DESCRIBED = 50
_TRACEBACK_LINES = 40
_VERBS = {
    AlertKind.FAILING: "is failing",
    AlertKind.OVERDUE: "is overdue",
    AlertKind.RECOVERED: "has recovered",
}


def mail_alerts(groups: Sequence[AlertGroup]) -> None:
    """Send one mail, however many entries it is about."""
    by_entry = {pk: group.kind for group in groups for pk in group.entry_ids}
    described = rows(Entry).filter(Among("id", islice(by_entry, _MOST_DESCRIBED)))
    entries = sorted(described, key=lambda entry: (by_entry[entry.pk], entry.name))
    if not entries:  # deleted meanwhile
        return
    sections = ["\n".join(_describe(entry, by_entry[entry.pk])) for entry in entries]
    if (others := len(by_entry) - _MOST_DESCRIBED) > 0:
        sections.append(f'And {others:,} more; see the admin, or "manage.py periodic list".')
    if len(by_entry) == 1:
        subject = _headline(entries[0], groups[0].kind)
    else:
        counts = sorted(Counter(by_entry.values()).items())
        subject = "Periodic entries: " + ", ".join(f"{n:,} {kind}" for kind, n in counts)
    mail_admins(subject, "\n\n".join(sections) + "\n")


def _headline(entry: Entry, kind: AlertKind) -> str:
    return f'Periodic entry "{printable(entry.name)}" {_VERBS[kind]}'


def _describe(entry: Entry, kind: AlertKind) -> Iterator[str]:
    yield f"{_headline(entry, kind)}."
    yield printable(f"  Job: {entry.job}")
    yield printable(f"  Schedule: {entry.schedule}")
    if not entry.enabled:
        yield printable(f"  It is paused, and will not run until resumed. {entry.pause_reason}")
    if entry.error:
        yield printable(f"  It is broken, and will not run until mended: {entry.error}")
    if entry.last_run_at:
        yield f"  Last run: {_time(entry.last_run_at)}, {entry.last_status}"
    if kind == AlertKind.OVERDUE:
        yield "  A run is due and has not started. Look for a full pool, a broker that is down,"
        yield '  or a node that is stuck: "manage.py periodic health".'
    elif kind == AlertKind.FAILING and entry.failing_since:
        yield f"  Failing since {_time(entry.failing_since)}, {entry.failure_streak} in a row."
        failures = rows(Run).filter(entry=entry.pk, status__in=FAILURES)
        for run in failures.order_by("-scheduled_for", "-attempt")[:1]:
            yield from _describe_failure(entry, run)


def _describe_failure(entry: Entry, run: Run) -> Iterator[str]:
    if entry.enabled and (limit := Policy.from_json(run.policy).pause_after_failures):
        yield f"  It will pause itself after {limit} failed runs in a row."
    yield printable(f"  Run {run.pk}, attempt {run.attempt}, ended {run.status}. {run.reason}")
    for line in run.error.splitlines()[-_TRACEBACK_LINES:]:
        yield printable(f"    {line[:500]}")


def _time(instant: datetime) -> str:
    return f"{instant:%Y-%m-%d %H:%M:%S} UTC"
