"""Raises and clears the alerts that `Incident` tracks: stuck runs, calls and retired entries."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import timedelta
from typing import Any

from django.db.models import Q, QuerySet

from django_periodic.core.discovery import names_of_job
from django_periodic.core.queues import unserved
from django_periodic.core.statuses import Status, Trigger
from django_periodic.core.times import local_time
from django_periodic.core.tuning import BATCH_ROWS
from django_periodic.core.wording import counted
from django_periodic.models import Entry, Incident, Run
from django_periodic.models.alerts import AlertKind
from django_periodic.monitoring.entry_alerts import IS_FAILING, about_entry, how_it_ended
from django_periodic.monitoring.health_queries import MOST_COUNTED, StuckRun, stranded_calls
from django_periodic.monitoring.looks import Alert, Look
from django_periodic.store.database.sql import rows

#: While a job's calls go on failing, that is announced again this often.
REMIND_AFTER = timedelta(hours=1)
#: How long after its end an outcome may still be on its way to the table.
_TIME_TO_STORE = timedelta(seconds=10)
#: Matches the path of a file in the standard library or an installed package.
_LIBRARY = re.compile(r"[/\\]lib(64)?[/\\](python|site-packages)", re.IGNORECASE)
_UNKNOWN_JOB = (
    "No live node knows the job or its backend. If it was renamed, list its old name in aliases."
)


def _of_kind(kind: AlertKind) -> QuerySet[Any]:
    return rows(Incident).filter(kind=kind).order_by("id")


def _delete(incidents: Iterable[Incident]) -> None:
    rows(Incident, (incident.pk for incident in incidents)).delete()


def find_run(run_id: int | None) -> Run | None:
    return rows(Run, [run_id]).defer("output", "result").first()


def _about_calls(kind: AlertKind, headline: str, detail: str = "", run: Run | None = None) -> Alert:
    return Alert(kind=kind.value, headline=headline, detail=detail, run=run)


def _open(look: Look, kind: AlertKind, **subject: Any) -> None:
    rows(Incident).create(kind=kind, occurred_at=look.now, alerted_at=look.now, **subject)


def raise_stuck(look: Look, stuck: Sequence[StuckRun], described: Collection[int]) -> None:
    """Raise one alert for each entry, and each job's calls, that has a stuck run.

    A run is announced once it is among `described`, which its node's stack has had time to reach.
    """

    def subject(about: Any) -> tuple[int | None, str]:
        return about.entry_id, "" if about.entry_id else about.job

    announced = {subject(incident): incident for incident in _of_kind(AlertKind.STUCK)}
    oldest = {subject(run): run for run in reversed(stuck)}
    for key, found in oldest.items():
        if key not in announced and found.id in described and (run := find_run(found.id)):
            entry = rows(Entry, [found.entry_id]).first()
            with look.raising() as raised:
                _open(look, AlertKind.STUCK, entry_id=key[0], job=key[1], run_id=found.id)
                raised.append(_stuck_alert(run, entry))
    for key in announced.keys() - oldest.keys():
        # If it has gone on to fail, that is the news, and its recovery comes later.
        well = rows(Entry, [key[0]]).filter(alerted=None, retired=False).exclude(IS_FAILING)
        with look.raising() as raised:
            _delete([announced[key]])
            if not key[0]:
                headline = f'No call of "{key[1]}" is stuck any more'
                raised.append(_about_calls(AlertKind.RECOVERED, headline))
            raised += (about_entry(AlertKind.RECOVERED, entry) for entry in well)


def describe_stuck(run: Run) -> str:
    if run.started_at:
        detail = f"Run {run.pk} has been running on {run.node} since {local_time(run.started_at)}."
    else:
        detail = f"No {run.backend} worker has started run {run.pk}, and it blocks later runs."
    places = [line.strip() for line in run.error.splitlines() if line.startswith("  File ")]
    in_project = [place for place in places if not _LIBRARY.search(place)]
    if places:
        detail += f" It is at: {(in_project or places)[-1]}"
    return detail


def _stuck_alert(run: Run, entry: Entry | None) -> Alert:
    detail = describe_stuck(run)
    if entry:
        return about_entry(AlertKind.STUCK, entry, detail, run)
    return _about_calls(AlertKind.STUCK, f'A call of "{run.job}" is stuck', detail, run)


def raise_stranded(look: Look) -> None:
    """Raise one alert for each job whose calls no live node can run, and one when they are gone."""
    announced = {incident.job: incident for incident in _of_kind(AlertKind.CALL_STRANDED)}
    # A node's last look comes after it has left, and it must still count itself.
    stranded = {calls.job: calls for calls in stranded_calls(look.cutoff, look.settings)}
    for job in stranded.keys() - announced.keys():
        headline = f'{counted(stranded[job].number, "call", "calls")} of "{job}" cannot start'
        run, queue = find_run(stranded[job].run_id), stranded[job].queue
        cause = unserved(queue) if queue else _UNKNOWN_JOB
        with look.raising() as raised:
            _open(look, AlertKind.CALL_STRANDED, job=job)
            raised.append(_about_calls(AlertKind.CALL_STRANDED, headline, cause, run))
    for job in announced.keys() - stranded.keys():
        with look.raising() as raised:
            _delete([announced[job]])
            headline = f'No call of "{job}" is stranded any more'
            raised.append(_about_calls(AlertKind.RECOVERED, headline))


def raise_failed_calls(look: Look) -> None:
    """Merge each job's new failures into its one incident, and announce or end that."""
    by_job: dict[str, list[Incident]] = defaultdict(list)
    for incident in _of_kind(AlertKind.CALL_FAILED)[:MOST_COUNTED]:
        by_job[incident.job].append(incident)
    for job, incidents in by_job.items():
        first, last = incidents[0], incidents[-1]
        alerted_at, has_failed_again = first.alerted_at, len(incidents) > 1
        must_alert = not alerted_at or (
            (has_failed_again or alerted_at < first.occurred_at)
            and abs(look.now - alerted_at) >= REMIND_AFTER
        )
        if not (has_failed_again or must_alert):
            _end_failed_calls(look, first)
            continue
        count, run = sum(max(each.count, 1) for each in incidents), find_run(last.run_id)
        with look.raising() as raised:
            _delete(incidents[1:])
            rows(Incident, [first.pk]).update(
                count=min(count, 2**62),
                run_id=last.run_id,
                occurred_at=min(last.occurred_at, look.now),
                alerted_at=look.now if must_alert else alerted_at,
                searched_until=None,
            )
            if must_alert:
                headline = f'{counted(count, "call", "calls")} of "{job}" failed'
                detail = how_it_ended(run) if run else ""
                raised.append(_about_calls(AlertKind.CALL_FAILED, headline, detail, run))


