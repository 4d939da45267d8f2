"""Raises the alerts about families. Each speaks for all the members that are in one trouble."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Count, Max, Min, Q, QuerySet

from django_periodic.core.wording import counted, sentences
from django_periodic.models import Entry, Family, Incident, states
from django_periodic.models.alerts import AlertKind, FamilyIncident
from django_periodic.models.readable import Readable
from django_periodic.monitoring import entry_alerts
from django_periodic.monitoring.health_queries import MOST_COUNTED, StuckRun
from django_periodic.monitoring.incident_alerts import REMIND_AFTER, describe_stuck, find_run
from django_periodic.monitoring.looks import Alert, Look
from django_periodic.store.database.sql import rows

#: A stuck run, after the name of its entry's family.
_StuckMember = tuple[str, StuckRun]
_DROPPED = (
    "The most recently deployed code does not declare it, so none of its members will run. If it "
    "was renamed, list its old name in aliases."
)
_ENDINGS: dict[str, str] = {
    FamilyIncident.FAILING: "has no failing member any more",
    FamilyIncident.OVERDUE: "has no overdue member any more",
    FamilyIncident.STUCK: "has no stuck member any more",
    FamilyIncident.REFRESH_FAILED: "is refreshed again",
    FamilyIncident.RETIRED: "is declared again",
}


class _Trouble(NamedTuple):
    """One kind of trouble in one family."""

    kind: FamilyIncident
    family: str
    #: How many members are in it, one of them or its run, and when the newest of them fell into it.
    number: int = 0
    entry_id: int | None = None
    run_id: int | None = None
    newest: datetime | None = None
    detail: str = ""


def raise_changes(look: Look, stuck: Sequence[_StuckMember], described: Collection[int]) -> None:
    """Announce each trouble that has begun, spread or ended."""
    incidents = rows(Incident).filter(kind__in=list(_ENDINGS))
    announced = {(incident.kind, incident.job): incident for incident in incidents}
    troubles = [*_failing(), *_overdue(look), *_stuck(stuck), *_of_declarations()]
    for trouble in troubles:
        incident = announced.pop((trouble.kind, trouble.family), None)
        is_described = trouble.run_id is None or trouble.run_id in described
        if _has_spread(look, trouble, incident) if incident else is_described:
            _announce(look, trouble, incident)
    for incident in announced.values():
        _end(look, incident)


def raise_departures(look: Look) -> None:
    """Announce the refreshes that have retired a large part of a family."""
    found = list(rows(Incident).filter(kind=FamilyIncident.DEPARTURES)[:MOST_COUNTED])
    counts: Counter[str] = Counter()
    for incident in found:
        counts[incident.job] += incident.count
    with look.raising() as raised:
        rows(Incident, (incident.pk for incident in found)).delete()
        for family, count in counts.items():
            news = f"has retired {counted(count, 'member', 'members')}"
            detail = "for_each has stopped giving their objects. Each comes back with its object."
            raised.append(_about(AlertKind.RETIRED, family, news, detail=detail))


def _members(condition: Q) -> QuerySet[Any]:
    return rows(Entry).filter(condition, family__isnull=False)


def _counted(kind: FamilyIncident, *lookups: QuerySet[Any]) -> list[_Trouble]:
    """Return the trouble of each family that has members in these disjoint lookups."""
    found: dict[str, _Trouble] = {}
    for lookup in lookups:
        totals = {"number": Count("id"), "one": Min("id"), "newest": Readable(Max("failing_since"))}
        for family, number, one, newest in lookup.values_list("family").annotate(**totals):
            known = found.get(family) or _Trouble(kind, family, 0, one, newest=newest)
            found[family] = known._replace(number=known.number + number)
    return list(found.values())


def _failing() -> list[_Trouble]:
    only_broken = _members(states.BROKEN).exclude(states.FAILING)
    return _counted(FamilyIncident.FAILING, _members(states.FAILING), only_broken)


def _overdue(look: Look) -> list[_Trouble]:
    halves = map(_members, states.overdue_by_index(look.cutoff))
    lookups = (half.exclude(entry_alerts.IS_FAILING) for half in halves)
    return _counted(FamilyIncident.OVERDUE, *lookups)


def _stuck(stuck: Sequence[_StuckMember]) -> Iterator[_Trouble]:
    counts = Counter({run.entry_id: family for family, run in stuck}.values())
    for family, run in dict(reversed(stuck)).items():
        yield _Trouble(FamilyIncident.STUCK, family, counts[family], run.entry_id, run.id)


def _of_declarations() -> Iterator[_Trouble]:
    for name, retired, error in rows(Family).values_list("name", "retired", "error"):
        if retired:
            yield _Trouble(FamilyIncident.RETIRED, name, detail=_DROPPED)
        elif error:
            yield _Trouble(FamilyIncident.REFRESH_FAILED, name, detail=error)


def _has_spread(look: Look, trouble: _Trouble, incident: Incident) -> bool:
    """Whether to announce it again, so that one member that always fails does not hide the rest."""
    has_new_member = trouble.newest is not None and trouble.newest > incident.occurred_at
    is_time = abs(look.now - (incident.alerted_at or look.now)) >= REMIND_AFTER
    return is_time and (has_new_member or trouble.number > incident.count)


def _announce(look: Look, trouble: _Trouble, earlier: Incident | None) -> None:
    alert = _alert(look, trouble)
    with look.raising() as raised:
        rows(Incident, [earlier and earlier.pk]).delete()
        rows(Incident).create(
            kind=trouble.kind,
            job=trouble.family,
            run_id=trouble.run_id,
            count=trouble.number,
            occurred_at=trouble.newest or look.now,
            alerted_at=look.now,
        )
        raised.append(alert)


def _alert(look: Look, trouble: _Trouble) -> Alert:
    kind = AlertKind[trouble.kind.name]
    if not trouble.number:
        news = "is retired" if kind == AlertKind.RETIRED else "could not be refreshed"
        return _about(kind, trouble.family, news, detail=trouble.detail)
    news = f"has {counted(trouble.number, f'{kind} member', f'{kind} members')}"
    if (entry := rows(Entry, [trouble.entry_id]).first()) is None:
        return _about(kind, trouble.family, news)
    if run := find_run(trouble.run_id):
        cause = describe_stuck(run)
    else:
        own = entry_alerts.describe(look, kind, [entry])[entry.pk]
        cause, run = own.detail, own.run
    which = "One of them" if trouble.number > 1 else "That"
    detail = sentences(f'{which} is "{entry.name}"', cause)
    return _about(kind, trouble.family, news, detail=detail, run=run)


def _end(look: Look, incident: Incident) -> None:
    members = rows(Entry).filter(family=incident.job, retired=False)
    is_hidden = members.filter(entry_alerts.is_overdue_behind_stoppage(look))
    if incident.kind == FamilyIncident.OVERDUE and is_hidden.exists():
        return
    # A family that code has dropped has not recovered.
    is_declared = rows(Family).filter(name=incident.job, retired=False).exists()
    with look.raising() as raised:
        rows(Incident, [incident.pk]).delete()
        if is_declared:
            raised.append(_about(AlertKind.RECOVERED, incident.job, _ENDINGS[incident.kind]))


def _about(kind: AlertKind, family: str, news: str, **more: Any) -> Alert:
    headline = f'Periodic family "{family}" {news}'
    return Alert(kind=kind.value, family=family, headline=headline, **more)
