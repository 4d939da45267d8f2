"""When each rate-limited job may next start."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Any

from django.db.models import QuerySet

from django_periodic.core.tickets import stable_number
from django_periodic.models import Token
from django_periodic.store.sessions import Among, locking, rows, update_each

_LONG_AGO = datetime(1970, 1, 2, tzinfo=UTC)


def _read(tokens: QuerySet[Any], jobs: Collection[str]) -> dict[str, datetime]:
    if not jobs:
        return {}
    by_key = {stable_number(job): job for job in jobs}
    found = tokens.filter(Among("id", by_key)).values_list("id", "ready_at")
    return {by_key[key]: ready_at for key, ready_at in found}


def peek(jobs: Collection[str]) -> dict[str, datetime]:
    return _read(rows(Token), jobs)


def lock(jobs: Collection[str]) -> dict[str, datetime]:
    """The tokens of these jobs, less those that another node is taking just now."""
    if new := set(jobs) - peek(jobs).keys():
        tokens = [Token(id=stable_number(job), ready_at=_LONG_AGO) for job in sorted(new)]
        rows(Token).bulk_create(tokens, ignore_conflicts=True)
    return _read(locking(rows(Token)), jobs)


def save(ready_at: Mapping[str, datetime]) -> None:
    update_each(
        Token, ("id", "ready_at"), ((stable_number(job), at) for job, at in ready_at.items())
    )
