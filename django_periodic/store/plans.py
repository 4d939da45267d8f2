"""Reads entries as plans, and writes back where each stands."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any

from django.db import DataError, OperationalError
from django.db.models import F, QuerySet
from django.db.models.lookups import IsNull

from django_periodic.core.payloads import tail
from django_periodic.core.planning import JUST_BEFORE, PLAN_COLUMNS, Plan
from django_periodic.core.validation import ENTRY_FIELDS
from django_periodic.models import Entry
from django_periodic.models.entry import FINGERPRINT
from django_periodic.store.reading import not_among, numbers, select, skip_locked
from django_periodic.store.sessions import (
    Among,
    held_by_others,
    lock_ids,
    locking,
    rows,
    to_parameter,
    transaction,
    update_each,
)

_FIELDS = tuple(name for name in ENTRY_FIELDS if name != "description")
_BOUNDS = ("starts_at", "ends_at")
_ADVANCED = ("id", "next_run_at", "delay_ms", "claimed_through", "owed_from", "error")
_REPLANNED = (*_ADVANCED, "changed_at", "planned_grid")
#: What drivers raise for a value, such as a time in month 13, that Python cannot hold.
_UNREADABLE = (ValueError, OverflowError, TypeError, AttributeError, DataError, OperationalError)


def _known(foreign_jobs: Collection[str]) -> QuerySet[Any]:
    return rows(Entry).exclude(job__in=foreign_jobs) if foreign_jobs else rows(Entry)


def _to_plan(row: Sequence[Any]) -> Plan:
    fields = dict(zip(_FIELDS, row, strict=False), description="")
    return Plan(fields, *row[len(_FIELDS) : len(_FIELDS) + len(PLAN_COLUMNS)])


def lock_due(until: datetime, limit: int, foreign_jobs: Collection[str]) -> list[Plan]:
    """The earliest due entries. If there are more than fit, those with a priority come too."""

    def lock(condition: str) -> list[Plan]:
        found = select(
            Entry,
            (*_FIELDS, *PLAN_COLUMNS),
            f"next_run_at <= %s AND needs_planning IS NULL {not_among(foreign_jobs)} {condition}"
            f" ORDER BY next_run_at LIMIT {limit} {skip_locked()}",
            to_parameter(until),
            *foreign_jobs,
        )
        return list(map(_to_plan, found))

    plans = lock("") if limit else []
    if plans and len(plans) == limit and (urgent := lock("AND priority > 0")):
        return list({plan.id: plan for plan in (*urgent, *plans)}.values())
    return plans


def save_advanced(plans: Iterable[Plan], now: datetime) -> None:
    read = attrgetter(*_ADVANCED)
    update_each(Entry, (*_ADVANCED, "planned_at"), ((*read(plan), now) for plan in plans))


def lock_edited(
    first: Collection[int], limit: int, foreign_jobs: Collection[str]
) -> list[tuple[Plan, str]]:
    """Entries that differ from what they were planned from, each with its fingerprint."""
    edited = _known(foreign_jobs).filter(needs_planning__isnull=False)
    ids = lock_ids(edited.filter(Among("id", first))) if first else []
    ids = ids or lock_ids(edited.order_by("needs_planning"), limit)
    try:
        return _read_edited(ids)
    except _UNREADABLE:
        return [found for pk in ids for found in _read_or_set_aside(pk)]


def _read_edited(ids: Collection[int]) -> list[tuple[Plan, str]]:
    is_set = (IsNull(F(name), False) for name in _BOUNDS)
    found = rows(Entry).filter(Among("id", ids))
    edited = []
    for row in found.values_list(*_FIELDS, *PLAN_COLUMNS, FINGERPRINT, *is_set):
        plan, (fingerprint, *are_set) = _to_plan(row), row[-3:]
        for name, has_value in zip(_BOUNDS, are_set, strict=True):
            if has_value and plan.fields[name] is None:  # Django reads garbage as null
                plan.fields[name] = "what the row holds"
        edited.append((plan, fingerprint))
    return edited


def _read_or_set_aside(pk: int) -> list[tuple[Plan, str]]:
    try:
        return _read_edited([pk])
    except _UNREADABLE as error:
        rows(Entry).filter(id=pk).update(
            error=tail(f"The row cannot be read: {error}"),
            next_run_at=None,
            changed_at=None,
            planned_from=FINGERPRINT,
        )
        return []


def save_replanned(edited: Iterable[tuple[Plan, str]], now: datetime) -> None:
    read = attrgetter(*_REPLANNED)
    changes = ((*read(plan), now, fingerprint) for plan, fingerprint in edited)
    update_each(Entry, (*_REPLANNED, "planned_at", "planned_from"), changes)


def lock_standing(ids: set[int]) -> tuple[dict[int, bool], set[int]]:
    """Whether each of these entries is active, and which of them others hold."""
    if not ids:
        return {}, set()
    found = select(Entry, ("id", "enabled", "retired"), f"id IN {numbers(ids)} {skip_locked()}")
    is_active = {pk: enabled and not retired for pk, enabled, retired in found}
    return is_active, held_by_others(Entry, ids, is_active)


def end_pauses(now: datetime) -> None:
    with transaction():
        ended = locking(rows(Entry).filter(paused_until__lte=now))
        found = ended.values_list("id", "enabled", "paused_until", "changed_at")[:500]
        changes = (
            (pk, True, "", None, changed_at if enabled else until - JUST_BEFORE)
            for pk, enabled, until, changed_at in found
        )
        update_each(Entry, ("id", "enabled", "pause_reason", "paused_until", "changed_at"), changes)


def _update_free_rows(entries: QuerySet[Any], **values: Any) -> int:
    """Update in batches, until no row matches that nobody else holds."""
    total = 0
    while True:
        with transaction():
            if not (ids := lock_ids(entries, 1000)):
                return total
            total += rows(Entry).filter(Among("id", ids)).update(**values)


def recheck_broken() -> None:
    """Other code may know the job, or take the arguments, that the last node could not."""
    broken = rows(Entry).filter(owed_from__isnull=False).exclude(planned_from="")
    _update_free_rows(broken, planned_from="")
