"""When each rate-limited job may next start."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime

from django_periodic.engine.planning import stable_number
from django_periodic.models import Token
from django_periodic.store.database import sql

_LONG_AGO = datetime(1970, 1, 2, tzinfo=UTC)


def lock(jobs: Collection[str]) -> dict[str, datetime]:
    """Return the tokens of these jobs, less those that another node is taking just now."""
    by_key = {stable_number(job): job for job in jobs}
    locked, held = sql.lock_by_id(Token, set(by_key), ("ready_at",))
    if new := sorted(by_key.keys() - locked.keys() - held):
        tokens = [Token(id=key, ready_at=_LONG_AGO) for key in new]
        sql.rows(Token).bulk_create(tokens, ignore_conflicts=True)
        locked |= sql.lock_by_id(Token, set(new), ("ready_at",))[0]
    return {by_key[key]: ready_at for key, (ready_at,) in locked.items()}


def save(ready_at: Mapping[str, datetime]) -> None:
    changes = ((stable_number(job), at) for job, at in ready_at.items())
    sql.update_each(Token, ("id", "ready_at"), changes)
