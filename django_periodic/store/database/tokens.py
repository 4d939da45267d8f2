"""When each rate-limited job may next start."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime

from django_periodic.engine.planning import stable_number
from django_periodic.models import Token
from django_periodic.store.database import sql
from django_periodic.store.database.pipeline import Later

_LONG_AGO = datetime(1970, 1, 2, tzinfo=UTC)


def lock_later(jobs: Collection[str]) -> Later[dict[str, datetime]]:
    """Lock the tokens of these jobs, less those that another node is taking just now."""
    by_key = {stable_number(job): job for job in jobs}
    locked = sql.lock_or_add_later(Token, set(by_key), ready_at=_LONG_AGO)
    return lambda: {by_key[key]: ready_at for key, (ready_at,) in locked().items()}


def save(ready_at: Mapping[str, datetime]) -> None:
    changes = ((stable_number(job), at) for job, at in ready_at.items())
    sql.update_each(Token, ("id", "ready_at"), changes)
