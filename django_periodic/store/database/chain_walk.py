"""Finds the entries before and after one in its chain, in one query."""

from django_periodic.models import Entry
from django_periodic.models.chains import LONGEST_CHAIN
from django_periodic.store.database import sql

_ENTRY = Entry._meta.db_table
_WALK = f"""
    WITH RECURSIVE earlier (id, parent_id, depth) AS (
        SELECT id, parent_id, 0 FROM {_ENTRY} WHERE id = %s
        UNION ALL SELECT e.id, e.parent_id, depth - 1
        FROM earlier JOIN {_ENTRY} e ON e.id = earlier.parent_id WHERE depth > -{LONGEST_CHAIN}
    ), later (id, family, depth) AS (
        SELECT id, family, 0 FROM {_ENTRY} WHERE id = %s
        UNION ALL SELECT e.id, e.family, depth + 1
        FROM later JOIN {_ENTRY} e ON e.parent_id = later.id
        WHERE depth < {LONGEST_CHAIN} AND NOT e.retired
        AND (e.family IS NULL OR later.family IS NOT NULL)
    )
    SELECT id, depth FROM earlier UNION SELECT id, depth FROM later ORDER BY depth, id LIMIT %s
"""


def chain_depths(pk: int, *, most_later: int) -> dict[int, int]:
    """Return, by id and in order, how many steps after this entry each one of its chain comes.

    Those before it have negative depths. The walk does not go from a single entry into a family,
    which may have any number of members. Of the later entries, at least `most_later` are returned.
    """
    depths: dict[int, int] = {}
    for found, depth in sql.dialect().query(_WALK, [pk, pk, LONGEST_CHAIN + 1 + most_later]):
        depths.setdefault(found, depth)
    return depths
