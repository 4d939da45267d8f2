"""Writes the mail to ADMINS."""

from collections import Counter
from collections.abc import Iterator, Sequence

from django.core.mail import mail_admins

from django_periodic.core.backends import THREAD
from django_periodic.core.policies import Policy
from django_periodic.core.times import local_time
from django_periodic.core.wording import printable
from django_periodic.models import Entry, Run, UnsentAlert
from django_periodic.models.alerts import AlertKind
from django_periodic.store.database.sql import rows

_MOST_DESCRIBED = 50
_TRACEBACK_LINES = 40


def mail_alerts(alerts: Sequence[UnsentAlert]) -> None:
    """Send one mail, however many alerts there are. It describes the newest, trouble first."""
    by_interest = sorted(alerts, key=lambda alert: (alert.kind == AlertKind.RECOVERED, -alert.pk))
    described = sorted(by_interest[:_MOST_DESCRIBED], key=lambda alert: alert.pk)
    entries = {entry.pk: entry for entry in rows(Entry, (a.entry_id for a in described))}
    runs = {run.pk: run for run in rows(Run, (a.run_id for a in described))}
    sections = [
        "\n".join(map(printable, _describe(a, entries.get(a.entry_id), runs.get(a.run_id))))
        for a in described
    ]
    if (others := len(alerts) - _MOST_DESCRIBED) > 0:
        sections.append(f'And {others:,} more; see the admin, or "manage.py periodic list".')
    mail_admins(printable(_subject(alerts)), "\n\n".join(sections) + "\n")


def _subject(alerts: Sequence[UnsentAlert]) -> str:
    if len(alerts) == 1:
        return alerts[0].headline
    counts = sorted(Counter(alert.kind.replace("_", " ") for alert in alerts).items())
    if all(alert.entry_id for alert in alerts):
        return "Periodic entries: " + ", ".join(f"{n:,} {kind}" for kind, n in counts)
    return f"{len(alerts):,} alerts about periodic jobs: " + ", ".join(kind for kind, _ in counts)


def _describe(alert: UnsentAlert, entry: Entry | None, run: Run | None) -> Iterator[str]:
    yield alert.summary
    if entry:
        yield f"  Job: {entry.job}"
        yield f"  Schedule: {entry.schedule}"
        if not entry.enabled and not entry.retired:
            yield f"  It is paused, and will not run until resumed. {entry.pause_reason}"
        if entry.last_run_at:
            yield f"  Last run: {local_time(entry.last_run_at)}, {entry.last_status}"
    if alert.kind == AlertKind.FAILING and entry and entry.failing_since:
        yield f"  Failing since {local_time(entry.failing_since)}, {entry.failure_streak} in a row."
        if run and entry.enabled and (limit := Policy.from_json(run.policy).pause_after_failures):
            yield f"  It will pause itself after {limit} failed runs in a row."
    elif alert.kind == AlertKind.OVERDUE:
        yield "  A run is due and has not started. Look for a full pool, a broker that is down,"
        yield '  or a node that is stuck: "manage.py periodic health".'
    elif alert.kind == AlertKind.STUCK and run:
        if run.backend == THREAD:
            yield "  A thread cannot be killed. To end the run, restart its node. Give the job a"
            yield "  timeout, and it runs in a process that is killed when the time is up."
        else:
            yield f'  To stop it: "manage.py periodic revoke {run.pk} --terminate".'
        yield "  If it is meant to take this long, raise its stuck_after."
    for line in run.error.splitlines()[-_TRACEBACK_LINES:] if run else ():
        yield f"    {line[:500]}"