def _end_failed_calls(look: Look, incident: Incident) -> None:
    """End the incident once a later call has succeeded, and none has failed for OVERDUE_AFTER."""
    if incident.occurred_at > look.cutoff:
        return
    # No index finds a job's calls, so each look reads only the runs that have ended since the last.
    since = max(incident.occurred_at, incident.searched_until or incident.occurred_at)
    ended = rows(Run).filter(finished_at__gte=since).order_by("finished_at")
    succeeded = ended.filter(job__in=names_of_job(incident.job), status=Status.SUCCEEDED)
    with look.raising() as raised:
        if has_recovered := bool(succeeded.filter(trigger=Trigger.CALL).values("id")[:1]):
            count = counted(incident.count, "failure", "failures")
            headline = f'Calls of "{incident.job}" succeed again, after {count}'
            raised.append(_about_calls(AlertKind.RECOVERED, headline))
        if has_recovered or incident.occurred_at < look.now - look.settings.keep_runs:
            _delete([incident])
        else:
            rows(Incident, [incident.pk]).update(searched_until=look.now - _TIME_TO_STORE)


def raise_retired(look: Look) -> None:
    """Announce the retired entries, and those of them that code declares again."""
    incidents = _of_kind(AlertKind.RETIRED)
    still_retired = rows(Entry).filter(retired=True, declared_name__isnull=False).values("id")
    is_old = Q(occurred_at__lt=look.now - look.settings.keep_runs)
    changed = incidents.filter(Q(alerted_at=None) | is_old | ~Q(entry_id__in=still_retired))
    if not (found := list(changed[: 4 * BATCH_ROWS])):
        return
    entries = {entry.pk: entry for entry in rows(Entry, (each.entry_id for each in found))}
    with look.raising() as raised:
        new = set()
        for incident in found:
            if (entry := entries.pop(incident.entry_id, None)) is None:
                continue
            if entry.retired and not incident.alerted_at:
                new.add(incident.pk)
                raised.append(about_entry(AlertKind.RETIRED, entry, incident.summary))
            elif not entry.retired and incident.alerted_at:
                raised.append(about_entry(AlertKind.RECOVERED, entry, "Code declares it again."))
        rows(Incident, new).update(alerted_at=look.now)
        _delete(incident for incident in found if incident.pk not in new)
